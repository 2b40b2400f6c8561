"""`unhaze export`."""

from pathlib import Path

import click

from unhaze_cli.extras import needs

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command("export")
@click.argument("run", type=FOLDER)
@click.argument("repository", type=click.Path(file_okay=False, path_type=Path))
@click.option("--name", help="The name that users will ask for.  [default: the network's]")
@click.option("--version", type=click.IntRange(1), help="[default: the next]")
@click.option("--pairs", type=FOLDER, multiple=True, help="Score on these pairs, for the model card.")
@click.option(
    "--notes",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="Markdown to end the model card with: limits, credits.",
)
def command(
    run: Path,
    repository: Path,
    name: str | None,
    version: int | None,
    pairs: tuple[Path, ...],
    notes: tuple[Path, ...],
) -> None:
    """Add the network trained in RUN to a model REPOSITORY, as a new version."""
    with needs("train"):
        from unhaze_training.export.version import export

    text = "\n".join(path.read_text("utf-8-sig") for path in notes)
    model = export(run, repository, name, version, pairs, text)
    click.echo(f"{model.name} version {model.version} is in {model.folder}")
    for dataset, scores in model.card["scores"].items():
        second = f"SSIM {scores['ssim']:.3f}" if "ssim" in scores else f"angle {scores['angle']:.2f}°"
        click.echo(f"  {dataset}: {scores['psnr']:.2f} dB, {second}")
