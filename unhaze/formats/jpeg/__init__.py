"""JPEG files: new scans between the source's own metadata segments and whatever followed its end."""

import cv2
import numpy as np

from unhaze.core.report import Reason
from unhaze.errors import CorruptFileError
from unhaze.formats.base import Header
from unhaze.formats.jpeg import codec as jpeg_codec
from unhaze.formats.jpeg import mpf
from unhaze.formats.jpeg import segments as jpeg
from unhaze.formats.jpeg.segments import Frame, Segment
from unhaze.pixels.raster import Raster

_DCT_FRAMES = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
# Ordinary cameras' uses of APP3: Kodak's tags, stereo pairs, and previews.
_ORDINARY_APP3 = (b"Meta", b"META", b"Exif", b"Stim", b"_JPSJPS_", jpeg.START)
_LARGEST_THERMAL_PICTURE = 1920 * 1200
_THERMAL_FRAME_BYTES = 640 * 512 * 2


def probe(data: bytes) -> Header:
    segments = list(jpeg.walk(data, header_only=True))
    frame = jpeg.read_frame(segments)
    reason = _copy_reason(frame, segments)
    if reason:
        list(jpeg.walk(data))  # no decoder will see this file, so a cut must be noticed here
    return Header("jpeg", "image/jpeg", frame.width, frame.height, reason)


def _copy_reason(frame: Frame, segments: list[Segment]) -> Reason | None:
    if _is_radiometric(frame, segments):
        return Reason.THERMAL
    if len(frame.components) == 1:
        return Reason.GREYSCALE
    if len(frame.components) not in (3, 4):
        raise CorruptFileError(f"the JPEG has {len(frame.components)} components, which is no colour coding")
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


class JpegPicture:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._segments = list(jpeg.walk(data))
        pixels = jpeg_codec.decode(data, self._segments)
        self._black = None
        if pixels.shape[2] == 4:
            # CMYK is stored inverted, so that red is the cyan sample times the black one, and so on.
            self._black = np.ascontiguousarray(pixels[..., 3])
            pixels = cv2.multiply(pixels[..., :3], cv2.merge([self._black] * 3), scale=1 / 255)
        self.raster = Raster(pixels)

    def encode(self, note: str) -> bytes:
        pixels = self.raster.pixels
        if self._black is not None:
            # Keep the source's black ink, except where the result is brighter than that allows.
            black = np.maximum(self._black, pixels.max(axis=2))
            pixels = np.dstack([cv2.divide(pixels, cv2.merge([black] * 3), scale=255), black])
        return self._assemble(jpeg_codec.encode(pixels, self._segments, self.raster.applied.gain), note)

    def _assemble(self, encoded: bytes, note: str) -> bytes:
        fresh = list(jpeg.walk(encoded, header_only=True))
        image = memoryview(encoded)[next(part.start for part in fresh if not part.is_metadata) :]
        # Adobe's segment says how the colours are coded, so the encoder's replaces the source's.
        coding = [part.raw for part in fresh if part.marker == jpeg.APP14]
        kept = [
            part
            for part in self._segments
            if part.is_metadata and not (coding and part.is_app(jpeg.APP14, b"Adobe"))
        ]
        rest: list[bytes | memoryview] = [*coding, jpeg.pack(jpeg.COM, note.encode()), image]
        old_end = self._segments[-1].start + len(jpeg.END)
        new_end = len(jpeg.START) + sum(len(part.raw) for part in kept) + sum(map(len, rest))

        head: list[bytes | memoryview] = [jpeg.START]
        for part in kept:
            if not part.is_app(jpeg.APP2, mpf.IDENTIFIER):
                head.append(part.raw)
            elif index := mpf.reindex(part, self._data, old_end, sum(map(len, head)), new_end):
                head.append(index)
            else:
                new_end -= len(part.raw)
        return b"".join([*head, *rest, memoryview(self._data)[old_end:]])


decode = JpegPicture
