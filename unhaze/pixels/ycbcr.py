"""RGB to JPEG's subsampled planes, in one pass."""

import numpy as np

from unhaze.pixels import loops

_SHARING = {"444": (1, 1), "422": (1, 2), "420": (2, 2)}  # the rows and columns of one chroma sample


def can_split(height: int, width: int, layout: str) -> bool:
    return layout in _SHARING and height % _SHARING[layout][0] == width % _SHARING[layout][1] == 0


def planes(pixels: np.ndarray, layout: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Y, Cb and Cr (uint8, full range) of H × W × 3 uint8 RGB, of a size that `can_split`."""
    pixels, (rows, columns) = np.ascontiguousarray(pixels), _SHARING[layout]
    height, width, channels = pixels.shape
    if pixels.dtype != np.uint8 or channels != 3 or not can_split(height, width, layout):
        raise ValueError("expected 8-bit RGB pixels in whole chroma samples")
    # One allocation: two of this size cost a 20 MP frame about 8 ms more.
    block = np.empty(height * width + 2 * height * width // (rows * columns), np.uint8)
    luma = block[: height * width].reshape(height, width)
    blue, red = block[height * width :].reshape(2, height // rows, width // columns)
    loops.to_ycbcr(pixels.reshape(height, -1), luma, blue, red, np.empty(3 * loops.RUN, np.uint16))
    return luma, blue, red
