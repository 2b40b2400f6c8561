"""The directories of tags in a TIFF file or an EXIF block, read without interpreting them."""

import io
import math
import struct
import threading
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import BinaryIO

import numpy as np

from unhaze.errors import CorruptFileError, PictureError, TruncatedFileError

ASCII, SHORT, LONG, DOUBLE, LONG8 = 2, 3, 4, 12, 16
_INTEGERS = {1: "u1", SHORT: "u2", LONG: "u4", 13: "u4", LONG8: "u8", 18: "u8"}
_REALS = _INTEGERS | {5: "u4", 10: "i4", 11: "f4", DOUBLE: "f8"}
_RATIONALS = (5, 10)
_TYPES_BY_SIZE = {1: (1, 2, 6, 7), 2: (3, 8), 4: (4, 9, 11, 13), 8: (5, 10, 12, 16, 17, 18)}
_SIZES = {kind: size for size, kinds in _TYPES_BY_SIZE.items() for kind in kinds}
_MAX_DIRECTORIES = 256
_MAX_TAG_BYTES = 512 * 1024**2
# Some writers store equal tiles once. A file that lists its bytes more often than this would come back huge.
_MOST_REPEATS, _FREE_REPEATED_BYTES = 3, 1024**2


class TagCode(IntEnum):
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
    XMP = 700
    PIXEL_SCALE = 33550
    TIE_POINTS = 33922
    TRANSFORM = 34264
    PHOTOSHOP = 34377
    EXIF = 34665
    ICC_PROFILE = 34675
    GEO_KEYS = 34735
    GPS = 34853
    MAKER_NOTE = 37500
    PHOTOSHOP_LAYERS = 37724
    INTEROPERABILITY = 40965
    GDAL_METADATA = 42112
    NODATA = 42113
    LERC = 50674
    DNG_VERSION = 50706


_POINTERS = (TagCode.EXIF, TagCode.GPS, TagCode.INTEROPERABILITY)
_BLOCK_LISTS = (
    (TagCode.TILE_OFFSETS, TagCode.TILE_SIZES),
    (TagCode.STRIP_OFFSETS, TagCode.STRIP_SIZES),
    (TagCode.PREVIEW_OFFSET, TagCode.PREVIEW_SIZE),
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

    def reals(self, code: int) -> np.ndarray:
        """A tag's numbers of any type. A fraction over zero is infinite or NaN."""
        tag = self.tags.get(code)
        if tag is None or tag.type not in _REALS:
            return np.zeros(0)
        with np.errstate(all="ignore"):
            values = np.frombuffer(tag.data, self.order + _REALS[tag.type]).astype(np.float64)
            return values[::2] / values[1::2] if tag.type in _RATIONALS else values

    def number(self, code: int, default: int = 0) -> int:
        return int(values[0]) if len(values := self.numbers(code)) else default

    def text(self, code: int) -> bytes:
        return self.tags[code].data.rstrip(b"\0") if code in self.tags else b""

    def set(self, code: int, values: "int | list[int] | np.ndarray", type: int = LONG) -> None:
        self.tags[code] = Tag(type, np.asarray(values).astype(self.order + _INTEGERS[type]).tobytes())

    def copy(self) -> "Directory":
        return Directory(self.order, dict(self.tags), self.children)

    @property
    def block_codes(self) -> tuple[TagCode, TagCode]:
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
    """A file's `directories`, in their order. Threads may share it. Raises PictureError.

    `has_more` says that there are too many to read them all. With `only_exif`, only the first is read, and
    whatever is damaged in it is passed over.
    """

    def __init__(self, file: BinaryIO, only_exif: bool = False) -> None:
        self._file, self._lock, self._only_exif = file, threading.Lock(), only_exif
        self.size = file.seek(0, io.SEEK_END)
        head = self.read(0, 8)
        self.order, self.big = "<" if head.startswith(b"II") else ">", b"+" in head[2:4]
        self._word = struct.Struct(self.order + ("Q" if self.big else "I"))
        self._listed_bytes = 0
        self.directories: list[Directory] = []
        (position,) = self._word.unpack(self.read(self._word.size, self._word.size))
        seen: set[int] = set()
        while position and position not in seen and len(seen) < (1 if only_exif else _MAX_DIRECTORIES):
            seen.add(position)
            directory, position = self._directory(position)
            self.directories.append(directory)
        self.has_more = bool(position) and position not in seen
        if not self.directories:
            raise CorruptFileError("the TIFF is damaged: it holds no image")

    def read(self, position: int, size: int) -> bytes:
        self._require(position + size)
        with self._lock:
            self._file.seek(position)
            return self._file.read(size)

    def check_blocks(self) -> None:
        """Raises PictureError unless the strips and tiles lie within the file, and mostly apart."""
        for blocks in (directory.blocks() for directory in self.directories):
            if (blocks < 0).any():
                raise CorruptFileError("the TIFF is damaged: a strip or tile has an impossible place")
            self._require(int(blocks.sum(axis=1, dtype=np.float64).max(initial=0)))
            self._count(int(blocks[:, 1].sum(dtype=np.float64)))

    def _count(self, size: int, limit: float = math.inf) -> None:
        self._listed_bytes += size
        if self._listed_bytes > _MOST_REPEATS * self.size + _FREE_REPEATED_BYTES:
            raise CorruptFileError("the TIFF is damaged: it lists the same bytes over and over")
        if self._listed_bytes > limit:
            raise CorruptFileError(f"the TIFF is damaged: it has over {limit:,} bytes of tags")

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
        self._count(len(table), _MAX_TAG_BYTES)
        directory = Directory(self.order)
        for code, kind, length, value in entry.iter_unpack(table[: -word.size]):
            if kind not in _SIZES:  # readers are to skip a type that they do not know
                continue
            size, (place,) = length * _SIZES[kind], word.unpack(value)
            if size <= word.size:
                directory.tags[code] = Tag(kind, value[:size])
            # Cameras do write EXIF tags that point nowhere.
            elif not (depth or self._only_exif) or place + size <= self.size:
                self._require(place + size)
                self._count(size, _MAX_TAG_BYTES)
                directory.tags[code] = Tag(kind, self.read(place, size), place)
        for code in _POINTERS:
            place = directory.number(code)
            if directory.tags.pop(code, None) and place > 0 and depth < 2:
                with suppress(PictureError) if self._only_exif else nullcontext():
                    directory.children[code], _ = self._directory(place, depth + 1)
        return directory, word.unpack(table[-word.size :])[0]
