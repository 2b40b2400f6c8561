"""The correction that a model asks for: a gain and an offset that vary slowly over the picture."""

from dataclasses import dataclass

import cv2
import numpy as np

from unhaze.pixels.kernels import correct

_HALF_A_LEVEL = 0.5 / 255


@dataclass(frozen=True, eq=False)
class Field:
    """result = clip(gain · pixel + offset), in 0..1 units of the file's own (gamma) values.

    Both are h × w × 3 float32 RGB. They cover the whole picture whatever its size and depth, and are
    stretched over it bilinearly, with half-pixel centres.
    """

    gain: np.ndarray
    offset: np.ndarray

    @classmethod
    def identity(cls) -> "Field":
        return cls(np.ones((1, 1, 3), np.float32), np.zeros((1, 1, 3), np.float32))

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

    def changes(self, thumbnail: np.ndarray) -> bool:
        """Whether any sample of a thumbnail (float32, 0..1) would move by half an 8-bit level."""
        gain, offset = (cv2.resize(part, thumbnail.shape[1::-1]) for part in (self.gain, self.offset))
        moved = np.clip(gain * thumbnail + offset, 0, 1) - thumbnail
        return bool(np.abs(moved).max() >= _HALF_A_LEVEL)

    def apply(self, pixels: np.ndarray) -> None:
        """Correct contiguous H × W × 3 or 4 pixels (uint8, uint16, float32) in place. Alpha is left alone."""
        correct(pixels, self.cells(*pixels.shape[1:]))

    def cells(self, width: int, channels: int = 3) -> np.ndarray:
        """The field as `kernels.correct` takes it, for a picture of that width."""
        parts = [self.gain, self.offset]
        if width < self.gain.shape[1]:
            parts = [cv2.resize(part, (width, len(part))) for part in parts]
        if channels == 4:
            parts = [np.insert(part, 3, neutral, axis=2) for part, neutral in zip(parts, (1, 0), strict=True)]
        return np.stack(parts, axis=1)
