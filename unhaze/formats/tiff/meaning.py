"""What a TIFF's samples mean: which bands are the colours and alpha, their units, and what is empty."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from unhaze.core.report import Reason
from unhaze.errors import InvalidOptionError
from unhaze.formats.profiles import is_linear
from unhaze.formats.source import Reading, UnsuitedError
from unhaze.formats.tags import Directory, TagCode
from unhaze.formats.tiff import gdal_metadata
from unhaze.formats.tiff.bands import Bands
from unhaze.formats.tiff.codec import Codec
from unhaze.pixels.levels import Units
from unhaze.pixels.samples import Samples

_PREMULTIPLIED, _STRAIGHT = 1, 2
_INVISIBLE = re.compile(r"\b(nir|swir\d?|lwir|tir|thermal|red.?edge)\b|infra.?red")
_COLOURS = tuple(re.compile(rf"\b{colour}\b|^{colour[0]}$") for colour in ("red", "green", "blue"))
_BAND_NUMBER = re.compile(r"\bb ?(\d\d?)a?\b")
_SAMPLED_BLOCKS, _SAMPLED_BYTES = 24, 64 * 1024**2
_FEW_BANDS = 6  # only a file with more is searched for empty ones
_MOST_CLASSES = 256
_MODEL_TYPE_KEY, _GEOGRAPHIC = 1024, 2
_METRES_A_DEGREE = 111_000
_SATELLITE_PIXEL_METRES = 9


def read_samples(codec: Codec, directory: Directory, reading: Reading) -> Samples:
    """`directory` is the image's, with what its sidecars add. Raises UnsuitedError or InputError."""
    image, chosen = codec.image, reading.options.colours
    last, extra = image.samples - 1, directory.numbers(TagCode.EXTRA_SAMPLES)[-1:].tolist()
    tagged = last not in (0, 2) and extra in ([_PREMULTIPLIED], [_STRAIGHT])
    alpha = last if tagged and is_opacity(_some_pixels(codec)[:, last]) else None
    declare = partial(declared_samples, directory, np.dtype(image.dtype), image.bits)
    count = image.samples - (alpha is not None)
    if reading.options.every_band and (bands := Bands.read(directory, count, reading)).are_spectral:
        some = _some_pixels(codec) if count > _FEW_BANDS else np.zeros((0, image.samples), image.dtype)
        samples = bands.samples(directory, declare, reading, some)
    elif image.samples < 3:
        raise UnsuitedError(Reason.GREYSCALE)
    elif chosen and max(chosen) > image.samples:
        raise InvalidOptionError(f"band {max(chosen)} was asked for, but the TIFF has {image.samples} bands")
    elif alpha is not None and alpha + 1 in (chosen or ()):
        raise InvalidOptionError(f"band {alpha + 1} of the TIFF is its transparency, and not a colour")
    elif not chosen and count > 3:
        raise UnsuitedError(Reason.MULTISPECTRAL)
    else:
        samples = declare(chosen)
    is_premultiplied = alpha is not None and extra == [_PREMULTIPLIED]
    return replace(samples, alpha=alpha, premultiplied=is_premultiplied, lossy=codec.is_lossy)


def declared_samples(
    directory: Directory, dtype: np.dtype, bits: int | None, chosen: tuple[int, ...] | None
) -> Samples:
    """The colours, nodata and units that the tags declare. Raises UnsuitedError."""
    colours = tuple(band - 1 for band in chosen) if chosen else _colours_by_name(directory)
    return Samples(
        colours,
        nodata=_nodata(directory, dtype),
        is_placed=TagCode.GEO_KEYS in directory.tags,
        units=Units(
            _band_numbers(directory, "scale", colours, 1),
            _band_numbers(directory, "offset", colours, 0),
            bits=bits,
            linear=is_linear(profile.data) if (profile := directory.tags.get(TagCode.ICC_PROFILE)) else False,
            from_satellite=_pixel_metres(directory) >= _SATELLITE_PIXEL_METRES,
        ),
    )


def has_few_colours(codec: Codec) -> bool:
    """Whether an image looks like a map of classes."""
    pixels = _some_pixels(codec)
    return len(np.unique(pixels[:: 1 + len(pixels) // 2**14], axis=0)) <= _MOST_CLASSES


def _colours_by_name(directory: Directory) -> tuple[int, ...]:
    """A description says more than a colour interpretation, which GDAL gives to any three bands."""
    for role in ("description", "colorinterp"):
        named = gdal_metadata.by_band(directory, role)
        names = [named.get(band, "").lower().replace("_", " ") for band in range(3)]
        if any(map(_INVISIBLE.search, names)):
            raise UnsuitedError(Reason.MULTISPECTRAL)
        order = [band for colour in _COLOURS for band, name in enumerate(names) if colour.search(name)]
        if sorted(order) == [0, 1, 2]:
            return tuple(order)
        numbers = [int(found[1]) for found in map(_BAND_NUMBER.search, names) if found]
        # Satellites number their bands from blue upward. A plain B1, B2, B3 may only count the file's own.
        if len(set(numbers)) == 3 and (max(numbers) > 3 or names[0].startswith("sr ")):
            if max(numbers) > 4:
                raise UnsuitedError(Reason.MULTISPECTRAL)
            return tuple(sorted(range(3), key=numbers.__getitem__, reverse=True))
    return 0, 1, 2


def _band_numbers(
    directory: Directory, role: str, bands: tuple[int, ...], default: float
) -> tuple[float, ...]:
    declared = gdal_metadata.by_band(directory, role)
    with suppress(ValueError):
        numbers = tuple(float(declared.get(band, default)) for band in bands)
        if all(abs(number) < 1e12 and (number > 1e-12 or role == "offset") for number in numbers):
            return numbers
    raise UnsuitedError(Reason.TIFF_CODING)


def _nodata(directory: Directory, dtype: np.dtype) -> float | None:
    """None unless the samples' type can hold it."""
    with suppress(ValueError), np.errstate(all="ignore"):
        value = float(directory.text(TagCode.NODATA))
        if dtype.kind == "f" or (value.is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max):
            return float(dtype.type(value))
    return None


def _pixel_metres(directory: Directory) -> float:
    """Roughly, and 0 if the file does not say."""
    steps = (
        directory.reals(TagCode.PIXEL_SCALE)[:1].tolist() or directory.reals(TagCode.TRANSFORM)[:2].tolist()
    )
    keys = directory.numbers(TagCode.GEO_KEYS).tolist()
    if not keys:
        return 0
    in_degrees = any(
        keys[at] == _MODEL_TYPE_KEY and keys[at + 3] == _GEOGRAPHIC for at in range(4, len(keys) - 3, 4)
    )
    return math.hypot(*steps) * (_METRES_A_DEGREE if in_degrees else 1)


def is_opacity(values: np.ndarray) -> bool:
    """GDAL tags any fourth 8-bit band as alpha, near infrared included. Real alpha is mostly opaque."""
    values = values[values > 0]
    return not values.size or bool(np.mean(values >= 0.98 * values.max()) > 0.3)


def _some_pixels(codec: Codec) -> np.ndarray:
    """n × samples, from blocks that are unlikely to be empty."""
    image, sizes = codec.image, codec.image.blocks[:, 1]
    fuller = np.flatnonzero(sizes >= np.median(sizes))
    chosen = np.random.default_rng(0).permutation(fuller)[
        : min(_SAMPLED_BLOCKS, 2 + _SAMPLED_BYTES // image.block_bytes)
    ]
    windows = sorted({image.block_window(int(index)) for index in chosen})
    return np.concatenate(
        [codec.read(window)[::4, ::4].copy().reshape(-1, image.samples) for window in windows]
    )
