"""PNG files: new pixel data among the source's own ancillary chunks."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from unhaze.core.field import Field
from unhaze.core.report import Reason
from unhaze.errors import CorruptFileError, TruncatedFileError
from unhaze.formats.jpeg.previews import Previews
from unhaze.formats.opencv_codec import decode_rgb, swap_red_and_blue
from unhaze.formats.profiles import is_linear
from unhaze.formats.source import NOTE_START, Header, UnsuitedError
from unhaze.formats.still import Piece, Still
from unhaze.pixels.levels import Units
from unhaze.pixels.raster import Raster
from unhaze.pixels.samples import Samples

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB, _PALETTE, _GREY_ALPHA = 0, 2, 3, 4
# A capital last letter marks a chunk that may depend on the pixel data, as Apple's iDOT does, and that an
# editor must drop unless it knows better. These stay true.
_STILL_TRUE = frozenset(b"gAMA cHRM sRGB iCCP cICP mDCV cLLI sBIT bKGD tRNS tIME pCAL sCAL sPLT sTER".split())
_MAX_CHUNKS = 500_000  # four gigabytes, in libpng's chunks
_MAX_LABELS = 32
_NOTE_KEY = b"unhaze\0"
_LINEAR_TRANSFER, _LARGEST_PROFILE = b"\x08", 4 * 1024**2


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


def _is_label_map(pixels: np.ndarray) -> bool:
    """A few colours in flat regions. A photograph reduced to as few is speckled."""
    rows = pixels[:: max(1, len(pixels) // 64), :, :3] @ np.array([1, 1 << 8, 1 << 16])
    return 1 < len(np.unique(rows)) <= _MAX_LABELS and (rows[:, 1:] == rows[:, :-1]).sum() > 0.9 * rows.size


class Png(Still):
    """A palette cannot hold a correction that varies over the picture, so it becomes 8-bit RGB or RGBA."""

    def probe(self) -> Header:
        self._chunks = list(walk(self.data))
        first = self._chunks[0]
        if first.kind != b"IHDR" or len(first.body) != 13:
            raise CorruptFileError("the PNG is damaged: it does not start with its header")
        width, height, _, self._colour = struct.unpack_from(">IIBB", first.body)
        self.exif, self.xmp = self._body(b"eXIf"), self._body(b"iTXt", b"XML:com.adobe.xmp\0")
        reasons = {
            Reason.ANIMATED: self._body(b"acTL"),
            Reason.GREYSCALE: self._colour in (_GREY, _GREY_ALPHA),
            Reason.ALREADY_DEHAZED: self._body(b"tEXt", _NOTE_KEY + NOTE_START),
        }
        return Header("png", "image/png", width, height, next(filter(reasons.get, reasons), None))

    def decode(self) -> Raster:
        # The decoder sees no metadata, so none can upset it, and no colour key, which it would make alpha.
        needed = {b"IHDR", b"IDAT", b"IEND"} | ({b"PLTE", b"tRNS"} if self._colour == _PALETTE else set())
        essential = [chunk for chunk in self._chunks if chunk.kind in needed]
        for chunk in essential:
            if zlib.crc32(chunk.raw[4:-4]) != int.from_bytes(chunk.raw[-4:], "big"):
                raise CorruptFileError(f"the PNG is damaged: its {chunk.kind.decode()} fails its checksum")
        pixels = decode_rgb(b"".join([_SIGNATURE, *(chunk.raw for chunk in essential)]), "PNG")
        if self._colour == _PALETTE and _is_label_map(pixels):
            raise UnsuitedError(Reason.MASK)
        key = self._body(b"tRNS")
        self._key = struct.unpack(">3H", key) if self._colour == _RGB and len(key) == 6 else None
        samples = Samples(alpha=3 if pixels.shape[2] == 4 else None, units=Units(linear=self._is_linear()))
        return Raster(pixels, samples, ~self._keyed(pixels) if self._key else None)

    def encode(self, raster: Raster, field: Field, previews: Previews, note: str) -> Iterable[Piece]:
        pixels = raster.pixels
        if self._key:
            # A visible pixel that lands on the transparent colour moves one level off it.
            pixels[..., 2] ^= self._keyed(pixels) & raster.mask
        header, *fresh = walk(cv2.imencode(".png", swap_red_and_blue(pixels))[1].tobytes())
        data = [chunk.raw for chunk in fresh if chunk.kind == b"IDAT"]
        split = [chunk.kind for chunk in self._chunks].index(b"IDAT")
        before, after = (
            self._carried(some, previews) for some in (self._chunks[:split], self._chunks[split:])
        )
        text = pack(b"tEXt", _NOTE_KEY + note.encode("latin-1", "replace"))
        trailer = self.data[len(_SIGNATURE) + sum(len(chunk.raw) for chunk in self._chunks) :]
        return [_SIGNATURE, header.raw, *before, text, *data, *after, self._chunks[-1].raw, trailer]

    def _body(self, kind: bytes, start: bytes = b"") -> bytes:
        bodies = (chunk.body for chunk in self._chunks if chunk.kind == kind)
        return next((bytes(body) for body in bodies if body[: len(start)] == start), b"")

    def _is_linear(self) -> bool:
        """By the chunk that takes precedence, of those that can give the transfer function."""
        if coding := self._body(b"cICP"):
            return coding[1:2] == _LINEAR_TRANSFER
        with suppress(zlib.error):
            if packed := self._body(b"iCCP").partition(b"\0")[2][1:]:
                return is_linear(zlib.decompressobj().decompress(packed, _LARGEST_PROFILE))
        return not self._body(b"sRGB") and self._body(b"gAMA") == (100_000).to_bytes(4, "big")

    def _keyed(self, pixels: np.ndarray) -> np.ndarray:
        key = np.array(self._key, np.float64)
        return cv2.inRange(pixels, key, key) > 0

    def _carried(self, chunks: list[Chunk], previews: Previews) -> Iterator[Piece]:
        paletted = self._colour == _PALETTE
        for chunk in chunks:
            if paletted and chunk.kind == b"bKGD":
                index = int.from_bytes(chunk.body[:1], "big")
                if len(colour := self._body(b"PLTE")[3 * index : 3 * index + 3]) == 3:
                    yield pack(b"bKGD", struct.pack(">3H", *colour))
            elif paletted and chunk.kind in (b"tRNS", b"sBIT"):
                continue
            elif chunk.kind == b"eXIf":
                yield pack(chunk.kind, bytes(previews.refreshed(chunk.body)))
            elif chunk.kind in _STILL_TRUE or chunk.kind[3:].islower():
                yield chunk.raw
