"""PSNR, spectral angle and NDVI error of hazy pictures, of dark-object subtraction, and of a model."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import MemoryFile
from tqdm import tqdm

from unhaze.core.spectrum import Kind, is_absorbed, ndvi, ndvi_bands
from unhaze.pipeline import Dehazer, Options
from unhaze_training.data.folders import find_clear, find_pairs
from unhaze_training.errors import DatasetError
from unhaze_training.evaluation.scores import Scores
from unhaze_training.spectral.cubes import Cube, read_cube
from unhaze_training.spectral.trial_haze import AIRS, under_haze

KINDS = ("hazy", "dark_object", "dehazed")
_BEST_PSNR = 100.0


def evaluate_pairs(folder: Path, dehazer: Dehazer, options: Options, only: Sequence[int] = ()) -> Scores:
    """`only` keeps some of the bands, counted from 1. Raises DatasetError."""
    scores = {}
    for example in tqdm(find_pairs(folder), folder.name, unit="pair", leave=False, disable=None):
        path = example.hazy or example.clear
        hazy, clear = (_only(read_cube(each), only) for each in (path, example.clear))
        if hazy.stored.shape != clear.stored.shape:
            raise DatasetError(f"{path} and {example.clear} differ in size, so they cannot be a pair")
        scores[path.relative_to(folder).as_posix()] = _score(hazy, clear, dehazer, options)
    return Scores(scores)


def evaluate_clear(
    folder: Path, dehazer: Dehazer, options: Options, only: Sequence[int] = (), draws: int = 3
) -> tuple[Scores, Scores]:
    """Clear pictures under several draws of each kind of trial haze, and as they are. Raises DatasetError."""
    hazy, untouched = {}, {}
    for example in tqdm(find_clear(folder), folder.name, unit="picture", leave=False, disable=None):
        name, clear = example.clear.relative_to(folder).as_posix(), _only(read_cube(example.clear), only)
        untouched[name] = _score(clear, clear, dehazer, options)
        for case, cube in _hazy_copies(clear, example.clear.name, draws):
            hazy[f"{name}, {case}"] = _score(cube, clear, dehazer, options)
    return Scores(hazy), Scores(untouched)


def _hazy_copies(clear: Cube, name: str, draws: int) -> Iterator[tuple[str, Cube]]:
    for kind, air in AIRS.items():
        for case in (f"{kind} {draw + 1}" for draw in range(draws)):
            yield case, under_haze(clear, air, f"{name} {case}")


def _only(cube: Cube, bands: Sequence[int]) -> Cube:
    if not bands:
        return cube
    if not 1 <= min(bands) <= max(bands) <= len(cube.wavelengths):
        raise DatasetError(f"the bands to keep must be from 1 to {len(cube.wavelengths)}")
    kept = [band - 1 for band in bands]
    return replace(
        cube,
        stored=cube.stored[..., kept],
        wavelengths=tuple(cube.wavelengths[n] for n in kept),
        scale=cube.scale[kept],
        offset=cube.offset[kept],
        names=cube.names and tuple(cube.names[n] for n in kept),
    )


def _score(hazy: Cube, clear: Cube, dehazer: Dehazer, options: Options) -> dict[str, dict[str, float]]:
    results = hazy.values, without_dark_object(hazy), _dehazed(hazy, dehazer, options).values
    return {kind: measure(values, clear) for kind, values in zip(KINDS, results, strict=True)}


def without_dark_object(cube: Cube) -> np.ndarray:
    """Chavez's method: the darkest thousandth of each band is taken to reflect 1%, and the rest is haze."""
    values = cube.values
    darkest, brightest = np.percentile(values, [0.1, 99.9], axis=(0, 1))
    one_percent = 0.01 if cube.kind == Kind.REFLECTANCE else 0.025 * brightest
    return (values - (darkest - one_percent).clip(min=0)).clip(min=0)


def measure(values: np.ndarray, clear: Cube) -> dict[str, float]:
    """Over the bands that show the ground. The angle is in degrees, and PSNR's peak is the truth's."""
    shown = [not is_absorbed(each) for each in clear.wavelengths]
    truth = clear.values
    ours, true = (each[..., shown].astype(np.float64) for each in (values, truth))
    lengths = np.linalg.norm(ours, axis=2) * np.linalg.norm(true, axis=2)
    cosines = np.divide((ours * true).sum(2), lengths, out=np.ones_like(lengths), where=lengths > 0)
    error = max(float(np.mean((ours - true) ** 2) / true.max() ** 2), 10 ** (-_BEST_PSNR / 10))
    scores = {"psnr": -10 * np.log10(error), "angle": np.degrees(np.arccos(cosines.clip(-1, 1))).mean()}
    if bands := ndvi_bands(clear.wavelengths):
        after, right = (ndvi(*(each[..., n].clip(min=0) for n in bands)) for each in (values, truth))
        scores["ndvi"] = np.abs(after - right).mean()
    scores["negative"] = np.mean((ours < -1e-6) & (true >= 0))
    return {name: float(value) for name, value in scores.items()}


def _dehazed(cube: Cube, dehazer: Dehazer, options: Options) -> Cube:
    """By way of a TIFF with the same band names, so that the model knows only what the file says."""
    (height, width, count), dtype = cube.stored.shape, cube.stored.dtype
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with MemoryFile() as memory:
            with memory.open("GTiff", width, height, count, dtype=dtype, photometric="MINISBLACK") as file:
                file.write(cube.stored.transpose(2, 0, 1))
                file.descriptions = cube.names or (None,) * count
            given = replace(options, bands="all", wavelengths=cube.wavelengths)
            result = dehazer.process(memory.read(), "picture.tif", given)
        with MemoryFile(result.data) as memory, memory.open() as file:
            return replace(cube, stored=file.read().transpose(1, 2, 0))
