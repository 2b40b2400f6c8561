"""A picture whose pixels are all in memory."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unhaze.core.field import Field
from unhaze.pixels.borders import find_collars, find_inside
from unhaze.pixels.kernels import Placement, Window
from unhaze.pixels.levels import Levels
from unhaze.pixels.samples import Samples
from unhaze.pixels.survey import Survey, Surveyor, plain_levels

_CHUNK_BYTES = 6 * 1024**2
_SIZE_FOR_LEVELS, _SKETCH_SIDE = 256, 48

Chunk = tuple[Window, np.ndarray, np.ndarray | None]
"""Some of a picture's pixels, and their mask."""


class Chunks(NamedTuple):
    """A picture of `size` rows and columns, piece by piece."""

    samples: Samples
    size: tuple[int, ...]
    dtype: np.dtype
    pieces: Iterator[Chunk]


class Raster:
    """`pixels` is contiguous H × W × samples, and `mask` is H × W with 0 where a pixel is hidden.

    `samples` says what the file declares. By default that is RGB, and a fourth sample is alpha. Collars and
    letterbox bars are found here.
    """

    time = 0.0

    def __init__(
        self, pixels: np.ndarray, samples: Samples | None = None, mask: np.ndarray | None = None
    ) -> None:
        self.pixels, self.mask = pixels, mask
        samples = samples or Samples(alpha=3 if pixels.shape[2] == 4 else None)
        self.samples = replace(
            samples, collars=find_collars(pixels, samples), inside=find_inside(pixels, samples)
        )
        self._levels = plain_levels(pixels.dtype, samples.units)

    def survey(self, size: int) -> Survey | None:
        """None if no pixel is visible."""
        surveyor = Surveyor(len(self.pixels), self.pixels.shape[1], size, self.samples, self.mask is not None)
        for chunk in self._chunks():
            surveyor.add(surveyor.measure(*chunk))
        survey, self._levels = surveyor.finish(self.pixels.dtype) or (None, Levels.of_type(self.pixels.dtype))
        return survey

    @property
    def levels(self) -> Levels:
        if self._levels is None:
            self.survey(_SIZE_FOR_LEVELS)
        assert self._levels
        return self._levels

    def pixels_for(self, rows: int, columns: int) -> Chunks:
        return Chunks(self.samples, self.pixels.shape[:2], self.pixels.dtype, self._chunks(in_pieces=True))

    def join(self, levels: Levels, collars: tuple[float, ...]) -> None:
        self.samples, self._levels = self.samples.in_mosaic(collars), levels

    def sketch(self) -> np.ndarray:
        """A rough small copy of its colours, from 0 to 1."""
        down, across = (max(length // _SKETCH_SIDE, 1) for length in self.pixels.shape[:2])
        return self.levels.shown(self.pixels[::down, ::across][..., self.samples.colours])

    def apply(self, field: Field) -> None:
        """Correct the ground in place."""
        levels, size = self.levels, self.pixels.shape[:2]
        for window, pixels, mask in self._chunks():
            self.samples.correct(pixels, mask, field, Placement(window.top, 0, *size), levels)

    def _chunks(self, in_pieces: bool = False) -> Iterator[Chunk]:
        """Masks and copies are made for a few rows at a time. Plain colours need none."""
        height, width, count = self.pixels.shape
        is_plain = self.samples == Samples(lossy=self.samples.lossy) and self.mask is None and count == 3
        step = (
            height
            if is_plain and self.pixels.dtype.kind == "u" and not in_pieces
            else 1 + _CHUNK_BYTES // self.pixels[0].nbytes
        )
        for top in range(0, height, step):
            window = Window(top, 0, min(step, height - top), width)
            yield (
                window,
                self.pixels[top : top + step],
                None if self.mask is None else self.mask[top : top + step],
            )
