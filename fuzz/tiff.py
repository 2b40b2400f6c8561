"""The TIFF directory parser, and the code that walks and copies strips, tiles, masks and previews."""

import io
import tempfile
from pathlib import Path

import numpy as np
import tifffile

from fuzz.pictures import rewrite
from tests.support.flights import exif
from tests.support.mosaics import footprint, write_tiff
from tests.support.pictures import encode, hazy_picture


def seeds() -> list[bytes]:
    pixels, previewed = hazy_picture(20, 18), io.BytesIO()
    with tifffile.TiffWriter(previewed, byteorder=">", bigtiff=True) as file:
        file.write(pixels * np.uint16(16), photometric="rgb", rowsperstrip=5)
        file.write(pixels[::3, ::3], subfiletype=1)
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    kinds: list[tuple[np.ndarray, dict]] = [
        (pixels, {"compress": "jpeg", "photometric": "ycbcr", "mask": footprint(20, 18), **tiles}),
        (pixels, {"compress": "deflate", "nodata": 0, "overviews": [2], "interleave": "band"}),
        (np.dstack([pixels, np.full((18, 20), 255, "u1")]), {"compress": "lzw", "alpha": "yes"}),
        (pixels / np.float32(255), {"compress": "zstd", "predictor": 3, "nodata": np.nan}),
    ]
    with tempfile.TemporaryDirectory() as folder:
        mapped = [write_tiff(Path(folder, "a.tif"), each, **options).read_bytes() for each, options in kinds]
    return [encode(pixels, "TIFF", exif=exif(1)), previewed.getvalue(), *mapped]


def check(data: bytes) -> None:
    rewrite(data)
