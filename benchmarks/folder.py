"""`unhaze run`: one file beside the codec floor, and a folder on one core and on two. Linux only."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import click

from benchmarks.frames import codec_round_trip, hazy_jpeg, seconds
from unhaze.batch.plan import make_plan
from unhaze.batch.run import run_plan
from unhaze.core.file_result import FileResult
from unhaze.pipeline import Dehazer, Options

DISTINCT_FRAMES = 3


def write_flight(folder: Path, count: int, megapixels: float) -> None:
    frames = [hazy_jpeg(megapixels, seed) for seed in range(DISTINCT_FRAMES)]
    folder.mkdir()
    for number in range(count):
        (folder / f"DJI_{number:04}.JPG").write_bytes(frames[number % DISTINCT_FRAMES])
    os.sync()


def time_run(src: Path | str, dst: Path | str, expected: str, cores: set[int] | None = None) -> float:
    """The seconds that the whole command takes, its start included. Its summary must begin as `expected`."""
    command: list[Path | str] = [Path(sys.executable).with_name("unhaze"), "run", src, dst]
    pin = partial(os.sched_setaffinity, 0, cores) if cores else None

    def run() -> None:
        summary = subprocess.run(
            command, check=True, stdout=subprocess.PIPE, text=True, preexec_fn=pin
        ).stdout
        if not summary.startswith(expected):
            raise click.ClickException(f"expected {expected}, but the run said: {summary}")

    return seconds(run)


@click.command(context_settings={"show_default": True}, help=__doc__)
@click.option("--frames", default=100, help="Frames in the folder; 0 leaves the folder out.")
@click.option("--megapixels", default=20.0, help="Size of the folder's frames.")
@click.option("--single", type=float, multiple=True, default=(1, 9, 20, 50), help="Sizes of single files.")
def main(frames: int, megapixels: float, single: tuple[float, ...]) -> None:
    cores = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as name:
        os.sched_setaffinity(0, cores[-1:])
        click.echo(
            "| MP | Floor ms | Plan, run and record ms | Ratio | Cold command s |\n" + "|---" * 5 + "|"
        )
        for size in single:
            _single_file(Path(name), size)
        if not frames:
            return
        src, dst = Path(name, "flight"), Path(name, "dehazed")
        write_flight(src, frames, megapixels)
        times = []
        for count in (1, 2):
            shutil.rmtree(dst, ignore_errors=True)
            os.sync()
            times.append(time_run(src, dst, f"{frames:,} dehazed", set(cores[:count])))
        resume = time_run(src, dst, f"{frames:,} already done", set(cores[:2]))
    click.echo(
        f"\n{frames} frames of {megapixels:g} MP: {times[0]:.2f} s on one core, {times[1]:.2f} s on two, "
        f"{times[0] / times[1]:.2f} times as fast; {resume:.2f} s when all is already done"
    )


def _single_file(folder: Path, size: float, repeats: int = 9) -> None:
    data, dehazer = hazy_jpeg(size), Dehazer()
    src, dst = folder / "hazy.jpg", folder / "dehazed.jpg"
    src.write_bytes(data)
    results: list[FileResult] = []

    def run() -> None:
        run_plan(make_plan(str(src), str(dst)), dehazer, Options(), results.append)

    cold = time_run(src, dst, "1 dehazed")
    floors, ours = [], []
    for _ in range(repeats):  # in turn, so that a busy moment slows both alike
        dst.unlink()
        floors.append(seconds(lambda: codec_round_trip(data)))
        ours.append(seconds(run))
    dst.unlink()
    if any(result.status != "dehazed" or result.resumed for result in results):
        raise click.ClickException(f"the {size:g} MP frame was not dehazed each time")
    floor, time = median(floors), median(ours)
    click.echo(f"| {size:g} | {floor * 1e3:.0f} | {time * 1e3:.0f} | {time / floor:.2f} | {cold:.2f} |")


if __name__ == "__main__":
    main()
