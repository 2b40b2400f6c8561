"""PNG files: new pixel data among the source's own ancillary chunks."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from unhaze.core.report import Reason
from unhaze.errors import CorruptFileError, TruncatedFileError
from unhaze.formats.base import Header
from unhaze.formats.opencv_codec import decode_rgb, swap_red_and_blue
from unhaze.pixels.raster import Raster

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB, _PALETTE, _GREY_ALPHA = 0, 2, 3, 4
# A capital last letter marks a chunk that may depend on the pixel data, as Apple's iDOT does, and that an
# editor must drop unless it knows better. These stay true.
_STILL_TRUE = frozenset(b"gAMA cHRM sRGB iCCP cICP mDCV cLLI sBIT bKGD tRNS tIME pCAL sCAL sPLT sTER".split())
_MAX_CHUNKS = 500_000  # four gigabytes, in libpng's chunks
_MAX_LABELS = 32


class Chunk(NamedTuple):
    """`raw` is the whole chunk: length, kind, body and checksum."""

    kind: bytes
    raw: memoryview

    @property
    def body(self) -> memoryview:
        return self.raw[8:-4]


def pack(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def walk(data: bytes) -> Iterator[Chunk]:
    """The chunks up to and including IEND. Raises PictureError."""
    view, position = memoryview(data), len(_SIGNATURE)
    for _ in range(_MAX_CHUNKS):
        if position + 12 > len(data):
            break
        length, kind = struct.unpack_from(">I4s", data, position)
        if not kind.isalpha():
            raise CorruptFileError("the PNG is damaged: a chunk has no valid name")
        end = position + 12 + length
        if end > len(data):
            break
        yield Chunk(kind, view[position:end])
        if kind == b"IEND":
            return
        position = end
    else:
        raise CorruptFileError(f"the PNG is damaged: it has over {_MAX_CHUNKS:,} chunks")
    raise TruncatedFileError("the PNG is cut short: its end chunk is missing")


def probe(data: bytes) -> Header:
    chunks = walk(data)
    first = next(chunks)
    if first.kind != b"IHDR" or len(first.body) != 13:
        raise CorruptFileError("the PNG is damaged: it does not start with its header")
    width, height, _, colour = struct.unpack_from(">IIBB", first.body)
    kinds = {chunk.kind for chunk in chunks}
    reason = Reason.GREYSCALE if colour in (_GREY, _GREY_ALPHA) else None
    return Header("png", "image/png", width, height, Reason.ANIMATED if b"acTL" in kinds else reason)


def decode(data: bytes) -> "PngPicture | Reason":
    picture = PngPicture(data)
    return Reason.MASK if picture.paletted and _is_label_map(picture.raster.pixels) else picture


def _is_label_map(pixels: np.ndarray) -> bool:
    """A few colours in flat regions. A photograph reduced to as few is speckled."""
    rows = pixels[:: max(1, len(pixels) // 64), :, :3] @ np.array([1, 1 << 8, 1 << 16])
    return 1 < len(np.unique(rows)) <= _MAX_LABELS and (rows[:, 1:] == rows[:, :-1]).sum() > 0.9 * rows.size


class PngPicture:
    """A palette cannot hold a correction that varies over the picture, so it becomes 8-bit RGB or RGBA."""

    def __init__(self, data: bytes) -> None:
        self._chunks = list(walk(data))
        self._trailer = data[len(_SIGNATURE) + sum(len(chunk.raw) for chunk in self._chunks) :]
        colour = self._chunks[0].body[9]
        self.paletted = colour == _PALETTE

        # The decoder sees no metadata, so none can upset it, and no colour key, which it would make alpha.
        needed = {b"IHDR", b"IDAT", b"IEND"} | ({b"PLTE", b"tRNS"} if self.paletted else set())
        essential = [chunk for chunk in self._chunks if chunk.kind in needed]
        for chunk in essential:
            if zlib.crc32(chunk.raw[4:-4]) != int.from_bytes(chunk.raw[-4:], "big"):
                raise CorruptFileError(f"the PNG is damaged: its {chunk.kind.decode()} fails its checksum")
        pixels = decode_rgb(b"".join([_SIGNATURE, *(chunk.raw for chunk in essential)]), "PNG")

        key = self._body(b"tRNS")
        self._key = struct.unpack(">3H", key) if colour == _RGB and len(key) == 6 else None
        self.raster = Raster(pixels, ~self._keyed(pixels)) if self._key else Raster.with_alpha(pixels)

    def encode(self, note: str) -> bytes:
        pixels = self.raster.pixels
        if self._key:
            # A visible pixel that lands on the transparent colour moves one level off it.
            pixels[..., 2] ^= self._keyed(pixels) & self.raster.visible
        header, *fresh = walk(cv2.imencode(".png", swap_red_and_blue(pixels))[1].tobytes())
        data = [chunk.raw for chunk in fresh if chunk.kind == b"IDAT"]
        split = [chunk.kind for chunk in self._chunks].index(b"IDAT")
        before, after = self._carried(self._chunks[:split]), self._carried(self._chunks[split:])
        text = pack(b"tEXt", b"unhaze\0" + note.encode("latin-1", "replace"))
        end = self._chunks[-1].raw
        return b"".join([_SIGNATURE, header.raw, *before, text, *data, *after, end, self._trailer])

    def _body(self, kind: bytes) -> bytes:
        return next((bytes(chunk.body) for chunk in self._chunks if chunk.kind == kind), b"")

    def _keyed(self, pixels: np.ndarray) -> np.ndarray:
        key = np.array(self._key, np.float64)
        return cv2.inRange(pixels, key, key) > 0

    def _carried(self, chunks: list[Chunk]) -> Iterator[bytes | memoryview]:
        for chunk in chunks:
            if self.paletted and chunk.kind == b"bKGD":
                index = int.from_bytes(chunk.body[:1], "big")
                if len(colour := self._body(b"PLTE")[3 * index : 3 * index + 3]) == 3:
                    yield pack(b"bKGD", struct.pack(">3H", *colour))
            elif self.paletted and chunk.kind in (b"tRNS", b"sBIT"):
                continue
            elif chunk.kind in _STILL_TRUE or chunk.kind[3:].islower():
                yield chunk.raw
