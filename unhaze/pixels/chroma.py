"""Calms the colour noise that a high gain brings out of a JPEG, whose chroma is coarsely quantised.

Differences from the local mean that are within the amplified noise are removed. Larger ones are real edges,
and stay. Luma, which holds the detail that photogrammetry matches, is not touched.
"""

import cv2
import numpy as np

from unhaze import jit
from unhaze.jit import INT, POINTER, Code

_LOWEST_GAIN, _FULL_GAIN = 2.0, 3.0
_WORTH_CALMING = 4  # levels
_ROWS_AT_ONCE = 192  # their padded copy stays in cache
_RADIUS = 4
_SIDE = 2 * _RADIUS + 1


def tolerance(gain: np.ndarray, step: int) -> np.ndarray | None:
    """h × w: the largest difference to take for noise, in levels. None where that is slight throughout.

    `gain` is a field's, and `step` the source's quantisation of mean chroma.
    """
    if gain.max() <= _LOWEST_GAIN:
        return None
    mean = gain.mean(axis=2)
    share = np.clip((mean - _LOWEST_GAIN) / (_FULL_GAIN - _LOWEST_GAIN), 0, 1)
    noise = min(1.5 + step / 3, 8)  # fitted to frames of known colour, at qualities 75 and 95
    tolerances = np.float32(noise) * mean * share
    return tolerances if tolerances.max() >= _WORTH_CALMING else None


def calm(plane: np.ndarray, tolerances: np.ndarray) -> None:
    """Smooth a contiguous H × W uint8 plane in place, within `tolerances` stretched over it."""
    if plane.dtype != np.uint8 or plane.ndim != 2 or not (plane.flags.c_contiguous and plane.flags.writeable):
        raise ValueError("expected a contiguous, writable 8-bit plane")
    height, width = plane.shape
    limits = cv2.resize(tolerances.astype(np.float32), (width, len(tolerances)))
    rows = np.arange(height, dtype=np.int64) * len(limits) // height
    for top in range(0, height, _ROWS_AT_ONCE):
        count = min(_ROWS_AT_ONCE, height - top)
        # The spare row on top is the first to leave the running sums of columns.
        first, end = top - _RADIUS - 1, top + count + _RADIUS
        margins = max(-first, 0), max(end - height, 0), _RADIUS, _RADIUS
        padded = cv2.copyMakeBorder(plane[max(first, 0) : end], *margins, cv2.BORDER_REFLECT)
        sums = padded[:_SIDE].sum(axis=0, dtype=np.float32)
        jit.call(_calm, plane.dtype, plane[top:], count, width, padded, sums, limits, rows[top:])


def _calm(code: Code) -> None:
    plane, height, width, padded, sums, limits, rows = code.begin(POINTER, INT, INT, *[POINTER] * 4)
    length = code.add(width, INT(2 * _RADIUS))
    with code.loop(height) as y:
        for x in code.along_row(length):
            leaving, entering = (
                code.read(padded, code.at(code.add(y, INT(row)), length, x), code.sample)
                for row in (0, _SIDE)
            )
            code.write(sums, x, code.fadd(code.read(sums, x), code.fsub(entering, leaving)))
        for x in code.along_row(width):
            total = code.read(sums, x)
            for column in range(1, _SIDE):
                total = code.fadd(total, code.read(sums, code.add(x, INT(column))))
            place = code.at(y, width, x)
            value = code.read(plane, place, code.sample)
            change = code.multiply_add(total, code.repeat(float(np.float32(_SIDE**-2))), code.fneg(value))
            limit = code.read(limits, code.at(code.item(rows, y, INT), width, x))
            ratio = code.fdiv(change, limit)  # with a limit of 0, clipping takes infinity and NaN to 0
            near = code.clip(code.multiply_add(code.fneg(ratio), ratio, code.repeat(1.0)), 1.0)
            value = code.multiply_add(change, code.fmul(near, near), code.fadd(value, code.repeat(0.5)))
            code.write(plane, place, code.saturate(value, 255.0))
