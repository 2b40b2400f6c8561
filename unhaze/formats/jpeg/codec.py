"""A JPEG's pixels, to and from libjpeg-turbo, in the coding that the source used."""

import io
import re
import warnings
from functools import cache

import cv2
import numpy as np
import simplejpeg

from unhaze.errors import CorruptFileError, TruncatedFileError
from unhaze.formats.jpeg import segments as jpeg
from unhaze.formats.jpeg.segments import Segment
from unhaze.pixels import chroma, ycbcr

# A second generation at a low quality would add its own blocks to those that the gain has amplified.
MIN_QUALITY = 90

_SUBSAMPLING = {(1, 1): "444", (2, 1): "422", (2, 2): "420", (1, 2): "440", (4, 1): "411"}
_SEQUENTIAL = (0xC0, 0xC1, 0xC9)
_MAX_SCANS = 500  # encoders write about ten, and each costs a pass over the whole picture
_MOST_STRAY_BYTES = 64
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd9")


def colour_coding(segments: list[Segment]) -> str:
    """YCbCr, RGB or CMYK (which includes YCCK), by the rules that libjpeg follows."""
    components = jpeg.read_frame(segments).components
    if len(components) == 4:
        return "CMYK"
    if any(segment.is_app(jpeg.APP0, b"JFIF\0") for segment in segments):
        return "YCbCr"
    for segment in segments:
        if segment.is_app(jpeg.APP14, b"Adobe") and len(segment.body) >= 12:
            return "RGB" if segment.body[11] == 0 else "YCbCr"
    return "RGB" if bytes(part.identifier for part in components) == b"RGB" else "YCbCr"


def subsampling(segments: list[Segment]) -> str:
    """The source's, or where the encoder has no such layout, the coarsest that loses none of its chroma."""
    first, *others = jpeg.read_frame(segments).components
    across = first.across / max(part.across for part in others)
    down = first.down / max(part.down for part in others)
    fitting = [ratio for ratio in _SUBSAMPLING if ratio[0] <= across and ratio[1] <= down]
    return _SUBSAMPLING[max(fitting, key=lambda ratio: ratio[0] * ratio[1], default=(1, 1))]


def quality(segments: list[Segment]) -> int:
    """The lowest quality at which no coefficient is quantised more coarsely than in the source."""
    source = jpeg.quantisation_steps(segments)[:3]
    return next((level for level in range(MIN_QUALITY, 100) if (_steps_at(level) <= source).all()), 100)


@cache
def _steps_at(level: int) -> np.ndarray:
    sample = simplejpeg.encode_jpeg(np.zeros((1, 1, 3), np.uint8), level)
    return jpeg.quantisation_steps(list(jpeg.walk(sample, header_only=True)))


def is_one_scan(segments: list[Segment]) -> bool:
    """Whether a single scan holds the whole picture."""
    frame, scans = jpeg.read_frame(segments), [part.body for part in segments if part.marker == jpeg.SOS]
    return (
        frame.marker in _SEQUENTIAL[:2] and len(scans) == 1 and scans[0][:1] == bytes([len(frame.components)])
    )


def decode(
    data: bytes, segments: list[Segment], eighth: bool = False, oddities: list[str] | None = None
) -> np.ndarray:
    """H × W × 3 uint8 RGB, or × 4 for CMYK as stored. Raises PictureError, never pads with grey.

    With `eighth` the result may be an eighth of the size. What is odd but harmless is added to `oddities`.
    """
    if sum(segment.marker == jpeg.SOS for segment in segments) > _MAX_SCANS:
        raise CorruptFileError(f"the JPEG is damaged: it has over {_MAX_SCANS} scans")
    space = "CMYK" if colour_coding(segments) == "CMYK" else "RGB"

    scale = {"min_height": 1, "min_width": 1} if eighth else {}

    def read(stream: bytes, strict: bool = True) -> np.ndarray:
        # Repeated chroma averages back to the same samples in the encoder; interpolated chroma would blur.
        return simplejpeg.decode_jpeg(stream, space, fastdct=False, fastupsample=True, strict=strict, **scale)

    try:
        return read(data)
    except ValueError:
        # Strictness stops at harmless oddities too. Removing them still lets real damage be heard.
        stream = _without_oddities(segments)
    try:
        return read(stream)
    except ValueError as error:
        message = str(error)
    try:
        if _is_padding(message, stream):
            if oddities is not None:
                oddities.append("the source has stray bytes after its last row")
            return read(stream, strict=False)
        if "subsampling" in message and not _has_common_layout(segments):
            return _decode_rare_layout(stream)
    except (ValueError, OSError, SyntaxError) as error:  # the last is Pillow's word for a bad header
        message = str(error)
    if "premature end" in message.lower():
        raise TruncatedFileError("the JPEG is cut short or damaged: its data ends before its last row")
    raise CorruptFileError(f"the JPEG is damaged: {message}")


def _without_oddities(segments: list[Segment]) -> bytes:
    sequential = jpeg.read_frame(segments).marker in _SEQUENTIAL
    parts: list[bytes | memoryview] = [jpeg.START]
    for segment in segments:
        if segment.marker == jpeg.SOS and sequential:
            # Some phones leave the progressive parameters, which mean nothing here, at zero.
            end = 2 + int.from_bytes(segment.raw[2:4], "big")
            parts += [segment.raw[: end - 3], b"\x00\x3f\x00", segment.raw[end:]]
        elif segment.is_app(jpeg.APP0, b"JFIF\0"):
            parts.append(jpeg.pack(jpeg.APP0, b"JFIF\0\x01\x01\0\0\x01\0\x01\0\0"))
        elif not segment.is_metadata or segment.marker == jpeg.APP14:
            parts.append(segment.raw)
    return b"".join(parts)


def _is_padding(message: str, stream: bytes) -> bool:
    """Bytes after the last row are an encoder's filler if few or all alike; if not, the decoder slipped."""
    found = _LEFT_OVER.search(message)
    left_over = stream[-2 - int(found[1]) : -2].rstrip(b"\xff") if found else None
    return left_over is not None and (len(left_over) <= _MOST_STRAY_BYTES or len(set(left_over)) <= 2)


def _has_common_layout(segments: list[Segment]) -> bool:
    first, *others = ((part.across, part.down) for part in jpeg.read_frame(segments).components)
    return first in _SUBSAMPLING and others[:2] == [(1, 1), (1, 1)]


def _decode_rare_layout(stream: bytes) -> np.ndarray:
    """TurboJPEG refuses sampling factors that it has no name for, which libjpeg itself can read."""
    from PIL import JpegImagePlugin
    from rasterio.errors import NotGeoreferencedWarning
    from rasterio.io import MemoryFile

    from unhaze.formats import gdal

    # Pillow gives the samples as stored, but ignores libjpeg's warnings, and so pads missing rows with grey.
    with warnings.catch_warnings(), gdal.isolated(), MemoryFile(stream) as memory:
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with memory.open("JPEG") as dataset:
            dataset.read(1)
    with JpegImagePlugin.JpegImageFile(io.BytesIO(stream)) as image:
        pixels = np.array(image)
        return 255 - pixels if image.mode == "CMYK" else pixels


def encode(pixels: np.ndarray, segments: list[Segment], gain: np.ndarray) -> bytes:
    """A baseline JPEG of what `decode` gave, coded like the source's `segments` and no more coarsely.

    `gain` is that of the field which has been applied since. `pixels` may be overwritten.
    """
    coding, level = colour_coding(segments), quality(segments)
    if coding == "RGB":
        from PIL import Image

        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=level, subsampling=0, keep_rgb=True)
        return file.getvalue()
    layout, (height, width, _) = subsampling(segments), pixels.shape
    noise = chroma.tolerance(gain, jpeg.quantisation_steps(segments)[1, 0]) if coding == "YCbCr" else None
    if noise is not None and ycbcr.can_split(height, width, layout):
        luma, blue, red = ycbcr.planes(pixels, layout)
        chroma.calm(blue, noise)
        chroma.calm(red, noise)
        return simplejpeg.encode_jpeg_yuv_planes(luma, blue, red, level, fastdct=False)
    if noise is not None:
        luma, red, blue = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb, pixels))
        chroma.calm(blue, noise)
        chroma.calm(red, noise)
        pixels = cv2.cvtColor(cv2.merge([luma, red, blue], pixels), cv2.COLOR_YCrCb2RGB, pixels)
    return simplejpeg.encode_jpeg(pixels, level, "CMYK" if coding == "CMYK" else "RGB", layout, fastdct=False)
