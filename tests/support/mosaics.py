"""GeoTIFFs for tests, written and read back by GDAL."""

from itertools import pairwise

import numpy as np
import rasterio

PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.05, 0.001, 500_000, 0.001, -0.05, 5_000_000)}


def write_tiff(path, pixels, mask=None, overviews=(), finish=None, **options):
    """H × W × bands to `path`, which is returned. `finish` gets the open dataset; `options` are GDAL's."""
    height, width, count = pixels.shape
    profile = {"driver": "GTiff", "width": width, "height": height, "count": count, "dtype": pixels.dtype}
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", **(profile | PLACE | options)) as dataset:
        dataset.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            dataset.write_mask(mask)
        if overviews:
            dataset.build_overviews(list(overviews), rasterio.enums.Resampling.average)
        if finish:
            finish(dataset)
    return path


def read_tiff(path, **options):
    """H × W × bands."""
    with rasterio.open(path, **options) as dataset:
        return dataset.read().transpose(1, 2, 0)


def read_masks(path):
    """H × W × bands bool: what GDAL holds to be valid."""
    with rasterio.open(path) as dataset:
        return dataset.read_masks().transpose(1, 2, 0) > 0


def footprint(width=320, height=240):
    """H × W bool: a tilted square, which leaves a collar of 40%."""
    rows, columns = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    return np.abs(rows) + np.abs(columns) < 1.105


def cut(shape, rows, columns, overlap=0, seed=None):
    """Slices of a scene's tiles, by name. With a `seed` their sizes are uneven."""
    rng = np.random.default_rng(seed)

    def spans(length, count):
        edges = np.linspace(0, length, count + 1)
        if seed is not None:
            edges[1:-1] += rng.uniform(-0.35, 0.35, count - 1) * length / count
        return [slice(max(int(a) - overlap, 0), min(int(b) + overlap, length)) for a, b in pairwise(edges)]

    return {
        f"tile_{row}_{column}.tif": (down, across)
        for row, down in enumerate(spans(shape[0], rows))
        for column, across in enumerate(spans(shape[1], columns))
    }


def moved(columns, rows=0, scale=1):
    """The transform of a file that starts so many pixels from PLACE's."""
    a, b, x, d, e, y = PLACE["transform"][:6]
    x, y = x + a * columns + b * rows, y + d * columns + e * rows
    return rasterio.Affine(a * scale, b * scale, x, d * scale, e * scale, y)


def write_tiles(folder, scene, parts, **options):
    """Each of `cut`'s parts as a GeoTIFF in its place. Returns the folder."""
    for name, (down, across) in parts.items():
        place = moved(across.start, down.start)
        write_tiff(folder / name, scene[down, across], **{"transform": place} | options)
    return folder


def hazier_to_the_right(clear):
    """So that no two tiles would get the same field alone."""
    transmission = np.linspace(0.7, 0.4, clear.shape[1], dtype=np.float32)[:, None]
    return np.rint(clear * transmission + 204 * (1 - transmission)).astype(np.uint8)
