"""Runs the loops on a few pixels, which compiles them or loads them from the cache."""

import numpy as np

from unhaze.core.field import Field
from unhaze.pixels import chroma, ycbcr
from unhaze.pixels.kernels import correct, resize
from unhaze.pixels.levels import SAMPLE_TYPES
from unhaze.pixels.planes import BT709, Coding, Planes


def compile_loops(every_type: bool = False) -> None:
    """Those that a JPEG needs, or with `every_type` those for deep pictures and video too."""
    for dtype in SAMPLE_TYPES if every_type else (np.uint8, np.float32):
        resize(np.zeros((2, 2, 3), dtype), 1, 1)
        correct(np.zeros((2, 2, 3), dtype), Field.identity())
    chroma.calm(ycbcr.planes(np.zeros((2, 2, 3), np.uint8), "420")[1], np.ones((1, 1)))
    for name in ("u1", "u2") if every_type else ():
        luma, blue, red = np.zeros((3, 2, 2), name)
        Planes(luma, blue, red, 2, 1, Coding(8, True, BT709)).apply(Field.identity())
