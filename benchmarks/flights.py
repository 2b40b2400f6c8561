"""Flights: how well their frames agree, how well they match afterwards, and how steadying scales."""

import os
import resource
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
import simplejpeg

from benchmarks import dark_channel
from benchmarks.frames import codec_round_trip, seconds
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


def _dehaze(files: dict[str, bytes], independent: bool) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as name:
        write_tree(Path(name, "in"), files)
        dehaze_folder(Path(name, "in"), Path(name, "out"), independent=independent)
        return read_tree(Path(name, "out"))


if __name__ == "__main__":
    main()
