"""The PNG chunk parser. A file that is rewritten must keep its text."""

from contextlib import suppress

import numpy as np
from PIL import Image

from fuzz.pictures import rewrite
from tests.support.flights import exif
from tests.support.pictures import encode, hazy_picture
from unhaze.errors import PictureError
from unhaze.formats import png


def seeds() -> list[bytes]:
    pixels = hazy_picture(12, 8)
    return [
        encode(pixels, "PNG", exif=exif(1), icc_profile=bytes(160), transparency=(1, 2, 3)),
        encode(np.dstack([pixels, pixels[..., 0]]), "PNG") + b"trailer",
        encode(Image.fromarray(pixels).quantize(40), "PNG", transparency=0),
    ]


def check(data: bytes) -> None:
    with suppress(PictureError):  # with true checksums, a change gets as far as the decoder
        data = data[:8] + b"".join(png.pack(chunk.kind, bytes(chunk.body)) for chunk in png.walk(data))
    if (output := rewrite(data)) and data.startswith(b"\x89PNG"):
        assert _text(data) <= _text(output)


def _text(data: bytes) -> set[bytes]:
    return {bytes(chunk.raw) for chunk in png.walk(data) if chunk.kind.endswith(b"Xt")}
