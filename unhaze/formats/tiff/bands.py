"""Which of a TIFF's bands are red, green, blue and alpha."""

import re
from dataclasses import dataclass

import numpy as np

from unhaze.core.report import Reason
from unhaze.errors import InvalidOptionError
from unhaze.formats.tiff import gdal_metadata
from unhaze.formats.tiff.codec import Codec
from unhaze.formats.tiff.tags import Code

_PREMULTIPLIED, _STRAIGHT = 1, 2
_COLOURS = ("red", "green", "blue")
_INVISIBLE = re.compile(r"\b(nir|swir\d?|lwir|tir|thermal|red.?edge)\b|infra.?red")
_SAMPLED_BLOCKS = 24
_MOST_CLASSES = 256


@dataclass(frozen=True)
class Bands:
    """Indices from 0."""

    rgb: tuple[int, ...]
    alpha: int | None
    premultiplied: bool


def find_bands(codec: Codec, chosen: tuple[int, ...] | None) -> Bands | Reason:
    """`chosen` counts from 1. Raises InvalidOptionError if the image has no such band."""
    image = codec.image
    if image.samples < 3:
        return Reason.GREYSCALE
    if chosen and max(chosen) > image.samples:
        raise InvalidOptionError(f"band {max(chosen)} was asked for, but the TIFF has {image.samples} bands")
    last, extra = image.samples - 1, image.directory.numbers(Code.EXTRA_SAMPLES)[-1:].tolist()
    tagged = last >= 3 and extra in ([_PREMULTIPLIED], [_STRAIGHT]) and image.samples not in (chosen or ())
    alpha = last if tagged and _holds_opacity(codec, last) else None

    names = [gdal_metadata.band_names(image.directory).get(band, "") for band in range(3)]
    if chosen:
        rgb = tuple(band - 1 for band in chosen)
    elif image.samples - (alpha is not None) > 3 or any(map(_INVISIBLE.search, names)):
        return Reason.MULTISPECTRAL
    else:
        rgb = tuple(map(names.index, _COLOURS)) if set(names) == set(_COLOURS) else (0, 1, 2)
    return Bands(rgb, alpha, alpha is not None and extra == [_PREMULTIPLIED])


def has_few_colours(codec: Codec) -> bool:
    """Whether an image looks like a map of classes."""
    pixels = _some_pixels(codec)
    return len(np.unique(pixels[:: 1 + len(pixels) // 2**14], axis=0)) <= _MOST_CLASSES


def _holds_opacity(codec: Codec, band: int) -> bool:
    """GDAL tags any fourth 8-bit band as alpha, near infrared included. Real alpha is mostly opaque."""
    values = _some_pixels(codec)[:, band]
    values = values[values > 0]
    return not values.size or bool(np.mean(values >= 0.98 * values.max()) > 0.3)


def _some_pixels(codec: Codec) -> np.ndarray:
    """n × samples, from blocks that are unlikely to be empty."""
    image, sizes = codec.image, codec.image.blocks[:, 1]
    fuller = np.flatnonzero(sizes >= np.median(sizes))
    chosen = np.random.default_rng(0).permutation(fuller)[:_SAMPLED_BLOCKS]
    windows = sorted({image.block_window(int(index)) for index in chosen})
    return np.concatenate(
        [codec.read(window)[::4, ::4].copy().reshape(-1, image.samples) for window in windows]
    )
