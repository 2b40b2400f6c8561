"""One image of a TIFF, as a grid of strips or tiles that is walked in chunks."""

from collections.abc import Iterator

import numpy as np

from unhaze.errors import CorruptFileError, TooLargeError
from unhaze.formats.tags import Directory, TagCode
from unhaze.pixels.kernels import Window

CHUNK_BYTES = 6 * 1024**2

MAX_SIDE = 2**20

_REDUCED, _MASK = 1, 4
_OTHER_TYPES: dict[tuple[int, int], np.dtype] = {
    (2, 16): np.dtype("i2"),
    (3, 32): np.dtype("f4"),
    (3, 64): np.dtype("f8"),
}


class Image:
    """The main picture, an overview or a mask. Raises PictureError if its tags do not make sense."""

    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        number = directory.number
        self.width, self.height = number(TagCode.WIDTH), number(TagCode.HEIGHT)
        self.samples, self.bits = number(TagCode.SAMPLES, 1), number(TagCode.BITS, 1)
        self.compression = number(TagCode.COMPRESSION, 1)
        self.planes = self.samples if number(TagCode.PLANAR, 1) == 2 else 1
        self.is_tiled = TagCode.TILE_OFFSETS in directory.tags
        if self.is_tiled:
            self.block_width, self.block_height = number(TagCode.TILE_WIDTH), number(TagCode.TILE_HEIGHT)
        else:
            self.block_width = self.width
            self.block_height = min(number(TagCode.ROWS_PER_STRIP) or self.height, self.height)
        if min(self.width, self.height, self.samples, self.bits, self.block_width, self.block_height) < 1:
            raise CorruptFileError("the TIFF is damaged: it gives a size of zero")
        if max(self.size) > MAX_SIDE:
            raise TooLargeError(f"{self.width}×{self.height} pixels is over the limit of {MAX_SIDE:,} a side")
        self.blocks = directory.blocks()
        if len(self.blocks) != self.planes * self._down * self._across:
            raise CorruptFileError("the TIFF is damaged: its strips or tiles do not fit its size")
        if self.compression == 1 and not self.is_tiled and self.block_bytes > CHUNK_BYTES:
            self._split_strips()

    @staticmethod
    def is_mask(directory: Directory) -> bool:
        return bool(directory.number(TagCode.SUBFILE_TYPE) & _MASK)

    @staticmethod
    def is_reduced(directory: Directory) -> bool:
        return bool(directory.number(TagCode.SUBFILE_TYPE) & _REDUCED)

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def dtype(self) -> np.dtype | None:
        """The type that samples are decoded to, if it is one that can be dehazed."""
        sample_format = self.directory.number(TagCode.SAMPLE_FORMAT, 1)
        if sample_format == 1 and 8 <= self.bits <= 16:
            return np.dtype(np.uint8 if self.bits == 8 else np.uint16)
        return _OTHER_TYPES.get((sample_format, self.bits))

    @property
    def chunk_bytes(self) -> int:
        return max(self.block_bytes, CHUNK_BYTES)

    def chunks(self) -> Iterator[Window]:
        """Windows of whole blocks that cover the image, in the order in which blocks are numbered."""
        count = self.chunk_bytes // self.block_bytes
        runs = -(-self._across // count)
        width = -(-self._across // runs) * self.block_width
        height = max(count // self._across, 1) * self.block_height
        for top in range(0, self.height, height):
            for left in range(0, self.width, width):
                yield Window(top, left, min(height, self.height - top), min(width, self.width - left))

    def block_window(self, index: int) -> Window:
        row, column = divmod(index % (self._down * self._across), self._across)
        return self.cover(Window(row * self.block_height, column * self.block_width, 1, 1))[0]

    def cover(self, window: Window) -> tuple[Window, np.ndarray]:
        """The smallest window of whole blocks around this one, and the numbers of those blocks."""
        tall, wide = self.block_height, self.block_width
        rows = np.arange(window.top // tall, -(-(window.top + window.height) // tall))
        columns = np.arange(window.left // wide, -(-(window.left + window.width) // wide))
        top, left = int(rows[0]) * tall, int(columns[0]) * wide
        height, width = min(len(rows) * tall, self.height - top), min(len(columns) * wide, self.width - left)
        indices = (
            np.arange(self.planes)[:, None, None] * self._down + rows[:, None]
        ) * self._across + columns
        return Window(top, left, height, width), indices.ravel()

    @property
    def _across(self) -> int:
        return -(-self.width // self.block_width)

    @property
    def _down(self) -> int:
        return -(-self.height // self.block_height)

    @property
    def block_bytes(self) -> int:
        return self.block_width * self.block_height * self.samples * -(-self.bits // 8)

    def _split_strips(self) -> None:
        """Many programs write an uncompressed image as one strip. Taken row by row, it need not be held."""
        row_bytes = -(-self.width * self.samples // self.planes * self.bits // 8)
        down = self._down
        last_rows = self.height - (down - 1) * self.block_height
        heights = np.where(np.arange(len(self.blocks)) % down == down - 1, last_rows, self.block_height)
        if (self.blocks[:, 1] < heights * float(row_bytes)).any():
            return
        strips, rows = np.divmod(np.arange(self.height), self.block_height)
        places = (self.blocks[:, 0].reshape(self.planes, down)[:, strips] + rows * row_bytes).ravel()
        self.blocks, self.block_height = np.stack([places, np.full_like(places, row_bytes)], axis=1), 1
        self.directory.set(TagCode.ROWS_PER_STRIP, 1)
        self.directory.set_blocks(self.blocks)
