"""What a real frame costs by each path, as CPU time over the codec floor's. Linux only.

FOLDER holds clear, overlapping JPEGs from one flight. Haze is added to them.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import psutil

import unhaze
from benchmarks.frames import codec_round_trip, processor_name
from benchmarks.real_frames import hazy_frames
from loadtest.offline import go_offline
from tests.support.gateway import Gateway
from tests.support.servers import wait_for

Cost = Callable[[Path, Path], float]
"""Dehazes a folder into an empty one, and gives the CPU seconds that it took."""


def _own_seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def _one_by_one(src: Path, dst: Path) -> float:
    return _own_seconds(lambda: [unhaze.dehaze_file(path, dst / path.name) for path in src.iterdir()])


def _run(independent: bool, src: Path, dst: Path) -> float:
    return _own_seconds(lambda: unhaze.dehaze_folder(src, dst, independent=independent))


def _seconds_of(pid: int, name: str) -> float:
    """Of a process and all below it, or only of those among them whose command starts with `name`."""
    total, root = 0.0, psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2]) * "".join(process.cmdline()[:1]).startswith(name)
    return total


@contextmanager
def _job(counted: str = "", independent: bool = False, **settings: str) -> Iterator[Cost]:
    """The server's share, from the job's start to its end."""

    def cost(src: Path, dst: Path) -> float:
        files = [{"name": path.name, "size": path.stat().st_size} for path in sorted(src.iterdir())]
        request = {"uploads": files, "independent": independent}
        job = gateway.http.post("/v1/jobs", json=request).raise_for_status().json()
        for upload in job["uploads"]:
            gateway.http.put(upload["url"], content=(src / upload["name"]).read_bytes()).raise_for_status()
        start = _seconds_of(gateway.pid, counted)
        gateway.http.post(f"/v1/jobs/{job['id']}/start").raise_for_status()
        wait_for(lambda: client.job(job["id"]).finished, 600, 0.25)
        spent = _seconds_of(gateway.pid, counted) - start
        client.download(job["id"], dst)
        client.delete(job["id"])
        return spent

    with Gateway(**settings) as gateway, gateway.client() as client:
        yield cost
        gateway.terminate().wait()


PATHS: dict[str, Callable[[], AbstractContextManager[Cost]]] = {
    "frame": partial(nullcontext, _one_by_one),
    "independent": partial(nullcontext, partial(_run, True)),
    "steadied": partial(nullcontext, partial(_run, False)),
    "job": _job,
    "independent-job": partial(_job, independent=True),
    "replica": partial(_job, "ray::ServeReplica", ray="local"),
}


@click.command(context_settings={"show_default": True}, help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--megapixels", "-m", type=float, multiple=True, default=(0.08, 9, 12, 20, 50))
@click.option("--path", "-p", "paths", type=click.Choice(list(PATHS)), multiple=True, help="Time only these.")
@click.option("--repeats", default=3, help="The median is reported.")
@click.option("--keep", type=Path, metavar="DIR", help="Keep the hazy frames, for the next run.")
def main(
    folder: Path, megapixels: tuple[float, ...], paths: tuple[str, ...], repeats: int, keep: Path | None
) -> None:
    go_offline()
    click.echo(f"{processor_name()}. Each cell is the ratio, with the milliseconds for a frame.\n")
    with TemporaryDirectory() as scratch:
        flights = [_flight(folder, size, (keep or Path(scratch)) / f"{size:g}") for size in megapixels]
        click.echo(f"| Path | {' | '.join(f'{size:g} MP' for size in megapixels)} |")
        click.echo("|---" * (len(flights) + 1) + "|")
        for name in paths or PATHS:
            with PATHS[name]() as cost:
                cells = [_measure(cost, flight, Path(scratch, "out"), repeats) for flight in flights]
            click.echo(f"| {name} | {' | '.join(cells)} |")


def _flight(folder: Path, megapixels: float, place: Path) -> Path:
    """The frames flown there and back, until there are 400 small ones, or about 200 MP."""
    if not place.exists():
        frames = hazy_frames(folder, megapixels)
        place.mkdir(parents=True)
        for number in range(min(max(round(216 / megapixels), len(frames)), 400)):
            frame = [*frames, *frames[::-1]][number % (2 * len(frames))]
            (place / f"DJI_{number:04}.JPG").write_bytes(frame)
        os.sync()
    return place


def _measure(cost: Cost, src: Path, dst: Path, repeats: int) -> str:
    """The first run is not counted, and its results are checked."""
    frames, times = {path.name: path.read_bytes() for path in src.iterdir()}, []
    for _ in range(repeats + 1):  # in turn, so that a busy moment slows both alike
        dst.mkdir()
        floor = _own_seconds(lambda: [len(codec_round_trip(data)) for data in frames.values() if times])
        times.append((cost(src, dst), floor))
        if len(times) == 1 and any((dst / name).read_bytes() == data for name, data in frames.items()):
            raise click.ClickException("a frame came back unchanged: there is nothing to time")
        shutil.rmtree(dst)
    ratio, each = median(ours / floor for ours, floor in times[1:]), median(ours for ours, _ in times[1:])
    return f"{ratio:.2f} ({each / len(frames) * 1e3:.0f})"


if __name__ == "__main__":
    main()
