"""WebP files: a new bitstream, lossless if the source's was, among the source's other chunks."""

import io
import struct
from collections.abc import Iterable
from typing import NamedTuple

from PIL import Image

from unhaze.core.field import Field
from unhaze.core.report import Reason
from unhaze.errors import CorruptFileError, TruncatedFileError
from unhaze.formats.jpeg.previews import Previews
from unhaze.formats.opencv_codec import decode_rgb
from unhaze.formats.source import NOTE_START, Header
from unhaze.formats.still import Piece, Still
from unhaze.pixels.raster import Raster
from unhaze.pixels.samples import Samples

LOSSY_QUALITY = 95  # a WebP does not record the quality that it was written at

_MAX_CHUNKS = 100_000  # an animation has one for each frame
_PIXEL_CHUNKS = (b"ALPH", b"VP8 ", b"VP8L")
_ANIMATION, _ALPHA = 0x02, 0x10
_METADATA_FLAGS = {b"ICCP": 0x20, b"EXIF": 0x08, b"XMP ": 0x04}


class Chunk(NamedTuple):
    kind: bytes
    body: bytes | memoryview

    def pack(self) -> bytes:
        return b"".join([self.kind, struct.pack("<I", len(self.body)), self.body, bytes(len(self.body) % 2)])


def read_chunks(data: bytes) -> list[Chunk]:
    """Raises PictureError."""
    end = _riff_end(data)
    if end > len(data):
        raise TruncatedFileError(f"the WebP is cut short: it has {len(data):,} of its {end:,} bytes")
    chunks: list[Chunk] = []
    position = 12
    while position + 8 <= end:
        kind, length = struct.unpack_from("<4sI", data, position)
        position += 8
        if position + length > end or len(chunks) >= _MAX_CHUNKS:
            raise CorruptFileError("the WebP is damaged: its chunks do not fit the file")
        chunks.append(Chunk(kind, memoryview(data)[position : position + length]))
        position += length + length % 2
    return chunks


def _riff_end(data: bytes) -> int:
    return 8 + int.from_bytes(data[4:8], "little")


class Webp(Still):
    def probe(self) -> Header:
        self._chunks = read_chunks(self.data)
        bodies = {chunk.kind: chunk.body for chunk in self._chunks}
        self.exif, self.xmp, self._lossless = (
            bodies.get(b"EXIF", b""),
            bodies.get(b"XMP ", b""),
            b"VP8L" in bodies,
        )
        reason = Reason.ALREADY_DEHAZED if NOTE_START in bytes(bodies.get(b"LIST", b"")) else None
        kind, body = self._chunks[0] if self._chunks else (b"", b"")
        if kind == b"VP8X" and len(body) >= 10:
            width, height = (1 + int.from_bytes(body[at : at + 3], "little") for at in (4, 7))
            reason = Reason.ANIMATED if body[0] & _ANIMATION else reason
        elif kind == b"VP8L" and len(body) >= 5:
            bits = int.from_bytes(body[1:5], "little")
            width, height = 1 + (bits & 0x3FFF), 1 + (bits >> 14 & 0x3FFF)
        elif kind == b"VP8 " and len(body) >= 10:
            width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", body, 6))
        else:
            raise CorruptFileError("the WebP is damaged: it does not start with its header")
        return Header("webp", "image/webp", width, height, reason)

    def decode(self) -> Raster:
        # OpenCV will not look at fewer than 32 bytes, and a flat picture can take fewer.
        pixels = decode_rgb(self.data.ljust(32, b"\0"), "WebP")
        return Raster(pixels, Samples(alpha=3 if pixels.shape[2] == 4 else None, lossy=not self._lossless))

    def encode(self, raster: Raster, field: Field, previews: Previews, note: str) -> Iterable[Piece]:
        height, width, channels = raster.pixels.shape
        kinds, lossless = [chunk.kind for chunk in self._chunks], self._lossless
        file = io.BytesIO()
        # For a lossless file, quality is effort. `exact` keeps the colours of transparent pixels.
        Image.fromarray(raster.pixels).save(
            file, "WEBP", lossless=lossless, quality=25 if lossless else LOSSY_QUALITY, method=2, exact=True
        )
        fresh = [chunk for chunk in read_chunks(file.getvalue()) if chunk.kind in _PIXEL_CHUNKS]

        flags = sum(flag for kind, flag in _METADATA_FLAGS.items() if kind in kinds)
        flags |= _ALPHA if channels == 4 else 0
        canvas = (
            struct.pack("<I", flags) + (width - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")
        )
        profile = [chunk for chunk in self._chunks if chunk.kind == b"ICCP"]
        others = [
            Chunk(kind, previews.refreshed(body) if kind == b"EXIF" else body)
            for kind, body in self._chunks
            if kind not in (b"VP8X", b"ICCP", *_PIXEL_CHUNKS)
        ]
        # WebP has no comment of its own, but allows other chunks, and this is RIFF's.
        comment = Chunk(b"LIST", b"INFO" + Chunk(b"ICMT", note.encode() + b"\0").pack())
        chunks = [Chunk(b"VP8X", canvas), *profile, *fresh, *others, comment]
        riff = Chunk(b"RIFF", b"".join([b"WEBP", *(chunk.pack() for chunk in chunks)]))
        return [riff.pack(), self.data[_riff_end(self.data) :]]
