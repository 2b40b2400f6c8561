"""The JPEG segment parser, and all that reads its segments: EXIF, the MPF index and the first pass's decoder.

Any input must give a result or a PictureError, and a file that is rewritten must keep its metadata.
"""

from contextlib import suppress
from itertools import pairwise

import numpy as np
from PIL import Image

from tests.support.flights import exif
from tests.support.pictures import encode, hazy_picture
from unhaze.core.field import Field
from unhaze.errors import PictureError
from unhaze.flights.block_means import block_means
from unhaze.flights.capture import read_capture
from unhaze.formats import jpeg
from unhaze.formats.jpeg import mpf, segments

_MOST_PIXELS = 256 * 256  # a larger claim is only parsed, as decoding it would take the fuzzer's time
_FIELD = Field(np.full((2, 2, 3), 2, np.float32), np.full((2, 2, 3), -0.8, np.float32))


def seeds() -> list[bytes]:
    image = Image.fromarray(hazy_picture(24, 16))
    plain = encode(image, optimize=True)
    return [
        encode(image, exif=exif(1), subsampling=1, xmp=b"<x:xmpmeta/>", icc_profile=bytes(32)),
        encode(image, progressive=True),
        encode(image, restart_marker_blocks=1, subsampling=0, optimize=True),
        encode(image, keep_rgb=True, subsampling=0, optimize=True),
        encode(image, "MPO", save_all=True, append_images=[image], optimize=True),
        *(encode(image.convert(mode), optimize=True) for mode in ("L", "CMYK")),
        plain[:2] + segments.pack(segments.APP3, bytes(40)) + plain[2:] + b"trailer",
    ]


def check(data: bytes) -> None:
    with suppress(PictureError):
        parts = list(segments.walk(data))
        assert all(data.startswith(part.raw, part.start) for part in parts)
        assert all(part.start + len(part.raw) <= following.start for part, following in pairwise(parts))
        assert parts[-1].raw == segments.END
    try:
        header = jpeg.probe(data)
        read_capture(data, "jpeg")
        if header.copy_reason or header.width * header.height > _MOST_PIXELS:
            return
        block_means(data)
        picture = jpeg.decode(data)
        picture.raster.apply(_FIELD)
        output = picture.encode("note")
    except PictureError:
        return
    written = jpeg.probe(output)
    assert (written.width, written.height) == (header.width, header.height)
    assert _metadata(output) == [*_metadata(data), segments.pack(segments.COM, b"note")]


def _metadata(data: bytes) -> list[bytes]:
    """Less the two segments that describe the coded pixels, and so are written anew."""
    return [
        bytes(part.raw)
        for part in segments.walk(data)
        if part.is_metadata
        and not (part.is_app(segments.APP14, b"Adobe") or part.is_app(segments.APP2, mpf.IDENTIFIER))
    ]
