"""Strips and tiles that hold bare samples. A trip through GDAL would cost more than the dehazing."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from unhaze.formats.tags import TagCode
from unhaze.formats.tiff.image import Image


def stored_type(image: Image) -> np.dtype | None:
    """The type of its samples in the file, if they lie there pixel by pixel and in whole bytes."""
    in_order = image.planes == 1 and image.directory.number(TagCode.FILL_ORDER, 1) == 1
    if image.compression != 1 or not in_order or image.dtype is None or image.bits % 8:
        return None
    return image.dtype.newbyteorder("<" if image.directory.order == "<" else ">")


def decode(image: Image, stored: np.dtype, blocks: Iterable[bytes], pixels: np.ndarray) -> bool:
    """Fills H × W × samples from the blocks that cover it. False if one is sparse, or too short."""
    for part, block in zip(_parts(image, pixels), blocks, strict=True):
        shape = len(part), image.block_width, image.samples
        if len(block) < math.prod(shape) * stored.itemsize:
            return False
        part[:] = np.ndarray(shape, stored, block)[:, : part.shape[1]]
    return True


def encode(image: Image, stored: np.dtype, pixels: np.ndarray) -> Iterator[memoryview]:
    """The blocks that cover H × W × samples. A tile is padded to its full size; the last strip is not."""
    for part in _parts(image, pixels):
        below, right = image.block_height - part.shape[0], image.block_width - part.shape[1]
        whole = (
            np.pad(part, [(0, below), (0, right), (0, 0)]) if image.is_tiled and (below or right) else part
        )
        yield np.ascontiguousarray(whole, stored).reshape(-1).view(np.uint8).data


def _parts(image: Image, pixels: np.ndarray) -> Iterator[np.ndarray]:
    for top in range(0, pixels.shape[0], image.block_height):
        for left in range(0, pixels.shape[1], image.block_width):
            yield pixels[top : top + image.block_height, left : left + image.block_width]
