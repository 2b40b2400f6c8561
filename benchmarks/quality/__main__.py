"""python -m benchmarks.quality DATA"""

from pathlib import Path

import click
import numpy as np

from benchmarks import dark_channel
from benchmarks.quality import cost, flights, reconstruction, sheets, singles
from benchmarks.quality.subject import HALVES, Subject
from unhaze.models.repository import ModelRepository

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
PARTS = {
    "verdicts": singles.verdicts,
    "flights": flights.flights,
    "marks": singles.marks,
    "size": singles.size,
    "pairs": singles.pairs,
    "cost": cost.cost,
    "colmap": reconstruction.colmap,
}


@click.command()
@click.argument("data", type=FOLDER)
@click.option("--model", default="fast")
@click.option("--model-version", type=click.IntRange(1), help="[default: the highest]")
@click.option("--model-repository", type=FOLDER, help="[default: the packaged models]")
@click.option(
    "--half",
    type=click.Choice(list(HALVES)),
    default="tuning",
    show_default=True,
    help="Keep the set-aside half for final candidates.",
)
@click.option("--only", type=click.Choice(list(PARTS)), multiple=True, help="Run just these parts.")
@click.option(
    "--sheets", "out", type=click.Path(path_type=Path), help="Draw the hazy pictures in this folder."
)
def main(
    data: Path,
    model: str,
    model_version: int | None,
    model_repository: Path | None,
    half: str,
    only: tuple[str, ...],
    out: Path | None,
) -> None:
    """Score a model on DATA, which holds unseen/, hazy/, hazy_thin/, flights/ and pairs/.

    A sheet shows each picture hazy, by the dark channel, by the version before if there is one, and by this.
    """
    repository = ModelRepository(model_repository)
    subject = Subject(repository.resolve(model, model_version), repository.root)
    click.echo(f"{model} version {subject.model.version}, half: {half}")
    for name in only or PARTS:
        click.echo(f"\n{name}: {PARTS[name].__doc__}")
        for line in PARTS[name](subject, data, half):
            click.echo(f"  {line}")
    if out:
        versions = [version for version in repository.versions(model) if version <= subject.model.version]
        ours = [Subject(repository.resolve(model, version), repository.root).dehaze for version in versions]
        sheets.draw(singles.hazy_pictures(data, half), [np.asarray, dark_channel.dehaze, *ours[-2:]], out)


if __name__ == "__main__":
    main()
