"""JPEG files: new scans between the source's own metadata segments and whatever followed its end."""

import zlib
from collections.abc import Iterable
from contextlib import suppress

import cv2
import numpy as np

from unhaze.core.field import Field
from unhaze.core.report import Reason
from unhaze.errors import CorruptFileError, TruncatedFileError
from unhaze.formats.jpeg import codec, mpf
from unhaze.formats.jpeg import segments as jpeg
from unhaze.formats.jpeg.previews import Previews
from unhaze.formats.jpeg.segments import Frame, Segment
from unhaze.formats.source import NOTE_START, Header
from unhaze.formats.still import Piece, Still
from unhaze.pixels.raster import Raster
from unhaze.pixels.samples import Samples

_DCT_FRAMES = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
# Ordinary cameras' uses of APP3: Kodak's tags, stereo pairs, and previews.
_ORDINARY_APP3 = (b"Meta", b"META", b"Exif", b"Stim", b"_JPSJPS_", jpeg.START)
_LARGEST_THERMAL_PICTURE = 1920 * 1200
_THERMAL_FRAME_BYTES = 640 * 512 * 2


class Jpeg(Still):
    def probe(self) -> Header:
        segments = list(jpeg.walk(self.data, header_only=True))
        frame = jpeg.read_frame(segments)
        self.exif, self.xmp = (
            next((part.body for part in segments if part.is_app(jpeg.APP1, identifier)), b"")
            for identifier in (b"Exif\0", b"http://ns.adobe.com/xap/1.0/\0")
        )
        reason = _copy_reason(frame, segments)
        if reason:
            list(jpeg.walk(self.data))  # no decoder will see this file, so a cut must be noticed here
        return Header("jpeg", "image/jpeg", frame.width, frame.height, reason)

    def decode(self) -> Raster:
        self._segments = self._walk()
        self._end = self._segments[-1].start + len(jpeg.END)
        mask, least = self._mask(), self.reading.least_side
        eighth = (
            mask is None and least is not None and min(self.header.width, self.header.height) >= 8 * least
        )
        pixels = codec.decode(self.data, self._segments, eighth, self.reading.warnings)
        self._black = None
        if pixels.shape[2] == 4:
            # CMYK is stored inverted, so that red is the cyan sample times the black one, and so on.
            self._black = np.ascontiguousarray(pixels[..., 3])
            pixels = cv2.multiply(pixels[..., :3], cv2.merge([self._black] * 3), scale=1 / 255)
        return Raster(pixels, Samples(lossy=True), mask)

    def encode(self, raster: Raster, field: Field, previews: Previews, note: str) -> Iterable[Piece]:
        pixels = raster.pixels
        if self._black is not None:
            # Keep the source's black ink, except where the result is brighter than that allows.
            black = np.maximum(self._black, pixels.max(axis=2))
            pixels = np.dstack([cv2.divide(pixels, cv2.merge([black] * 3), scale=255), black])
        encoded = codec.encode(pixels, self._segments, field.gain)
        # Adobe's segment says how the colours are coded, so the encoder's replaces the source's.
        coding = [part.raw for part in jpeg.walk(encoded, header_only=True) if part.marker == jpeg.APP14]
        kept = [
            part
            for part in self._segments
            if part.is_metadata and not (coding and part.is_app(jpeg.APP14, b"Adobe"))
        ]
        rest: list[Piece] = [*coding, jpeg.pack(jpeg.COM, note.encode()), jpeg.without_metadata(encoded)]
        new_end = len(jpeg.START) + sum(len(part.raw) for part in kept) + sum(map(len, rest))

        head: list[Piece] = [jpeg.START]
        for part in kept:
            if not part.is_app(jpeg.APP2, mpf.IDENTIFIER):
                head.append(previews.refreshed(part.raw))
            elif index := mpf.reindex(part, self.data, self._end, sum(map(len, head)), new_end):
                head.append(index)
            else:
                new_end -= len(part.raw)
                self.reading.warnings.append("its MPF index was wrong, and is left out")
        trailer = memoryview(self.data)[self._end :]
        if self._records_length():
            return [*head, *rest, trailer[:-4], new_end.to_bytes(4, "little")]
        return [*head, *rest, previews.refreshed(trailer)]

    def _walk(self) -> list[Segment]:
        """Some cameras write no end marker. The decoder will notice if rows are missing too."""
        try:
            return list(jpeg.walk(self.data))
        except TruncatedFileError:
            self.data += jpeg.END
            segments = list(jpeg.walk(self.data))
            if not codec.is_one_scan(segments):  # nothing would show that its last scans are missing
                raise
        self.reading.warnings.append("the source has no end marker, though every row is there")
        return segments

    def _records_length(self) -> bool:
        """GDAL appends a mask, and after it the length of the JPEG, by which it finds the mask again."""
        return len(self.data) > self._end + 4 and self.data.endswith(self._end.to_bytes(4, "little"))

    def _mask(self) -> np.ndarray | None:
        if self._records_length():
            height, width = self.header.height, self.header.width
            with suppress(zlib.error, ValueError):
                packed = zlib.decompressobj().decompress(self.data[self._end : -4], -(-height * width // 8))
                bits = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little")
                return bits[: height * width].reshape(height, width)
        return None


def _copy_reason(frame: Frame, segments: list[Segment]) -> Reason | None:
    if _is_radiometric(frame, segments):
        return Reason.THERMAL
    if len(frame.components) == 1:
        return Reason.GREYSCALE
    if len(frame.components) not in (3, 4):
        raise CorruptFileError(f"the JPEG has {len(frame.components)} components, which is no colour coding")
    if any(segment.is_app(jpeg.COM, NOTE_START) for segment in segments):
        return Reason.ALREADY_DEHAZED
    return Reason.JPEG_CODING if frame.marker not in _DCT_FRAMES or frame.bits != 8 else None


def _is_radiometric(frame: Frame, segments: list[Segment]) -> bool:
    if any(segment.is_app(jpeg.APP1, b"FLIR\0") for segment in segments):
        return True
    # DJI and InfiRay put raw sensor values in APP3, with no identifier, and their calibration after it.
    bodies = [segment.body for segment in segments if segment.marker == jpeg.APP3]
    if not bodies or bytes(bodies[0][:8]).startswith(_ORDINARY_APP3):
        return False
    small = frame.width * frame.height <= _LARGEST_THERMAL_PICTURE
    return small or sum(map(len, bodies)) >= _THERMAL_FRAME_BYTES
