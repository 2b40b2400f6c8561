"""A TIFF's directories of tags, read without interpreting them."""

import io
import struct
import threading
from dataclasses import dataclass, field
from enum import IntEnum
from typing import BinaryIO

import numpy as np

from unhaze.errors import CorruptFileError, TruncatedFileError

ASCII, SHORT, LONG, DOUBLE, LONG8 = 2, 3, 4, 12, 16
_INTEGERS = {1: "u1", SHORT: "u2", LONG: "u4", 13: "u4", LONG8: "u8", 18: "u8"}
_SIZES = {
    1: 1,
    2: 1,
    3: 2,
    4: 4,
    5: 8,
    6: 1,
    7: 1,
    8: 2,
    9: 4,
    10: 8,
    11: 4,
    12: 8,
    13: 4,
    16: 8,
    17: 8,
    18: 8,
}
_MAX_DIRECTORIES = 256
_MAX_TAG_BYTES = 512 * 1024**2


class Code(IntEnum):
    SUBFILE_TYPE = 254
    WIDTH = 256
    HEIGHT = 257
    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    FILL_ORDER = 266
    STRIP_OFFSETS = 273
    SAMPLES = 277
    ROWS_PER_STRIP = 278
    STRIP_SIZES = 279
    PLANAR = 284
    PREDICTOR = 317
    TILE_WIDTH = 322
    TILE_HEIGHT = 323
    TILE_OFFSETS = 324
    TILE_SIZES = 325
    SUB_DIRECTORIES = 330
    EXTRA_SAMPLES = 338
    SAMPLE_FORMAT = 339
    JPEG_TABLES = 347
    PREVIEW_OFFSET = 513
    PREVIEW_SIZE = 514
    SUBSAMPLING = 530
    BLACK_AND_WHITE = 532
    PIXEL_SCALE = 33550
    TIE_POINTS = 33922
    EXIF = 34665
    GEO_KEYS = 34735
    GPS = 34853
    MAKER_NOTE = 37500
    PHOTOSHOP_LAYERS = 37724
    INTEROPERABILITY = 40965
    GDAL_METADATA = 42112
    NODATA = 42113
    LERC = 50674
    DNG_VERSION = 50706


_POINTERS = (Code.EXIF, Code.GPS, Code.INTEROPERABILITY)
_BLOCK_LISTS = (
    (Code.TILE_OFFSETS, Code.TILE_SIZES),
    (Code.STRIP_OFFSETS, Code.STRIP_SIZES),
    (Code.PREVIEW_OFFSET, Code.PREVIEW_SIZE),
)


@dataclass(frozen=True)
class Tag:
    """`data` is in the file's byte order. `position` is where the source kept it, if not in the entry."""

    type: int
    data: bytes
    position: int | None = None

    @property
    def count(self) -> int:
        return len(self.data) // _SIZES[self.type]


@dataclass(eq=False)
class Directory:
    """`order` is < or >. `children` are the directories that tags point to, such as EXIF's."""

    order: str
    tags: dict[int, Tag] = field(default_factory=dict)
    children: dict[int, "Directory"] = field(default_factory=dict)

    def numbers(self, code: int) -> np.ndarray:
        """A tag's integers; none if it is absent, or of another type."""
        tag = self.tags.get(code)
        if tag is None or tag.type not in _INTEGERS:
            return np.zeros(0, np.int64)
        return np.frombuffer(tag.data, self.order + _INTEGERS[tag.type]).astype(np.int64)

    def number(self, code: int, default: int = 0) -> int:
        return int(values[0]) if len(values := self.numbers(code)) else default

    def text(self, code: int) -> bytes:
        return self.tags[code].data.rstrip(b"\0") if code in self.tags else b""

    def set(self, code: int, values: "int | list[int] | np.ndarray", type: int = LONG) -> None:
        self.tags[code] = Tag(type, np.asarray(values).astype(self.order + _INTEGERS[type]).tobytes())

    def copy(self) -> "Directory":
        return Directory(self.order, dict(self.tags), self.children)

    @property
    def block_codes(self) -> tuple[Code, Code]:
        """The tags that list the places and sizes of this image's strips or tiles."""
        return next((pair for pair in _BLOCK_LISTS if pair[0] in self.tags), _BLOCK_LISTS[1])

    def blocks(self) -> np.ndarray:
        """n × 2: the place and size of each strip or tile. One of size 0 is sparse, and reads as empty."""
        places, sizes = map(self.numbers, self.block_codes)
        if len(places) != len(sizes):
            raise CorruptFileError("the TIFF is damaged: its lists of strips or tiles disagree")
        return np.stack([places, sizes], axis=1)

    def set_blocks(self, blocks: np.ndarray, type: int = LONG8) -> None:
        for code, column in zip(self.block_codes, blocks.T, strict=True):
            self.set(code, column, type)


class TiffFile:
    """A file's `directories`, in their order. Threads may share it. Raises PictureError."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._lock = file, threading.Lock()
        self.size = file.seek(0, io.SEEK_END)
        head = self.read(0, 8)
        self.order, self.big = "<" if head.startswith(b"II") else ">", b"+" in head[2:4]
        self._word = struct.Struct(self.order + ("Q" if self.big else "I"))
        self._tag_bytes = 0
        self.directories: list[Directory] = []
        (position,) = self._word.unpack(self.read(self._word.size, self._word.size))
        seen: set[int] = set()
        while position and position not in seen and len(seen) < _MAX_DIRECTORIES:
            seen.add(position)
            directory, position = self._directory(position)
            self.directories.append(directory)
        if not self.directories:
            raise CorruptFileError("the TIFF is damaged: it holds no image")

    def read(self, position: int, size: int) -> bytes:
        self._require(position + size)
        with self._lock:
            self._file.seek(position)
            return self._file.read(size)

    def check_blocks(self) -> None:
        """Raises TruncatedFileError unless every strip and tile lies within the file."""
        for blocks in (directory.blocks() for directory in self.directories):
            if (blocks < 0).any():
                raise CorruptFileError("the TIFF is damaged: a strip or tile has an impossible place")
            self._require(int(blocks.sum(axis=1, dtype=np.float64).max(initial=0)))

    def _require(self, end: int) -> None:
        if end > self.size:
            raise TruncatedFileError(f"the TIFF is cut short: it has {self.size:,} bytes and needs {end:,}")

    def _directory(self, position: int, depth: int = 0) -> tuple[Directory, int]:
        word = self._word
        counter = word if self.big else struct.Struct(self.order + "H")
        entry = struct.Struct(f"{self.order}HH{word.format[1]}{word.size}s")
        (count,) = counter.unpack(self.read(position, counter.size))
        if count > 0xFFFF:
            raise CorruptFileError("the TIFF is damaged: a directory has an impossible length")
        table = self.read(position + counter.size, count * entry.size + word.size)
        directory = Directory(self.order)
        for code, kind, length, value in entry.iter_unpack(table[: -word.size]):
            if kind not in _SIZES:  # readers are to skip a type that they do not know
                continue
            size, (place,) = length * _SIZES[kind], word.unpack(value)
            if size <= word.size:
                directory.tags[code] = Tag(kind, value[:size])
            elif not depth or place + size <= self.size:  # cameras do write EXIF tags that point nowhere
                self._require(place + size)
                self._tag_bytes += size
                if self._tag_bytes > _MAX_TAG_BYTES:
                    raise CorruptFileError(
                        f"the TIFF is damaged: it has over {_MAX_TAG_BYTES:,} bytes of tags"
                    )
                directory.tags[code] = Tag(kind, self.read(place, size), place)
        for code in _POINTERS:
            place = directory.number(code)
            if directory.tags.pop(code, None) and place > 0 and depth < 2:
                directory.children[code], _ = self._directory(place, depth + 1)
        return directory, word.unpack(table[-word.size :])[0]
