"""`unhaze train`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from unhaze.models.repository import ModelRepository
from unhaze_cli.extras import needs
from unhaze_training.recipes import RECIPES, SHORT

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
POSITIVE = click.FloatRange(0, min_open=True)


@click.command("train")
@click.option("--model", type=click.Choice(list(SHORT)), default="fast")
@click.option("--clear", type=FOLDER, help="Clear pictures, a folder for each site. Haze is synthesised.")
@click.option("--depth", type=FOLDER, help="Depth maps named like the clear pictures; brighter is farther.")
@click.option("--pairs", type=FOLDER, help="Hazy and clear pairs, laid out like RICE, SateHaze1k or RESIDE.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="The run's folder."
)
@click.option(
    "--recipe", "preset", type=click.Choice(list(RECIPES)), default="short", help="Ours, or the paper's."
)
@click.option("--minutes", type=POSITIVE, help="Time budget. The learning rate's schedule is fitted to it.")
@click.option("--steps", type=click.IntRange(1))
@click.option("--epochs", type=click.IntRange(1))
@click.option("--batch", type=click.IntRange(2), help="Pictures a step, for each process.")
@click.option("--size", type=click.IntRange(64), help="Working size, a multiple of 64.")
@click.option("--learning-rate", type=POSITIVE)
@click.option(
    "--synthesis",
    type=click.Choice(["mixed", "bare", "paddy"]),
    help="Our haze, with glare or without; or DUNet's from depth.",
)
@click.option("--reuse", type=click.IntRange(1), help="Show each pair this many times; 4 suits a CPU.")
@click.option("--loss", type=click.Choice(["l1", "hybrid"]), help="Replace the recipe's loss.")
@click.option("--without", multiple=True, metavar="MODULE", help="mixconv, dfeu; mgic, alie, cff.")
@click.option("--hold-out", multiple=True, metavar="SITE", help="Validation sites.  [default: every tenth]")
@click.option("--fine-tune", is_flag=True, help="Train gently, from the shipped weights or --start-from.")
@click.option("--start-from", type=FOLDER, help="Start from another run's folder, or a model version's.")
@click.option("--teacher", metavar="MODEL", help="Distil: learn this model's output on hazy pictures.")
@click.option(
    "--verdict",
    "backbone",
    is_flag=False,
    flag_value="timm/mobilenetv3_small_100.lamb_in1k",
    metavar="[BACKBONE]",
    help="Fit only fast's verdict, on MobileNetV3-Small's weights: a hub name or a safetensors file.",
)
@click.option("--compile", is_flag=True, help="On a GPU: faster steps, after minutes of compiling.")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint in --out.")
@click.option("--seed", default=0)
@click.option(
    "--mixed-precision/--full-precision",
    default=None,
    help="Compute in bfloat16 where it is safe.  [default: if the hardware has it]",
)
@click.option("--vgg", "vgg_source", help="The perceptual network: a hub name or a safetensors file.")
def command(
    model: str,
    clear: Path | None,
    depth: Path | None,
    pairs: Path | None,
    preset: str,
    hold_out: tuple[str, ...],
    fine_tune: bool,
    start_from: Path | None,
    teacher: str | None,
    backbone: str | None,
    **options: Any,
) -> None:
    """Train or fine-tune a network, on clear pictures or on pairs."""
    if bool(clear) == bool(pairs) or (depth and pairs):
        raise click.UsageError("give either --clear (with --depth, if you have depth maps) or --pairs")
    if model not in RECIPES[preset]:
        raise click.UsageError(f"{model} has no {preset} recipe")
    if (options["size"] or 0) % 64:
        raise click.UsageError("--size must be a multiple of 64")
    if model == "spectral":
        asked = {"--pairs": pairs, "--depth": depth, "--teacher": teacher, "--verdict": backbone}
        asked |= {f"--{name}": options[name] for name in ("size", "synthesis", "reuse", "loss")}
        if unsuited := [name for name, value in asked.items() if value]:
            raise click.UsageError(f"spectral learns from --clear pictures, and takes no {unsuited[0]}")
    with needs("train"):
        from unhaze_training import runs, trainer, verdict_fit
        from unhaze_training.data import folders
        from unhaze_training.export.weights import load_exported
        from unhaze_training.spectral.trainer import SpectralTrainer

    recipe = RECIPES[preset][model]
    folder, start = start_from or (ModelRepository().resolve(model).folder if fine_tune else None), None
    if folder:
        start = load_exported(folder) if (folder / "card.json").exists() else runs.load_weights(folder)
    if start and fine_tune:
        recipe = recipe.for_fine_tuning(start[1].recipe["size"])
    given = {name: value for name, value in options.items() if value is not None}
    if teacher:
        source = ModelRepository().resolve(teacher)
        given["teacher"] = load_exported(source.folder)[0], f"{source.name} version {source.version}"
    recipe = replace(recipe, **{name: given.pop(name) for name in asdict(recipe) if name in given})
    if teacher and recipe.size != source.size:
        raise click.UsageError(f"{teacher} can teach only at its own size, {source.size}")
    examples = folders.find_pairs(pairs) if pairs else folders.find_clear(clear or Path(), depth)
    plan = trainer.Plan(recipe, *folders.split_by_site(examples, hold_out), start=start, **given)
    loop = SpectralTrainer if model == "spectral" else None
    record = verdict_fit.train_verdict(plan, backbone) if backbone else trainer.train(plan, loop)
    click.echo(
        f"{record.steps} steps, {record.seconds / 60:.1f} minutes. Next: unhaze export {plan.out} REPOSITORY"
    )
