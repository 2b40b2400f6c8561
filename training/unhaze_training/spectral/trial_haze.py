"""Haze to score on, which has nothing in common with the training recipe but physics.

It is a scattering layer in the two-stream approximation, so light also bounces between it and the ground.
It lies in plumes and waves at the picture's full size, and its spectrum is curved.
"""

import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unhaze.core.spectrum import Kind, is_absorbed
from unhaze_training.spectral.cubes import Cube


class Air(NamedTuple):
    """Its depth at 550 nm, how that falls with wavelength, what it absorbs, and whether it is high."""

    depth: float
    angstrom: float
    curvature: float
    absorbed: float
    is_high: bool = False


AIRS = {
    "smoke": Air(0.9, 1.6, 0.35, 0.06),
    "haze": Air(0.7, 0.9, 0.2, 0.02),
    "cirrus": Air(0.6, 0.05, 0, 0, is_high=True),
}
_BACKSCATTER = 0.16
# What the brightest ground of a picture without a unit is taken to reflect, by wavelength.
_BRIGHTEST = (450, 650, 850, 1650, 2200), (0.25, 0.35, 0.5, 0.45, 0.35)


def under_haze(cube: Cube, air: Air, seed: str) -> Cube:
    """The same for the same seed, in the cube's own type and unit."""
    random = np.random.default_rng(zlib.crc32(seed.encode()))
    values, nanometres = cube.values, np.array(cube.wavelengths)
    colour = np.log(nanometres / 550)
    by_band = np.exp(-air.angstrom * colour - air.curvature * colour**2)
    depth = (
        air.depth
        * random.uniform(0.7, 1.3)
        * _layout(len(values), values.shape[1], random)[..., None]
        * by_band
    )
    if cube.kind == Kind.COUNTS:
        white = np.percentile(values, 99.5, axis=(0, 1)) / np.interp(nanometres, *_BRIGHTEST)
    else:
        white = np.float64(1 if cube.kind == Kind.REFLECTANCE else 400)
    # A picture's gamma lifts the shadows, and a veil with them.
    scattered = depth * _BACKSCATTER * (1.5 if cube.kind == Kind.PICTURE else 1)
    reflected, ground = scattered / (1 + scattered), values / white
    through = ((1 - reflected) * np.exp(-air.absorbed * depth)) ** 2
    above_vapour = [0.55 * air.is_high if is_absorbed(each) else 1 for each in cube.wavelengths]
    hazy = (reflected * above_vapour + through * ground / (1 - reflected * ground.clip(0, 1))) * white
    stored, dtype = (hazy - cube.offset) / cube.scale, cube.stored.dtype
    if dtype.kind != "f":
        stored = np.rint(stored).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return replace(cube, stored=stored.astype(dtype))


def _layout(height: int, width: int, random: np.random.Generator) -> np.ndarray:
    """With a mean of 1."""
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    wind = random.uniform(0, np.pi)
    along, across = x * np.cos(wind) + y * np.sin(wind), y * np.cos(wind) - x * np.sin(wind)
    layout = np.full_like(x, random.uniform(0.3, 1.2))
    for _ in range(4):
        u, v = random.uniform(-1, 1, 2)
        plume = ((along - u) / random.uniform(0.5, 1.3)) ** 2 + ((across - v) / random.uniform(0.2, 0.6)) ** 2
        layout += random.uniform(0.3, 1) * np.exp(-plume)
    layout *= 1 + random.uniform(0, 0.15) * np.sin(random.uniform(4, 10) * along + 2 * np.sin(2 * across))
    return layout / layout.mean()
