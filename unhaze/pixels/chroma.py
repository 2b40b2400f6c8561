"""Calms the colour noise that a high gain brings out of a JPEG, whose chroma is coarsely quantised.

Differences from the local mean that are within the amplified noise are removed. Larger ones are real edges,
and stay. Luma, which holds the detail that photogrammetry matches, is not touched.
"""

import cv2
import numpy as np

from unhaze.pixels import loops

_LOWEST_GAIN, _FULL_GAIN = 2.0, 3.0
_WORTH_CALMING = 4  # levels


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
    height, width = plane.shape
    limits = cv2.resize(tolerances.astype(np.float32), (width, len(tolerances)))
    side = 2 * loops.CALM_RADIUS + 1
    sums = cv2.boxFilter(plane, cv2.CV_16U, (side, side), normalize=False, borderType=cv2.BORDER_REFLECT)
    loops.calm(plane, sums, limits, np.arange(height) * len(limits) // height)
