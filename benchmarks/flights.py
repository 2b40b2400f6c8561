"""Flights: how well their frames agree, how well they match afterwards, and what steadying costs."""

import os
import resource
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import click
import cv2
import numpy as np
import simplejpeg

from benchmarks import dark_channel
from benchmarks.frames import CAMERA_SIZES, codec_round_trip, seconds
from tests.support import flights
from tests.support.runs import read_tree, write_tree
from unhaze.batch.folder import dehaze_folder
from unhaze.core.file_result import FileResult

_folder = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
_Matches = tuple[np.ndarray, np.ndarray]
_CASES: dict[str, dict[str, Any]] = {
    "One strip": {},
    "Opposite strips": {"strips": 2},
    "Exposure ±1/3 stop": {"strips": 2, "stops": 1 / 3},
    "The same, with EXIF": {"strips": 2, "stops": 1 / 3, "with_exif": True},
    "Haze thinning": {"strips": 2, "thinning": 0.2},
}


@click.group(context_settings={"show_default": True}, help=__doc__)
def main() -> None: ...


@main.command()
@_folder
@click.option("--format", type=click.Choice(["PNG", "JPEG"]), default="PNG", help="JPEG adds its own noise.")
def agreement(folder: Path, format: str) -> None:
    """Crops at 70% overlap from each clear photograph in FOLDER, under transmissions from 0.4 to 0.7."""
    scenes = [cv2.resize(each, (2000, 1125), interpolation=cv2.INTER_AREA) for each in _photographs(folder)]
    click.echo("| Alone → steadied | Along, levels (worst) | Across (worst) | PSNR, dB (least gain) |")
    click.echo("|---" * 4 + "|")
    for case, settings in _CASES.items():
        route = {key: value for key, value in settings.items() if key != "with_exif"}
        scores = []
        for seed, (scene, air) in enumerate(zip(scenes, np.linspace(0.4, 0.7, len(scenes)), strict=True)):
            crops = flights.fly(scene, (640, 480), air, seed=seed, **route)
            files = flights.as_files(crops, "with_exif" in settings, format)
            scores.append([_score(crops, _dehaze(files, alone)) for alone in (True, False)])
        alone, steadied = np.transpose(scores, (1, 2, 0))
        extremes = (steadied[0].max(), steadied[1].max(), (steadied - alone)[2].min())
        cells = (f"{alone[n].mean():.2f} → {steadied[n].mean():.2f} ({extremes[n]:.2f})" for n in range(3))
        click.echo(f"| {case} | {' | '.join(cell.replace('nan → nan (nan)', '') for cell in cells)} |")


def _score(crops: list[flights.Crop], outputs: dict[str, bytes]) -> tuple[float, float, float]:
    pictures = flights.upright(crops, outputs)
    across = flights.disagreement(crops, pictures, across=True) if crops[-1].y else np.nan
    return flights.disagreement(crops, pictures), across, flights.psnr(crops, pictures)


@main.command()
@_folder
@click.option("--transmission", type=float, multiple=True, default=(0.6, 0.35))
@click.option("--noise", default=2.0, help="The sensor's, in levels.")
@click.option("--width", default=2000, help="Frames are reduced to this for matching, as OpenDroneMap does.")
def matches(folder: Path, transmission: tuple[float, ...], noise: float, width: int) -> None:
    """SIFT matches that fit one epipolar geometry, summed over consecutive frames of the flight in FOLDER."""
    clear = list(_photographs(folder))
    pairs = list(_verified_matches(clear, width))
    truth = sum(len(here) for here, _ in pairs)
    click.echo(f"The clear frames have {truth:,}. In brackets: their share of that, and how far the error")
    click.echo("against the clear frames differs between the two ends of those matches, in levels.\n")
    click.echo("| Transmission | Hazy | Dark channel | unhaze | unhaze, alone |\n" + "|---" * 5 + "|")
    for air in transmission:
        files = {f"{n}.jpg": _jpeg(_hazed(picture, air, noise, n)) for n, picture in enumerate(clear)}
        baseline = {name: codec_round_trip(data, dark_channel.dehaze) for name, data in files.items()}
        cells = []
        for outputs in (files, baseline, _dehaze(files, False), _dehaze(files, True)):
            pictures = [simplejpeg.decode_jpeg(outputs[name]) for name in files]
            count = sum(len(here) for here, _ in _verified_matches(pictures, width))
            cells.append(f"{count:,} ({count / truth:.0%}, {_uneven_error(pictures, clear, pairs):.1f})")
        click.echo(f"| {air:g} | {' | '.join(cells)} |")


def _uneven_error(pictures: list[np.ndarray], clear: list[np.ndarray], pairs: list[_Matches]) -> float:
    errors = [
        cv2.resize(cv2.subtract(ours, right, dtype=cv2.CV_32F), (100, 100), interpolation=cv2.INTER_AREA)
        for ours, right in zip(pictures, clear, strict=True)
    ]
    differences = []
    for ends, both in zip(pairs, pairwise(errors), strict=True):
        one, other = (
            error[tuple((100 * points).astype(int).T[::-1])] for points, error in zip(ends, both, strict=True)
        )
        differences.append(np.abs(one - other))
    return float(np.concatenate(differences).mean())


def _verified_matches(pictures: list[np.ndarray], width: int) -> Iterator[_Matches]:
    """For each consecutive pair: the matched points of both, as shares of the width and height."""
    size = np.array([width, width * pictures[0].shape[0] / pictures[0].shape[1]])

    def features(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale = width / picture.shape[1]
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        keypoints, descriptors = cv2.SIFT.create().detectAndCompute(small, None)
        return np.asarray(cv2.KeyPoint.convert(keypoints)), descriptors

    for (here, ours), (there, theirs) in pairwise(map(features, pictures)):
        if min(len(here), len(there)) < 8:
            raise click.ClickException("a frame has next to no features")
        cv2.setRNGSeed(0)  # the search's trees are random
        nearest = cv2.FlannBasedMatcher({"algorithm": 1, "trees": 4}, {"checks": 64}).knnMatch(
            ours, theirs, k=2
        )
        good = np.array(
            [(a.queryIdx, a.trainIdx) for a, b in nearest if a.distance < 0.8 * b.distance], int
        ).reshape(-1, 2)
        here, there = here[good[:, 0]], there[good[:, 1]]
        _, fits = (
            cv2.findFundamentalMat(here, there, cv2.USAC_MAGSAC, 2, 0.9999)
            if len(good) >= 8
            else (None, None)
        )
        kept = np.zeros(len(good), bool) if fits is None else fits.ravel() > 0
        yield here[kept] / size, there[kept] / size


@main.command()
@click.option("--frames", default=24, help="In two opposite strips.")
@click.option("--megapixels", type=click.Choice(["9", "20", "50"]), multiple=True, default=("9", "20"))
def speed(frames: int, megapixels: tuple[str, ...]) -> None:
    """A flight from folder to folder on one core, beside the codec floor. Linux only."""
    click.echo("| MP | Floor ms | Alone | Steadied | Ratio |\n" + "|---" * 5 + "|")
    for size in megapixels:
        files = _large_flight(frames, *CAMERA_SIZES[int(size)])
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {max(cores)})
        _dehaze(dict(list(files.items())[:2]), False)  # so that nothing is left to import or compile
        floor = median(seconds(partial(codec_round_trip, data)) for data in files.values())
        alone, steadied = (_timed(files, independent) / len(files) for independent in (True, False))
        os.sched_setaffinity(0, cores)
        times = " | ".join(f"{each * 1e3:.0f}" for each in (floor, alone, steadied))
        click.echo(f"| {size} | {times} | {steadied / floor:.2f} |")


def _large_flight(count: int, width: int, height: int) -> dict[str, bytes]:
    """Crops of a small scene, enlarged, with fine detail of their own so that the codec is not flattered."""
    small = (width // 8, height // 8)
    scene = flights.terrain(small[0] + round(0.3 * small[0]) * (count // 2 - 1), 2 * small[1])
    grain = np.rint(np.random.default_rng(0).normal(0, 3, (height, width, 1))).astype(np.int16).repeat(3, 2)

    def frame(crop: flights.Crop) -> bytes:
        return _jpeg(cv2.add(cv2.resize(crop.stored(crop.hazy), (width, height)), grain, dtype=cv2.CV_8U))

    with ThreadPoolExecutor() as pool:
        return {
            f"{n}.jpg": data for n, data in enumerate(pool.map(frame, flights.fly(scene, small, strips=2)))
        }


@main.command()
@click.option("--strips", default=40, help="Of 50 small frames each, at 70% overlap.")
def scale(strips: int) -> None:
    """Time and peak memory for a flight of many frames, on every core."""
    with tempfile.TemporaryDirectory() as name:
        if os.fork() == 0:  # so that the scene does not count as the run's memory
            scene = flights.terrain(320 + 96 * 49, 240 + 72 * strips)
            write_tree(Path(name, "in"), flights.as_files(flights.fly(scene, (320, 240), strips=strips)))
            os._exit(0)
        os.wait()
        results: list[FileResult] = []
        elapsed = seconds(lambda: results.extend(dehaze_folder(Path(name, "in"), Path(name, "out"))))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    steadied = sum(result.steadied for result in results)
    click.echo(f"{steadied:,} of {len(results):,} frames steadied in {elapsed:.1f} s, in {peak:.0f} MB")


def _photographs(folder: Path) -> Iterator[np.ndarray]:
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))
    return (simplejpeg.decode_jpeg(path.read_bytes()) for path in paths)


def _hazed(picture: np.ndarray, transmission: float, noise: float, seed: int) -> np.ndarray:
    through = flights.uneven(picture, transmission, seed)
    grain = noise * np.random.default_rng(seed).standard_normal(picture.shape, np.float32)
    return np.rint(picture * through + flights.AIRLIGHT * (1 - through) + grain).clip(0, 255).astype(np.uint8)


def _jpeg(picture: np.ndarray) -> bytes:
    return simplejpeg.encode_jpeg(picture, 95, "RGB", "422", fastdct=False)


def _dehaze(
    files: dict[str, bytes], independent: bool, around: Callable[[Callable[[], Any]], Any] = lambda run: run()
) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as name:
        write_tree(Path(name, "in"), files)
        around(lambda: dehaze_folder(Path(name, "in"), Path(name, "out"), independent=independent))
        return read_tree(Path(name, "out"))


def _timed(files: dict[str, bytes], independent: bool) -> float:
    times: list[float] = []
    outputs = _dehaze(files, independent, lambda run: times.append(seconds(run)))
    if outputs.keys() != files.keys() or any(outputs[name] == files[name] for name in files):
        raise click.ClickException("not every frame was dehazed")
    return times[0]


if __name__ == "__main__":
    main()
