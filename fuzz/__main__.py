"""Fuzzes one parser with atheris, and exits with an error if it finds a fault. Linux only."""

import os
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import atheris
import click

import unhaze.pixels

# Atheris never frees the result of a comparison that it traces, and these compare large arrays.
# Nor can Numba compile a traced loop. Atheris takes only whole names.
_UNTRACED = [module.name for module in pkgutil.iter_modules(unhaze.pixels.__path__, "unhaze.pixels.")]


@click.command(context_settings={"show_default": True}, help=__doc__)
@click.argument("target", type=click.Choice(["jpeg", "png", "webp", "tiff", "manifest"]))
@click.option("--seconds", default=600, type=click.IntRange(1))
@click.option("--folder", type=Path, default="runs/fuzz", help="Keeps the corpus, and any input that fails.")
def main(target: str, seconds: int, folder: Path) -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OPENCV_FOR_THREADS_NUM"] = "1"
    with atheris.instrument_imports(include=["unhaze"], exclude=_UNTRACED):
        module = import_module(f"fuzz.{target}")
    corpus = folder / target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(module.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=20", "-rss_limit_mb=4096"]
    mutator = {"custom_mutator": module.mutate} if hasattr(module, "mutate") else {}
    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={corpus}-", *limits], module.check, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
