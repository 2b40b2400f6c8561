"""Resizing and correcting pixels: the checked ways into the compiled loops."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from unhaze.core.field import Field
from unhaze.pixels import loops
from unhaze.pixels.levels import SAMPLE_TYPES, Levels

_LARGEST_CELL = 1e4  # keeps the results for 16-bit samples within 32-bit integers


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Placement(NamedTuple):
    """Where some pixels lie in a picture of `height` × `width`."""

    top: int
    left: int
    height: int
    width: int


def resize(pixels: np.ndarray, width: int, height: int, columns: int | None = None) -> np.ndarray:
    """H × W × C pixels, or their first `columns`, to height × width × C float32 in the same units.

    A side that shrinks takes the exact area mean, since sampling aliases on rows of crops. One that grows
    is bilinear, with half-pixel centres.
    """
    place = Placement(0, 0, len(pixels), columns or pixels.shape[1])
    return resize_part(pixels, place, width, height)[1]


def resize_part(pixels: np.ndarray, place: Placement, width: int, height: int) -> tuple[Window, np.ndarray]:
    """What some pixels add to the `resize` of the picture that they are part of, and where they add it."""
    if not (pixels.size and width and height) or pixels.dtype not in SAMPLE_TYPES:
        raise ValueError(f"cannot resize {pixels.dtype} pixels of shape {pixels.shape} to {width} × {height}")
    rows, columns, channels = len(pixels), min(pixels.shape[1], place.width), pixels.shape[2]
    top, *down = _taps(place.height, height, place.top, rows)
    left, *across = _taps(place.width, width, place.left, columns)
    result = np.empty((len(down[0]), len(across[0]), channels), np.float32)
    # Numba would compile the loop again for an array that is writable.
    samples = np.ascontiguousarray(pixels).reshape(rows, -1)
    samples.flags.writeable = False
    loops.resample(samples, *down, *across, np.empty(columns * channels, np.float32), result)
    return Window(top, left, *result.shape[:2]), result


@lru_cache(maxsize=32)
def _taps(before: int, after: int, start: int, length: int) -> tuple[int, np.ndarray, np.ndarray]:
    """The first output that `length` inputs from `start` reach, and each one's first input and weights."""
    # A box one pixel long overlaps its two neighbours in just the bilinear proportions.
    span = max(before / after, 1.0)
    edges = np.clip((np.arange(after) + 0.5) * before / after - span / 2, 0, before - span) - start
    reached = np.flatnonzero((edges + span > 0) & (edges < length))
    edges, count = edges[reached, None], min(int(np.ceil(span)) + 1, length)
    starts = edges.astype(np.int64).clip(0, length - count)
    inputs = starts + np.arange(count)
    overlap = np.minimum(inputs + 1, edges + span) - np.maximum(inputs, edges)
    return int(reached[0]), starts.ravel(), (np.maximum(overlap, 0) / span).astype(np.float32)


def correct(
    pixels: np.ndarray, field: Field, place: Placement | None = None, levels: Levels | None = None
) -> None:
    """Apply a field in place, to contiguous H × W × bands pixels. Integers are rounded to the nearest.

    With a `place`, the field covers the larger picture that the pixels are part of. `levels` are by default
    the whole range of their type.
    """
    height, width, bands = pixels.shape
    top, left, full_height, full_width = place or (0, 0, height, width)
    usable = pixels.flags.c_contiguous and pixels.flags.writeable and pixels.dtype in SAMPLE_TYPES
    if not (usable and field.gain.shape == field.offset.shape and field.gain.shape[2:] == (bands,)):
        raise ValueError("the pixels must be contiguous and writable, and have the field's bands")
    if not (0 <= top <= full_height - height and 0 <= left <= full_width - width):
        raise ValueError("the pixels must lie within the picture")
    levels = levels or Levels.of_type(pixels.dtype)
    if levels.gamma != 1:
        shown = levels.shown(pixels)
        correct(shown, field, place, Levels(0, 1, 0, _LARGEST_CELL))
        pixels[:] = levels.stored(shown, pixels.dtype)
        return
    rows, above, down = _between(len(field.gain), full_height, top, height)
    columns, beside, across = _between(field.gain.shape[1], full_width, left, width)
    gain, offset = (
        part[rows][:, columns].clip(-_LARGEST_CELL, _LARGEST_CELL) for part in (field.gain, field.offset)
    )
    cells = np.stack([gain, offset * levels.span + levels.black * (1 - gain)], axis=1, dtype=np.float32)
    lefts = (beside[:, None] * bands + np.arange(bands)).astype(np.uint32).ravel()
    loops.correct(
        pixels.reshape(height, -1),
        np.ascontiguousarray(cells.reshape(len(cells), 2, -1)),
        (lefts, lefts + np.uint32(bands), across.repeat(bands)),
        np.searchsorted(above, np.arange(len(cells))),
        down,
        (np.float32(np.min(levels.low)), np.float32(levels.high)),
        np.empty((4, width * bands), np.float32),
    )
    if np.ptp(levels.low):
        np.maximum(pixels, np.asarray(levels.low, pixels.dtype), out=pixels)


def _between(cells: int, pixels: int, start: int, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells that some pixels of a side need, the one of those before each pixel, and how far before."""
    position = np.clip((np.arange(start, start + length) + 0.5) * cells / pixels - 0.5, 0, cells - 1)
    before = position.astype(np.int64)
    needed = np.arange(before[0], before[-1] + 2).clip(max=cells - 1)
    return needed, before - before[0], (position - before).astype(np.float32)
