"""Real photographs with haze added, as their cameras would have saved them."""

import io
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from benchmarks.frames import CAMERA_SIZES
from unhaze.core.field import Field
from unhaze.core.limits import Limits
from unhaze.core.options import Options
from unhaze.formats.jpeg import codec, segments
from unhaze.formats.jpeg_file import Jpeg
from unhaze.formats.source import Reading

AIRLIGHT = np.float32([190, 196, 204]) / 255


def hazy_frames(folder: Path, megapixels: float) -> list[bytes]:
    """Each clear JPEG in a folder, at that size and under uneven haze, with its metadata and previews.

    Enlarging would flatter the codec, so a larger size is the photograph mirrored outward.
    """
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))
    return [_under_haze(_sized(path.read_bytes(), megapixels), seed) for seed, path in enumerate(paths)]


def _sized(data: bytes, megapixels: float) -> bytes:
    (width, height), pixels = CAMERA_SIZES[megapixels], simplejpeg.decode_jpeg(data)
    if pixels.shape[:2] == (height, width):
        return data
    if height < len(pixels):
        pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    below, right = max(height - pixels.shape[0], 0), max(width - pixels.shape[1], 0)
    pixels = cv2.copyMakeBorder(pixels[:height, :width], 0, below, 0, right, cv2.BORDER_REFLECT)
    parts = list(segments.walk(data, header_only=True))
    encoded = simplejpeg.encode_jpeg(pixels, codec.quality(parts), "RGB", codec.subsampling(parts), False)
    tags = [part.raw for part in parts if part.marker == segments.APP1]
    return b"".join([segments.START, *tags, segments.without_metadata(encoded)])


def _under_haze(data: bytes, seed: int) -> bytes:
    transmission = np.random.default_rng(seed).uniform(0.5, 0.65, (3, 4, 1)).astype(np.float32).repeat(3, 2)
    haze, output = Field(transmission, AIRLIGHT * (1 - transmission)), io.BytesIO()
    Jpeg(io.BytesIO(data), Reading("clear", Options(), Limits())).write(output, lambda _: haze, "hazed")
    return output.getvalue()
