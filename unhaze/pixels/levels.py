"""What a picture's numbers mean: which is black, which is white, and how far a result may go."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unhaze.core.spectrum import Kind, Spectrum

SAMPLE_TYPES = {
    np.dtype(name): white
    for name, white in (("u1", 255.0), ("u2", 65535.0), ("i2", 32767.0), ("f4", 1.0), ("f8", 1.0))
}
"""The types that can be dehazed, and the white of a picture that fills each."""

_GAMMA = 2.2
_REFLECTANCE_STEP = 1e-4
# What satellite products add to every sample: Sentinel-2 since 2022, and Landsat's levels 1 and 2.
_PEDESTALS = (0, 1000, 5000, 7273)


@dataclass(frozen=True)
class Units:
    """What a file declares. A sample stands for sample · scale + offset, by band, in `bits` if they are few.

    `linear` is for a photograph that has no gamma yet. `from_satellite` says that it may have an offset
    which it does not declare. `wavelengths` are given, in nm, where the bands are not red, green and blue,
    and then `is_reflectance` says whether that is what the scale leads to.
    """

    scale: tuple[float, ...] = (1,)
    offset: tuple[float, ...] = (0,)
    bits: int | None = None
    linear: bool = False
    from_satellite: bool = False
    wavelengths: tuple[float, ...] = ()
    is_reflectance: bool = False


@dataclass(frozen=True, eq=False)
class Levels:
    """In stored values: a field's 0 is `black`, and its 1 is `span` more. Results run from `low` to `high`.

    All but `high` may be arrays, by band. With a `gamma` a field works on the values as they would be shown.
    """

    black: Any
    span: Any
    low: Any
    high: float
    gamma: float = 1

    @classmethod
    def of_type(cls, dtype: np.dtype) -> "Levels":
        return cls(0, SAMPLE_TYPES[dtype], 0, SAMPLE_TYPES[dtype])

    @classmethod
    def find(cls, means: np.ndarray, brightest: float, dtype: np.dtype, units: Units) -> "Levels":
        """From n × bands means of small patches of ground, and the brightest sample."""
        whole, scale = dtype.kind != "f", np.array(units.scale, np.float32)
        black = -np.array(units.offset, np.float32) / scale
        if units.from_satellite and whole and not black.any():
            darkest = np.percentile(means.min(axis=1), 0.1)
            pedestals = _PEDESTALS[:2] if units.is_reflectance else _PEDESTALS
            black += max(pedestal for pedestal in pedestals if pedestal <= max(darkest, 0))
        if units.wavelengths:
            return cls._measured(means, brightest, dtype, units, black)
        # Reflectance is measured in one unit, so that it looks the same however it is stored.
        is_reflectance = whole and scale.max() < 0.01
        step = scale / (_REFLECTANCE_STEP if is_reflectance else scale.max())
        # Clouds, glints and hot pixels must not decide what white is.
        white = _full_scale(float(np.percentile((means - black) * step, 98)), whole)
        highest = black + _full_scale(float(np.max((brightest - black) * step)), whole) / step
        low, high = black, max(float(highest.max()), brightest)
        if whole:
            limits = np.iinfo(dtype)
            high = min(math.floor(high), 2**units.bits - 1 if units.bits else limits.max, limits.max)
            low = np.ceil(black - 0.01).clip(limits.min, high)
        if dtype == np.uint8 and not is_reflectance:
            white = max(255 - float(black.max()), 1)
        return cls(black, white / step, low, high, _GAMMA if units.linear else 1)

    @classmethod
    def _measured(
        cls, means: np.ndarray, brightest: float, dtype: np.dtype, units: Units, black: np.ndarray
    ) -> "Levels":
        """For bands of known wavelengths. White is a reflectance of 1 wherever the numbers could be that."""
        whole, scale = dtype.kind != "f", np.array(units.scale, np.float32)
        step = scale if units.is_reflectance else scale / scale.max()
        top = float(np.percentile((means - black) * step, 99.8, axis=0).max())
        if units.is_reflectance or (not whole and 0.03 < top <= 1.5):
            white = 1.0
        else:
            white = 1 / _REFLECTANCE_STEP if 600 < top <= 11_000 else _full_scale(top, whole)
        span = (255 if dtype == np.uint8 and not units.is_reflectance else white) / step
        # Nothing is clipped that the type can hold, since that would falsify an index.
        if not whole:
            return cls(black, span, black, max(float(np.max(black + 8 * span)), brightest))
        limits = np.iinfo(dtype)
        high = min(2**units.bits - 1 if units.bits else limits.max, limits.max)
        # Black itself often stands for nodata, and is not declared to.
        return cls(black, span, (np.floor(black + 0.01) + 1).clip(limits.min, high), high)

    def spectrum(self, dtype: np.dtype, units: Units) -> Spectrum | None:
        """What the values that these levels show are, if they are not colours."""
        if not units.wavelengths:
            return None
        if units.is_reflectance or (dtype.kind == "f" and np.all(self.span * np.array(units.scale) == 1)):
            return Spectrum(units.wavelengths, Kind.REFLECTANCE)
        return Spectrum(units.wavelengths, Kind.PICTURE if dtype == np.uint8 else Kind.COUNTS)

    def of_bands(self, bands: Sequence[int]) -> "Levels":
        black, span, low = (
            x if np.size(x) == 1 else x[list(bands)] for x in (self.black, self.span, self.low)
        )
        return replace(self, black=black, span=span, low=low)

    def shown(self, samples: np.ndarray) -> np.ndarray:
        """Float32, from 0 at black to 1 at white and on."""
        values = np.maximum((samples - np.float32(self.black)) / np.float32(self.span), 0, dtype=np.float32)
        return values if self.gamma == 1 else values ** np.float32(1 / self.gamma)

    def stored(self, shown: np.ndarray, dtype: np.dtype) -> np.ndarray:
        values = np.clip(shown ** np.float32(self.gamma) * self.span + self.black, self.low, self.high)
        return values if dtype.kind == "f" else np.rint(values)


def _full_scale(brightest: float, whole: bool) -> float:
    """The white of data that reaches `brightest`: that of 8, 10, 12, 14 or 16 bits, or for floats also 1."""
    if not whole and not 0 < brightest <= 0.25 and brightest <= 1.25:
        return 1.0
    power = 4.0 ** math.ceil(math.log2(max(brightest, 0) + whole) / 2)
    return power if not whole and power < 256 else max(power - 1, 255)
