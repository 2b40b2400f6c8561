"""The JPEG segment parser, and all that reads its segments: EXIF, the MPF index and previews.

Any input must give a result or a PictureError, and a file that is rewritten must keep its metadata.
"""

from contextlib import suppress
from itertools import pairwise

from PIL import Image

from fuzz.pictures import rewrite
from tests.support.flights import exif
from tests.support.pictures import encode, hazy_picture
from unhaze.errors import PictureError
from unhaze.formats.jpeg import mpf, segments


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
    if (output := rewrite(data)) and data.startswith(segments.START):
        assert _metadata(output)[:-1] == _metadata(data + segments.END)


def _metadata(data: bytes) -> list[bytes | int]:
    """Less the two segments that are written anew, with only the length of any that may hold a preview."""
    return [
        len(part.raw) if segments.START in bytes(part.body) else bytes(part.raw)
        for part in segments.walk(data)
        if part.is_metadata
        and not (part.is_app(segments.APP14, b"Adobe") or part.is_app(segments.APP2, mpf.IDENTIFIER))
    ]
