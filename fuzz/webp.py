"""The WebP chunk parser. A file that is rewritten must keep its XMP and its profile."""

import numpy as np

from fuzz.pictures import rewrite
from tests.support.flights import exif
from tests.support.pictures import encode, hazy_picture
from unhaze.formats import webp


def seeds() -> list[bytes]:
    pixels = hazy_picture(12, 8)
    return [
        encode(pixels, "WEBP"),
        encode(pixels, "WEBP", lossless=True, exif=exif(1), xmp=b"<x:xmpmeta/>", icc_profile=bytes(32)),
        encode(np.dstack([pixels, pixels[..., 0]]), "WEBP") + b"trailer",
    ]


def check(data: bytes) -> None:
    if (output := rewrite(data)) and data.startswith(b"RIFF"):
        assert _metadata(data) == _metadata(output)


def _metadata(data: bytes) -> list[bytes]:
    return sorted(chunk.pack() for chunk in webp.read_chunks(data) if chunk.kind in (b"XMP ", b"ICCP"))
