"""The loops that touch every pixel. Each has a checked entry point, followed by the code that it compiles."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from llvmlite.ir import Type, Value

from unhaze import jit
from unhaze.jit import FLOAT, INT, POINTER, Code

WHITE = {np.dtype(np.uint8): 255.0, np.dtype(np.uint16): 65535.0, np.dtype(np.float32): 1.0}
"""The sample types that the loops take, and the value of full brightness in each."""

_PIXEL_LANES = 4  # a pixel of up to four channels is one vector, so buffers end with that much slack
_ROWS_AT_ONCE = 4  # they share each load of the field, and are few enough for the processor to prefetch
_CACHE_BYTES = 700_000
_LARGEST_CELL = 1e4  # keeps the results for 16-bit samples within 32-bit integers


class _Taps(NamedTuple):
    """Output i is the sum of weights[i, k] · input[starts[i] + k]."""

    starts: np.ndarray
    weights: np.ndarray


class Placement(NamedTuple):
    """Where some pixels lie in a picture of `height` × `width`."""

    top: int
    left: int
    height: int
    width: int


@lru_cache(maxsize=16)
def _taps(before: int, after: int) -> _Taps:
    # A box one pixel long overlaps its two neighbours in just the bilinear proportions.
    span = max(before / after, 1.0)
    edges = np.clip((np.arange(after) + 0.5) * before / after - span / 2, 0, before - span)[:, None]
    count = min(int(np.ceil(span)) + 1, before)
    starts = np.minimum(edges.astype(np.int64), before - count)
    inputs = starts + np.arange(count)
    overlap = np.minimum(inputs + 1, edges + span) - np.maximum(inputs, edges)
    return _Taps(starts.ravel(), (np.maximum(overlap, 0) / span).astype(np.float32))


def resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """H × W × C pixels (C up to 4) to height × width × C float32, in the same units.

    A side that shrinks takes the exact area mean; one that grows is bilinear, with half-pixel centres.
    """
    if not (pixels.size and width and height):
        raise ValueError(f"cannot resize pixels of shape {pixels.shape} to {width} × {height}")
    return _resample(pixels, _taps(pixels.shape[0], height), _taps(pixels.shape[1], width))


def sum_boxes(pixels: np.ndarray, corner: Sequence[int], box: Sequence[int]) -> np.ndarray:
    """Float32 sums of H × W × C pixels, which start at `corner`, in each box of a grid that they touch."""
    down, across = (_box_taps(pixels.shape[axis], corner[axis] % box[axis], box[axis]) for axis in (0, 1))
    return _resample(pixels, down, across)


@lru_cache(maxsize=16)
def _box_taps(length: int, phase: int, box: int) -> _Taps:
    edges, count = np.arange(-phase, length, box, dtype=np.int64)[:, None], min(box, length)
    starts = edges.clip(0, length - count)
    inputs = starts + np.arange(count)
    return _Taps(starts.ravel(), ((inputs >= edges) & (inputs < edges + box)).astype(np.float32))


def _resample(pixels: np.ndarray, down: _Taps, across: _Taps) -> np.ndarray:
    pixels = np.ascontiguousarray(pixels)
    (_, columns, channels), height, width = pixels.shape, len(down.starts), len(across.starts)
    if pixels.dtype not in WHITE or channels > _PIXEL_LANES:
        raise ValueError(f"cannot resize {pixels.dtype} pixels of shape {pixels.shape}")
    line = np.zeros(columns * channels + _PIXEL_LANES, np.float32)
    result = np.empty(height * width * channels + _PIXEL_LANES, np.float32)
    sides = (*down, *down.weights.shape, *across, *across.weights.shape)
    jit.call(_resize, pixels.dtype, pixels, columns * channels, channels, line, result, *sides)
    return result[:-_PIXEL_LANES].reshape(height, width, channels)


def _resize(code: Code) -> None:
    side = (POINTER, POINTER, INT, INT)
    pixels, length, channels, line, result, *sides = code.begin(
        POINTER, INT, INT, POINTER, POINTER, *side * 2
    )
    down, across = sides[:4], sides[4:]

    def mix(side: list[Value], i: Value, array: Value, stride: Value, offset: Value, element: Type) -> Value:
        starts, weights, _, taps = side
        start = code.item(starts, i, INT)

        def factors(k: Value) -> tuple[Value, Value]:
            place = code.at(code.add(start, k), stride, offset)
            return code.repeat(code.item(weights, code.at(i, taps, k))), code.read(array, place, element)

        return code.dot(taps, factors)

    height, width = down[2], across[2]
    with code.loop(height) as y:
        for x in code.along_row(length):
            code.write(line, x, mix(down, y, pixels, length, x, code.sample))
        code.lanes = _PIXEL_LANES  # the spare lanes spill into the next pixel, which is written afterwards
        with code.loop(width) as x:
            place = code.mul(code.at(y, width, x), channels)
            code.write(result, place, mix(across, x, line, channels, INT(0), FLOAT))


def correct(pixels: np.ndarray, cells: np.ndarray, place: Placement | None = None) -> None:
    """In place, pixels = clip(gain · pixels + offset), rounded to the nearest level.

    `pixels` is contiguous H × W × C. `cells` is h × 2 × w × C, w being at most W: each of its rows holds
    gains, then offsets in 0..1 units. They are stretched bilinearly over the pixels, or with a `place`,
    over the larger picture that the pixels are part of.
    """
    height, width, channels = pixels.shape
    top, left, full_height, full_width = place or (0, 0, height, width)
    usable = pixels.flags.c_contiguous and pixels.flags.writeable and pixels.dtype in WHITE
    if not (usable and cells.ndim == 4 and cells.shape[1::2] == (2, channels)):
        raise ValueError("the pixels must be contiguous and writable, and have the field's channels")
    if not (
        0 <= top <= full_height - height and 0 <= left <= full_width - width and cells.shape[2] <= full_width
    ):
        raise ValueError("the pixels must lie within the picture, and that be as wide as the field")
    position = np.clip(
        (np.arange(top, top + height) + 0.5) * len(cells) / full_height - 0.5, 0, len(cells) - 1
    )
    across = _taps(cells.shape[2], full_width)
    if place:
        starts, weights = (part[left : left + width] for part in across)
        cells = cells[int(position[0]) : int(position[-1]) + 2, :, starts[0] : starts[-1] + weights.shape[1]]
        across, position = _Taps(starts - starts[0], weights), position - int(position[0])
    tops = np.searchsorted(position, np.arange(len(cells) + 1)).astype(np.int64)
    blend = (position % 1).astype(np.float32)
    cells = np.concatenate([cells, cells[-1:]], dtype=np.float32).clip(-_LARGEST_CELL, _LARGEST_CELL)
    cells[:, 1] *= WHITE[pixels.dtype]

    # A band is the rows between two rows of cells. These are widened a few at a time, to stay in cache.
    step = max(_CACHE_BYTES // (2 * width * channels * 4), 2)
    for first in range(0, len(cells) - 1, step):
        some = cells[first : first + step + 1]
        wide = _resample(some.reshape(-1, *some.shape[2:]), _taps(2 * len(some), 2 * len(some)), across)
        jit.call(_correct, pixels.dtype, pixels, width * channels, wide, len(some) - 1, tops[first:], blend)


def _correct(code: Code) -> None:
    pixels, length, wide, bands, tops, blend = code.begin(POINTER, INT, POINTER, INT, POINTER, POINTER)
    with code.loop(bands) as band:
        end = code.item(tops, code.add(band, INT(1)), INT)
        with code.loop(end, code.item(tops, band, INT), _ROWS_AT_ONCE) as top:
            bottom = code.add(top, INT(_ROWS_AT_ONCE))
            bottom = code.select(code.icmp_signed("<", bottom, end), bottom, end)
            for x in code.along_row(length):
                rows = (code.at(band, INT(2), INT(row)) for row in range(4))
                gain, offset, next_gain, next_offset = (
                    code.read(wide, code.at(row, length, x)) for row in rows
                )
                gain_change, offset_change = code.fsub(next_gain, gain), code.fsub(next_offset, offset)
                if code.sample != FLOAT:
                    offset = code.fadd(offset, code.repeat(0.5))  # writing drops the fraction
                with code.loop(bottom, top) as y:
                    share, place = code.repeat(code.item(blend, y)), code.at(y, length, x)
                    code.prefetch(pixels, code.at(INT(_ROWS_AT_ONCE), length, place), code.sample)
                    value = code.multiply_add(
                        code.multiply_add(share, gain_change, gain),
                        code.read(pixels, place, code.sample),
                        code.multiply_add(share, offset_change, offset),
                    )
                    code.write(pixels, place, code.saturate(value, WHITE[code.dtype]))
