"""A mosaic's one field: estimated in overlapping windows of a reduced copy, and blended."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cv2
import numpy as np

from unhaze.core.field import Field
from unhaze.estimator import Estimate, Estimator
from unhaze.formats.tiff.image import Window
from unhaze.formats.tiff.samples import full_scale
from unhaze.pixels.kernels import resize, sum_boxes
from unhaze.pixels.thumbnail import thumbnail

# The network learnt from whole frames and crops of them. So the largest frame is taken whole, and a mosaic
# in windows the size of an ordinary one, which grow only to keep the reduced copy within bounds.
LARGEST_FRAME = 8192
WINDOW = 4096
MAX_REDUCED_PIXELS = 3072**2

# How far a collar's colour leaks into the ground, in pixels: by resampling, or across a JPEG block.
_RIM, _LOSSY_RIM = 2, 16
_SMALLEST_COLLAR = 0.002  # of a window; smaller black patches are shadows
_MOST_WINDOWS_ALONG = 64
_CELLS_PER_WINDOW = 64
_LARGEST_THUMBNAIL = 1024

Spread = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


def window_side(height: int, width: int, size: int) -> int:
    """In the picture's pixels, for a network whose thumbnails have that `size`."""
    if max(height, width) <= LARGEST_FRAME:
        return max(height, width)
    for_area = math.ceil(size * math.sqrt(height * width / MAX_REDUCED_PIXELS))
    return max(WINDOW, for_area, max(height, width) // _MOST_WINDOWS_ALONG)


class ReducedCopy:
    """The means of an image's ground in small boxes, gathered chunk by chunk.

    `side` is a window's, in this image's pixels, and `size` the network's.
    """

    def __init__(self, height: int, width: int, side: int, size: int) -> None:
        # A lone window is cheap, so it gets finer boxes, and a thumbnail close to that of the same JPEG.
        boxes = size * (4 if side >= max(height, width) else 1)
        self._box = [max(min(side, length) // boxes, 1) for length in (height, width)]
        shape = [-(-length // box) for length, box in zip((height, width), self._box, strict=True)]
        self._span = [min(-(-side // box), length) for length, box in zip(shape, self._box, strict=True)]
        self._sums = np.zeros((*shape, 3), np.float32)
        self._counts = np.zeros((*shape, 1), np.float32)
        self.brightest = 0.0
        self.white = 1.0

    def measure(self, window: Window, rgb: np.ndarray, ground: np.ndarray | None) -> tuple[Any, ...]:
        """A chunk's share, to give to `add`. Any thread may call this."""
        corner = window.top, window.left
        if ground is None:
            rows, columns = (
                np.bincount((start + np.arange(length)) // box - start // box).astype(np.float32)
                for start, length, box in zip(corner, rgb.shape, self._box, strict=False)
            )
            counts = np.outer(rows, columns)[..., None]
        else:
            rgb, counts = cv2.copyTo(rgb, ground), sum_boxes(ground[..., None], corner, self._box)
        return corner, sum_boxes(rgb, corner, self._box), counts, float(rgb.max())

    def add(self, corner: tuple[int, int], sums: np.ndarray, counts: np.ndarray, brightest: float) -> None:
        top, left = corner[0] // self._box[0], corner[1] // self._box[1]
        part = np.s_[top : top + sums.shape[0], left : left + sums.shape[1]]
        self._sums[part] += sums
        self._counts[part] += counts
        self.brightest = max(self.brightest, brightest)

    def finish(self, dtype: np.dtype, lossy: bool) -> bool:
        """Turn the sums into means in 0..1 of the data's own `white`. False if there was no ground."""
        self._known = self._counts[..., 0] > 0
        if not self._known.any():
            return False
        if not self._known.all():
            self._trim(_LOSSY_RIM if lossy else _RIM)
        self._means = np.divide(self._sums, self._counts.clip(min=1), out=self._sums)
        # Clouds, glints and hot pixels must not decide the scale.
        some = np.flatnonzero(self._known)[:: 1 + self._known.size // 2**18]
        self.white = full_scale(float(np.percentile(self._means.reshape(-1, 3)[some], 98)), dtype)
        self._means /= np.float32(self.white)
        self._means.clip(0, 1, out=self._means)
        return True

    def estimate(self, estimator: Estimator, with_detail: bool, spread: Spread) -> tuple[Estimate, float]:
        """The field with a thumbnail of the whole, and the haze level over the ground alone."""
        shape, size = self._known.shape, estimator.size
        if list(shape) == self._span:
            small = self._thumbnail(np.s_[:, :], size)
            field = estimator.field(small, with_detail)
        else:
            small = self._thumbnail(
                np.s_[:, :], min(size * max(shape) // max(self._span), _LARGEST_THUMBNAIL)
            )
            field = self._blend(estimator, spread)
        share = resize(self._known.view(np.uint8)[..., None], *field.gain.shape[1::-1])
        return Estimate(field, small), abs(float((field.veil * share).mean() / share.mean()))

    def _trim(self, rim: int) -> None:
        """Leave out the ground next to a collar: a few pixels darkened by it would pass for clear air."""
        _, labels, stats, _ = cv2.connectedComponentsWithStats((~self._known).view(np.uint8))
        is_collar = stats[:, cv2.CC_STAT_AREA] >= _SMALLEST_COLLAR * math.prod(self._span)
        is_collar[0] = False
        reach = np.ones([2 * (-(-rim // box) + 1) + 1 for box in self._box], np.uint8)
        inner = self._known & (cv2.dilate(is_collar[np.asarray(labels, np.int32)].view(np.uint8), reach) == 0)
        if inner.any():
            self._known = inner

    def _thumbnail(self, part: tuple[slice, slice], size: int) -> np.ndarray:
        known = self._known[part]
        return thumbnail(self._means[part], size, None if known.all() else known)

    def _blend(self, estimator: Estimator, spread: Spread) -> Field:
        cells, shape = _CELLS_PER_WINDOW, self._known.shape
        grid = [round(cells * length / span) for length, span in zip(shape, self._span, strict=True)]
        tops, lefts = (
            np.linspace(0, n - cells, math.ceil(2 * n / cells) - 1).round().astype(int) for n in grid
        )
        # A weight that reaches zero with no slope leaves no crease where a window ends.
        taper = np.sin(np.pi * (np.arange(cells, dtype=np.float32) + 0.5) / cells) ** 2

        def estimate(corner: tuple[int, int]) -> tuple[tuple[int, int], np.ndarray | None]:
            rows, columns = (
                slice(round(start * length / n), round((start + cells) * length / n))
                for start, length, n in zip(corner, shape, grid, strict=True)
            )
            share = np.float32(self._known[rows, columns].mean())
            if not share:
                return corner, None
            field = estimator.field(self._thumbnail((rows, columns), estimator.size))
            parts = [resize(part, cells, cells) for part in (field.gain - 1, field.offset)]
            # A window that is mostly collar has seen little, and yields to its neighbours.
            weight = np.outer(taper, taper)[..., None] * share**2
            return corner, np.concatenate([*parts, np.ones_like(weight)], axis=2) * weight

        total = np.zeros((*grid, 7), np.float32)
        for (top, left), weighted in spread(estimate, ((top, left) for top in tops for left in lefts)):
            if weighted is not None:
                total[top : top + cells, left : left + cells] += weighted
        total /= total[..., 6:].clip(min=1e-30)
        return Field(total[..., :3] + 1, np.ascontiguousarray(total[..., 3:6]))
