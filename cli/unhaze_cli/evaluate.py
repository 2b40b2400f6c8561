"""`unhaze evaluate`."""

import json
from pathlib import Path
from typing import Any

import click

from unhaze.pipeline import Dehazer, Options
from unhaze_cli.extras import needs

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command("evaluate")
@click.argument("pairs", type=FOLDER)
@click.option("--model", default="fast")
@click.option("--strength", type=click.FloatRange(0, 1), default=1.0)
@click.option("--model-repository", type=FOLDER, help="[default: the packaged models]")
@click.option("--sheet", type=click.Path(dir_okay=False, path_type=Path), help="Draw the worst pairs here.")
@click.option("--lpips", is_flag=True, help="Add LPIPS, which needs VGG16.")
@click.option("--vgg", help="VGG16 for LPIPS: a hub name or a safetensors file.")
@click.option(
    "--detector",
    is_flag=False,
    flag_value="facebook/detr-resnet-50",
    help="Score a detector (a hub name or folder; alone, DETR) against its own boxes on the clear pictures.",
)
@click.option(
    "--bands", type=click.Choice(["all"]), help="Score the spectral model, on pictures of many bands."
)
@click.option(
    "--synthetic", is_flag=True, help="With --bands: PAIRS holds clear pictures, and haze is added."
)
@click.option(
    "--only-band", "only", type=click.IntRange(1), multiple=True, help="With --bands: drop the others."
)
@click.option("--json", "as_json", is_flag=True, help="Print every pair's scores, and the means.")
def command(
    pairs: Path,
    model: str,
    strength: float,
    model_repository: Path | None,
    sheet: Path | None,
    lpips: bool,
    vgg: str | None,
    detector: str | None,
    bands: str | None,
    synthetic: bool,
    only: tuple[int, ...],
    as_json: bool,
) -> None:
    """Score a model on a folder of hazy and clear PAIRS."""
    if sheet and sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise click.UsageError("--sheet must end in .png or .jpg")
    dehazer = Dehazer(model_repository)
    options = dehazer.pin(Options(model, strength, bands="all" if bands else None))
    if bands:
        if sheet or lpips or detector:
            raise click.UsageError("--sheet, --lpips and --detector are for colour pictures")
        _score_bands(pairs, dehazer, options, synthetic, only, as_json)
        return
    if synthetic or only:
        raise click.UsageError("--synthetic and --only-band need --bands all")
    with needs("train"):
        from unhaze_training.evaluation.lpips import DEFAULT_SOURCE, LPIPS
        from unhaze_training.evaluation.scores import KINDS, METRICS, evaluate
        from unhaze_training.evaluation.sheet import ContactSheet
    detection = None
    if detector:
        with needs("detect"):
            from unhaze_training.evaluation.detection import Detection

            detection = Detection(detector)

    metrics = dict(METRICS)
    if lpips:
        metrics["lpips"] = LPIPS(vgg or DEFAULT_SOURCE)
    contacts = ContactSheet() if sheet else None
    observers = [observer for observer in (contacts, detection) if observer]
    scores = evaluate(pairs, lambda picture: dehazer.process_array(picture, options), metrics, observers)
    if sheet and contacts:
        contacts.save(sheet)

    result: dict[str, Any] = {"model": model, "version": options.version}
    result |= {kind: scores.means(kind) for kind in KINDS}
    if detection:
        result["detection"] = detection.summary()
    if as_json:
        click.echo(json.dumps({**result, "pairs": scores.pairs}, indent=2))
        return
    click.echo(f"{model} version {options.version} on {len(scores.pairs)} pairs")
    _table({kind: result[kind] for kind in KINDS})
    if detection:
        click.echo(
            f"\n{detector}, against {result['detection']['model_labelled_boxes']} model-labelled boxes"
        )
        _table({kind: result["detection"][kind] for kind in KINDS})


def _score_bands(
    folder: Path, dehazer: Dehazer, options: Options, synthetic: bool, only: tuple[int, ...], as_json: bool
) -> None:
    with needs("train"):
        from unhaze_training.spectral.scores import KINDS, evaluate_clear, evaluate_pairs

    model = dehazer.estimator(options).suited_to(True).model
    scores, clear = (
        evaluate_clear(folder, dehazer, options, only)
        if synthetic
        else (evaluate_pairs(folder, dehazer, options, only), None)
    )
    means = {kind: scores.means(kind) for kind in KINDS}
    if as_json:
        result = {"model": model.name, "version": model.version, **means, "pairs": scores.pairs}
        click.echo(json.dumps(result | ({"clear": clear.pairs} if clear else {}), indent=2))
        return
    click.echo(f"{model.name} version {model.version} on {len(scores.pairs)} pairs")
    _table(means)
    changes = {
        "The most that a pair's NDVI error grows": scores,
        "The most that a clear picture's NDVI moves": clear,
    }
    for words, each in changes.items():
        if each and "ndvi" in means["hazy"]:
            worst = max(pair["dehazed"]["ndvi"] - pair["hazy"]["ndvi"] for pair in each.pairs.values())
            click.echo(f"{words}: {max(worst, 0):.4f}")


def _table(rows: dict[str, dict[str, float]]) -> None:
    width = max(map(len, rows)) + 1
    click.echo(" " * width + "".join(f"{metric:>11}" for metric in rows["hazy"]))
    for kind, values in rows.items():
        click.echo(kind.ljust(width) + "".join(f"{value:11.3f}" for value in values.values()))
