"""Decoded pixels, with the mask that says which of them count."""

import dataclasses

import cv2
import numpy as np

from unhaze.core.field import Field
from unhaze.errors import InvalidOptionError
from unhaze.pixels.kernels import WHITE
from unhaze.pixels.thumbnail import thumbnail

_GLIMPSE = 128


@dataclasses.dataclass(eq=False)
class Raster:
    """`pixels` is contiguous H × W × 3 (RGB) or 4 (RGBA); `visible` is H × W bool, or None for all.

    `applied` is the latest field that corrected them, which tells an encoder how much their noise has grown.
    """

    pixels: np.ndarray
    visible: np.ndarray | None = None
    applied: Field = dataclasses.field(default_factory=Field.identity)

    @classmethod
    def with_alpha(cls, pixels: np.ndarray) -> "Raster":
        """RGB or RGBA pixels, of which the wholly transparent ones do not count."""
        if pixels.shape[2] == 3:
            return cls(pixels)
        visible = pixels[..., 3] > 0
        return cls(pixels, None if visible.all() else visible)

    @classmethod
    def copy_of(cls, array: np.ndarray) -> "Raster":
        """A caller's H × W × 3 array, floats becoming float32. Raises InvalidOptionError."""
        if array.ndim != 3 or array.shape[2] != 3 or array.size == 0:
            raise InvalidOptionError(f"expected an H × W × 3 RGB array, not one of shape {array.shape}")
        dtype = np.dtype(np.float32) if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
        if dtype not in WHITE:
            raise InvalidOptionError(f"expected uint8, uint16 or floating-point values, not {array.dtype}")
        pixels = np.array(array, dtype, order="C")
        if dtype.kind == "f":
            low, high = pixels.min(), pixels.max()
            # Resampling overshoots a little; values on a scale of 255, and NaN, are mistakes.
            if not -0.25 <= low <= high <= 1.25:
                raise InvalidOptionError(
                    f"floating-point values must be from 0 to 1, not {low:g} to {high:g}"
                )
        return cls(pixels)

    def thumbnail(self, size: int) -> np.ndarray | None:
        """size × size × 3 float32 RGB in 0..1; None if no pixel is visible."""
        if self.visible is not None and not self.visible.any():
            return None
        return thumbnail(self.pixels, size, self.visible)

    def glimpse(self) -> np.ndarray | None:
        """A cheaper `thumbnail`, of sampled pixels: enough to judge a field by, not to estimate one."""
        if self.visible is not None:
            return self.thumbnail(_GLIMPSE)
        down, across = (max(length // _GLIMPSE, 1) for length in self.pixels.shape[:2])
        return thumbnail(self.pixels[::down, ::across], _GLIMPSE)

    def apply(self, field: Field) -> None:
        """Correct the visible pixels in place."""
        self.applied = field
        if self.visible is None:
            field.apply(self.pixels)
        else:
            corrected = self.pixels.copy()
            field.apply(corrected)
            cv2.copyTo(corrected, self.visible.view(np.uint8), self.pixels)
