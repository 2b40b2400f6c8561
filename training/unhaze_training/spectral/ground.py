"""Clear ground to train on: views of any picture, as surface reflectance at a few fixed wavelengths.

Pictures with many bands are scarce. So those with few have the rest made up, plausibly and differently in
each view, and lend their variety of shapes and shadows.
"""

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
import torch

from unhaze.core.field import by_fours
from unhaze.core.spectrum import Kind, is_absorbed, ndvi_bands
from unhaze.models.bands import CELL, to_cells
from unhaze_training.data.folders import Example
from unhaze_training.spectral.cubes import Cube, read_cube

KNOTS = np.array([443, 490, 560, 665, 705, 740, 783, 850, 1610, 2200], np.float32)
RED, NIR = 3, 7
GAMMA = 2.2
PICTURE_WHITE = np.array([0.42, 0.48, 0.55, 0.6, 0.7, 0.85, 0.95, 1, 1, 1], np.float32)
"""The reflectance that a picture shows as white. Pictures are balanced to make the usual ground grey."""
_USUAL = np.array([0.05, 0.06, 0.09, 0.09, 0.13, 0.22, 0.26, 0.28, 0.23, 0.15], np.float32)
MEASURED, INFRARED_PICTURE, COLOUR_PICTURE = range(3)
_VIEWS_OF_EACH_ORIGIN = 2500


def rayleigh(nanometres: np.ndarray | torch.Tensor) -> np.ndarray | torch.Tensor:
    """The optical depth of clean air at sea level."""
    return 0.097 * (nanometres / 550) ** -4.08


class Ground:
    """`cells` is views × knots × 3 × s × s, as `to_cells` gives them. `origins` says what each came from."""

    def __init__(self, examples: Sequence[Example], side: int, views: int = _VIEWS_OF_EACH_ORIGIN) -> None:
        random = np.random.default_rng(int(torch.randint(2**31, ())))
        cubes = [read_cube(example.clear) for example in examples]
        origins = np.array([_origin(cube) for cube in cubes])
        pictures_at = Counter(example.site for example in examples)
        weights = np.array([pictures_at[example.site] ** -0.7 for example in examples])
        cells, self.origins = [], torch.tensor(np.unique(origins)).repeat_interleave(views)
        for origin in np.unique(origins):
            chances = weights * (origins == origin)
            for cube, count in zip(cubes, random.multinomial(views, chances / chances.sum()), strict=True):
                pixels = _surface(cube) if count else cube.stored
                for _ in range(count):
                    view = _at_knots(_view(pixels, side * CELL, random), cube, random)
                    cells.append(torch.from_numpy(to_cells(view)).half())
        self.cells = torch.stack(cells)


def _origin(cube: Cube) -> int:
    if cube.kind != Kind.PICTURE:
        return MEASURED
    return INFRARED_PICTURE if ndvi_bands(cube.wavelengths) else COLOUR_PICTURE


def _surface(cube: Cube) -> np.ndarray:
    """A picture stays as it is shown. Anything else becomes surface reflectance, roughly."""
    values, wavelengths = np.nan_to_num(cube.values), np.array(cube.wavelengths, np.float32)
    if cube.kind == Kind.PICTURE:
        return values / np.float32(255)
    darkest = np.percentile(values, 0.5, axis=(0, 1)).astype(np.float32)
    if cube.kind == Kind.COUNTS:
        values = values - 0.8 * darkest
        return values * (np.interp(wavelengths, KNOTS, _USUAL) / values.mean((0, 1))).astype(np.float32)
    if cube.above_the_air:
        depth = np.asarray(rayleigh(wavelengths))
        slant = np.clip((darkest[depth.argmax()] - 0.015) / depth.max(), 0.3, 0.46)
        values = (values - slant * depth) * np.exp(1.1 * depth)
    return values.astype(np.float32)


def _view(pixels: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """A random part, turned. Some are mirrored side by side, as the ground of a larger scene would lie."""
    tall, wide = (max(round(n * random.uniform(0.4, 1)), 1) for n in [min(pixels.shape[:2])] * 2)
    top, left = random.integers(len(pixels) - tall + 1), random.integers(pixels.shape[1] - wide + 1)
    side = size // random.choice([1, 1, 1, 2, 2, 4])
    part = pixels[top : top + tall, left : left + wide]
    part = by_fours(lambda four: cv2.resize(four, (side, side), interpolation=cv2.INTER_AREA), part)
    before = random.integers(size - side + 1, size=2)
    part = np.pad(part, [*((n, size - side - n) for n in before), (0, 0)], "symmetric")
    return np.rot90(part[:: random.choice([-1, 1])], int(random.integers(4)))


def _at_knots(view: np.ndarray, cube: Cube, random: np.random.Generator) -> np.ndarray:
    # The water vapour band at 945 nm says little about the ground on either side of it.
    usable = [n for n, each in enumerate(cube.wavelengths) if not (is_absorbed(each) or 900 < each < 990)]
    usable.sort(key=cube.wavelengths.__getitem__)
    known = np.array(cube.wavelengths)[usable]
    weights = np.array([np.interp(KNOTS, known, row) for row in np.eye(len(known))], np.float32)
    ground = (view[..., usable] @ weights).clip(min=0.002)
    if cube.kind == Kind.PICTURE:
        # A camera's curve crushes the shadows. A survey's product keeps them, and must be learnt as it is.
        crushed = 0 if ndvi_bands(cube.wavelengths) else random.uniform(0.001, 0.006)
        ground = ground**GAMMA * PICTURE_WHITE + np.float32(crushed)
    blue, green, red = ground[..., 1], ground[..., 2], ground[..., RED]
    if known[-1] < 760:
        leaves = ((2 * green - red - blue) / (red + green + blue) * random.uniform(2, 5) - 0.2).clip(0, 1)
        soil = red * random.uniform(1.1, 1.9) * np.minimum(red / blue, 1) ** random.uniform(0, 2)
        ground[..., NIR] = soil + leaves * np.sqrt(green) * random.uniform(0.4, 1.2)
    infrared = ground[..., NIR]
    if not ((known > 695) & (known < 760)).any():
        shares = np.array([random.uniform(0.15, 0.35), random.uniform(0.65, 0.8), 0.93], np.float32)
        ground[..., RED + 1 : NIR] = red[..., None] + (infrared - red)[..., None] * shares
    if known[-1] < 1500:
        dry = np.minimum(red * random.uniform(0.7, 1.9), infrared)
        ground[..., -2] = dry * random.uniform(0.6, 1) + infrared * random.uniform(0.25, 0.45)
        ground[..., -1] = dry * random.uniform(0.6, 1) + infrared * random.uniform(0.05, 0.2)
    return ground.clip(max=1.2)
