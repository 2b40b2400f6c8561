"""What a picture of many bands measures: at which wavelengths, and in what kind of unit."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

SHORTEST, LONGEST = 380.0, 2550.0
"""The reflected sunlight that is corrected, in nm: 400 to 2,500, and the bands that straddle either end."""
MOST_BANDS = 1024
CIRRUS = (1355.0, 1420.0)
"""Water vapour hides the ground here, so that high cloud shows alone."""
_ABSORBED = (CIRRUS, (1820.0, 1945.0))

COLOURS = (620.0, 545.0, 465.0)
"""The red, green and blue of an ordinary camera."""
_RED, _NEAR_INFRARED = (665, 600, 695), (842, 760, 1000)


class Kind(str, Enum):
    """`COUNTS` are linear, with a scale that is unknown and may differ by band. A `PICTURE` has 8 bits."""

    REFLECTANCE = "reflectance"
    COUNTS = "counts"
    PICTURE = "picture"


@dataclass(frozen=True)
class Spectrum:
    """`wavelengths` are the centres of a survey's bands, in nm."""

    wavelengths: tuple[float, ...]
    kind: Kind


def is_absorbed(wavelength: float) -> bool:
    """Whether next to no light from the ground arrives in this band."""
    return any(start <= wavelength <= end for start, end in _ABSORBED)


def nearest(wavelengths: Sequence[float], centre: float, start: float, end: float) -> int | None:
    """The index of the band nearest to `centre`, if any lies from `start` to `end`."""
    inside = (n for n, each in enumerate(wavelengths) if start <= each <= end)
    return min(inside, key=lambda n: abs(wavelengths[n] - centre), default=None)


def ndvi_bands(wavelengths: Sequence[float]) -> tuple[int, int] | None:
    """The indices of red and near infrared, if both are there."""
    red, infrared = nearest(wavelengths, *_RED), nearest(wavelengths, *_NEAR_INFRARED)
    return None if red is None or infrared is None else (red, infrared)


def colour_bands(wavelengths: Sequence[float]) -> list[int]:
    """The indices of the bands that come nearest to red, green and blue."""
    return [int(np.abs(np.subtract(wavelengths, colour)).argmin()) for colour in COLOURS]


def ndvi(red: np.ndarray, infrared: np.ndarray) -> np.ndarray:
    """Of values that are 0 at black. Where both are, so is the index."""
    return (infrared - red) / np.maximum(infrared + red, 1e-12)
