"""A codestream's header, and its pixels through GDAL.

GDAL gets the codestream in memory, among boxes made here. So it sees no path, and none of the source's XML,
which may refer to other files.
"""

import math
import struct
from functools import cache
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp
from rasterio.io import MemoryFile

from unhaze.errors import CorruptFileError, TruncatedFileError
from unhaze.formats import boxes, gdal

START = b"\xff\x4f\xff\x51"
GEOTIFF = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
"""Names the box in which a GeoTIFF of one pixel places a JP2."""

_DRIVER = "JP2OpenJPEG"
_SIZE, _CODING, _COMMENT, _TILE, _END = 0xFF51, 0xFF52, 0xFF64, 0xFF90, b"\xff\xd9"
_MOST_SEGMENTS = 70_000
_SIGNED, _ONE_BIT = 0x80, 0
_TEXT = b"\0\1"
_ENCODERS_OWN = (b"Created by OpenJPEG", b"Kakadu-", b"Kdu-Layer-Info")
_PROGRESSIONS = ("LRCP", "RLCP", "RPCL", "PCRL", "CPRL")
_SMALLEST_TILE, _LARGEST_TILE = 256, 4096
# More contrast takes more bits, and a second generation should add little loss to the first.
_GROWTH, _LEAST_PERCENT = 2.5, 10


class Codestream:
    """Raises PictureError. `depths` has a byte for each component: its bits less one, and its sign."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        if not data.startswith(START):
            raise CorruptFileError("the JPEG 2000 is damaged: its codestream has no header")
        if not data.rstrip(b"\0").endswith(_END):
            raise TruncatedFileError("the JPEG 2000 is cut short: its end marker is missing")
        try:
            segments = self._read_header()
            size, coding = (dict(segments)[marker] for marker in (_SIZE, _CODING))
            right, bottom, left, top, *self._tile, self.count = struct.unpack_from(">2x6I8xH", size)
            self._progression, self._mixes_colours, self._levels, self.is_reversible = struct.unpack_from(
                ">xB2xBB3x?", coding
            )
        except (struct.error, KeyError):
            raise CorruptFileError("the JPEG 2000 is damaged: its header is incomplete") from None
        self.width, self.height, self.depths = right - left, bottom - top, size[36::3]
        if min(self.width, self.height, self.count, *self._tile) < 1 or len(size) != 36 + 3 * self.count:
            raise CorruptFileError("the JPEG 2000 is damaged: its header makes no sense")
        self.tiles = math.ceil(self.width / self._tile[0]) * math.ceil(self.height / self._tile[1])
        self.bits = (self.depths[0] & ~_SIGNED) + 1
        self.dtype = np.dtype("i2" if self.depths[0] & _SIGNED else "u2" if self.bits > 8 else "u1")
        self.comments = [body for marker, body in segments if marker == _COMMENT]
        self._has_one_bit_alpha = self.depths == bytes([7, 7, 7, _ONE_BIT])
        self.can_be_written = (
            set(size[37::3] + size[38::3]) == {1}  # no component is subsampled
            and (len(set(self.depths)) == 1 or self._has_one_bit_alpha)
            and (8 < self.bits <= 16 if self.dtype.kind == "i" else 8 <= self.bits <= 16)
        )

    def decode(self) -> np.ndarray:
        """H × W × components."""
        size = struct.pack(">IIH4B", self.height, self.width, self.count, self.depths[0], 7, 0, 0)
        wrapped = b"".join(
            [
                boxes.pack(b"jP  ", b"\r\n\x87\n"),
                boxes.pack(b"ftyp", b"jp2 \0\0\0\0jp2 "),
                boxes.pack(b"jp2h", boxes.pack(b"ihdr", size)),
                boxes.pack(b"uuid", GEOTIFF, _some_place()),
                boxes.pack(b"jp2c", self.data),
            ]
        )
        pixels = np.empty((self.height, self.width, self.count), self.dtype)
        try:
            with gdal.isolated(), MemoryFile(wrapped) as memory, memory.open(_DRIVER) as dataset:
                dataset.read(out=pixels.transpose(2, 0, 1))
        except gdal.GdalError as error:
            raise CorruptFileError(f"the JPEG 2000 is damaged: {error}") from error
        return pixels

    def encode(self, pixels: np.ndarray, lossless: bool, note: str) -> bytes:
        """A codestream like this one, with other pixels, and with `note` after its comments."""
        with gdal.isolated(), MemoryFile(ext=".j2k") as memory:
            with memory.open(**self._creation(lossless)) as dataset:
                if self._has_one_bit_alpha:
                    dataset.colorinterp = [ColorInterp[name] for name in ("red", "green", "blue", "alpha")]
                dataset.write(pixels.transpose(2, 0, 1))
            data = memory.read()
        kept = [body for body in self.comments if not body[2:].startswith(_ENCODERS_OWN)]
        comments = (
            struct.pack(">HH", _COMMENT, 2 + len(body)) + body for body in [*kept, _TEXT + note.encode()]
        )
        after_size = len(START) + int.from_bytes(data[4:6], "big")
        return b"".join([data[:after_size], *comments, data[after_size:]])

    def _read_header(self) -> list[tuple[int, bytes]]:
        segments, position = [], 2
        for _ in range(_MOST_SEGMENTS):
            marker, length = struct.unpack_from(">HH", self.data, position)
            if marker == _TILE:
                break
            segments.append((marker, self.data[position + 4 : position + 2 + length]))
            position += 2 + length
        return segments

    def _creation(self, lossless: bool) -> dict[str, Any]:
        percent = 100 * len(self.data) / (self.width * self.height * self.count * self.bits / 8)
        tile = [min(max(side, _SMALLEST_TILE), _LARGEST_TILE) for side in self._tile]
        return {
            "driver": _DRIVER,
            "codec": "J2K",
            "profile": "AUTO" if any(self.data[6:8]) else "UNRESTRICTED",
            "width": self.width,
            "height": self.height,
            "count": self.count,
            "dtype": self.dtype.name,
            "transform": rasterio.Affine.scale(2, -2),
            "nbits": self.bits,
            "1bit_alpha": self._has_one_bit_alpha,
            "reversible": lossless,
            "quality": 100 if lossless else min(max(_GROWTH * percent, _LEAST_PERCENT), 100),
            "ycc": bool(self._mixes_colours),
            "progression": _PROGRESSIONS[self._progression % len(_PROGRESSIONS)],
            "resolutions": min(self._levels + 1, min(*tile, self.width, self.height).bit_length()),
            "blockxsize": tile[0],
            "blockysize": tile[1],
        }


@cache
def _some_place() -> bytes:
    """A GeoTIFF of one pixel. rasterio warns of a file that has no place on the earth."""
    with gdal.isolated(), MemoryFile() as memory:
        memory.open("GTiff", 1, 1, 1, "EPSG:4326", rasterio.Affine.scale(2, -2), dtype="uint8").close()
        return memory.read()
