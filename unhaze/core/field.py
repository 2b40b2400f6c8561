"""The correction that a model asks for: a gain and an offset that vary slowly over the picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

_WRAP_SHARE = 1 / 8


@dataclass(frozen=True, eq=False)
class Field:
    """result = clip(gain · pixel + offset), where a pixel runs from 0 at black to 1 at white, gamma and all.

    Both are h × w × bands float32. They cover the whole picture whatever its size and depth, and are
    stretched over it bilinearly, with half-pixel centres.
    """

    gain: np.ndarray
    offset: np.ndarray

    @classmethod
    def identity(cls, bands: int = 3) -> "Field":
        return cls(np.ones((1, 1, bands), np.float32), np.zeros((1, 1, bands), np.float32))

    @property
    def veil(self) -> np.ndarray:
        """What each cell takes to black, from 0 to 1."""
        return np.clip(-self.offset / np.maximum(self.gain, 1e-6), 0, 1)

    @property
    def haze_level(self) -> float:
        """The mean veil that this field removes, from 0 to 1."""
        return abs(float(self.veil.mean()))  # abs turns -0.0 into 0.0

    def scaled(self, strength: float) -> "Field":
        """From the identity at 0 to this field at 1."""
        return Field(1 + (self.gain - 1) * np.float32(strength), self.offset * np.float32(strength))

    def of_bands(self, bands: Sequence[int]) -> "Field":
        return Field(*(part.take(bands, axis=2) for part in (self.gain, self.offset)))

    def at(self, x: np.ndarray, y: np.ndarray) -> "Field":
        """At the places in two float32 grids, counted in cells. Beyond its edges it is level."""

        def sample(part: np.ndarray) -> np.ndarray:
            return cv2.remap(part, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)

        return Field(by_fours(sample, self.gain), by_fours(sample, self.offset))

    def applied(self, thumbnail: np.ndarray) -> np.ndarray:
        """A corrected copy of a thumbnail (0..1)."""
        size = thumbnail.shape[1::-1]
        gain, offset = (by_fours(lambda part: cv2.resize(part, size), p) for p in (self.gain, self.offset))
        return np.maximum(gain * thumbnail + offset, 0)

    def movement(self, thumbnail: np.ndarray) -> np.ndarray:
        """How far the field moves each cell of a thumbnail (0..1), in 8-bit levels."""
        small = by_fours(lambda part: cv2.resize(part, self.gain.shape[1::-1]), thumbnail)
        return 255 * np.abs(np.clip(self.gain * small + self.offset, 0, 1) - small)

    def wrapped(self) -> "Field":
        """With its left and right edges made to meet, for a picture that goes all the way round."""
        across = np.linspace(1, -1, self.gain.shape[1], dtype=np.float32)[:, None]
        nearness = np.sign(across) * np.clip(1 - (1 - np.abs(across)) / (2 * _WRAP_SHARE), 0, 1) ** 2
        return Field(
            *(part + (part[:, -1:] - part[:, :1]) / 2 * nearness for part in (self.gain, self.offset))
        )


def by_fours(change: Callable[[np.ndarray], np.ndarray], bands: np.ndarray) -> np.ndarray:
    """For those of OpenCV's functions that take no more than four bands, and drop the axis of one."""
    return np.dstack([change(bands[..., start : start + 4]) for start in range(0, bands.shape[2], 4)])
