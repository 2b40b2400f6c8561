"""Which samples of a picture are ground, and how to correct those without disturbing the rest."""

from dataclasses import dataclass, replace
from functools import reduce

import cv2
import numpy as np

from unhaze.core.field import Field
from unhaze.core.spectrum import colour_bands, is_absorbed
from unhaze.pixels.kernels import Placement, correct
from unhaze.pixels.levels import SAMPLE_TYPES, Levels, Units

LOSSY_MARGIN = 8
"""A lossy codec moves samples by a few levels, so it blurs the line between ground and collar."""
_MOST_CHANNELS = 128  # that OpenCV takes


@dataclass(frozen=True)
class Samples:
    """How to read H × W × samples pixels. `colours` and `alpha` are indices from 0.

    A pixel whose colours all equal one of `collars` is empty. So is one outside `inside`, which is the top,
    left, bottom and right of what letterbox bars leave, each from 0 to 1. `nodata` marks single samples.
    In a map, `is_placed`, black is empty even without a collar, since haze leaves nothing black. Where
    `units` has wavelengths, `colours` are those bands, however many.
    """

    colours: tuple[int, ...] = (0, 1, 2)
    alpha: int | None = None
    premultiplied: bool = False
    nodata: float | None = None
    collars: tuple[float, ...] = ()
    inside: tuple[float, float, float, float] | None = None
    is_placed: bool = False
    lossy: bool = False
    units: Units = Units()  # noqa: RUF009 (it is frozen)

    @property
    def is_all_ground(self) -> bool:
        return self == Samples(self.colours, lossy=self.lossy, units=self.units)

    def in_mosaic(self, collars: tuple[float, ...]) -> "Samples":
        """For a tile. What looks like a border at its own edges may be in the middle of the scene."""
        return replace(self, collars=collars, inside=None, is_placed=True)

    def in_colour(self) -> "Samples":
        """With the three of its bands that best stand for red, green and blue."""
        if not (units := self.units).wavelengths:
            return self
        bands = colour_bands(units.wavelengths)
        scale, offset = (tuple(each[n % len(each)] for n in bands) for each in (units.scale, units.offset))
        units = Units(scale, offset, units.bits, from_satellite=units.from_satellite)
        return replace(self, colours=tuple(self.colours[n] for n in bands), units=units)

    def colours_of(self, pixels: np.ndarray) -> np.ndarray:
        """Contiguous H × W × colours: `pixels` itself if that is all it holds, or else a copy."""
        if self.colours == tuple(range(pixels.shape[2])):
            return pixels
        if pixels.shape[2] > _MOST_CHANNELS:
            return pixels.take(self.colours, axis=2)
        rgb = np.empty((*pixels.shape[:2], len(self.colours)), pixels.dtype)
        cv2.mixChannels([pixels], [rgb], [n for to, band in enumerate(self.colours) for n in (band, to)])
        return rgb

    def ground(
        self, pixels: np.ndarray, rgb: np.ndarray, mask: np.ndarray | None, place: Placement
    ) -> np.ndarray | None:
        """H × W uint8: 1 where a pixel may inform the estimate. None if all may. `mask` is 0 where hidden."""
        hidden = self._hidden(pixels, mask)
        left_out = hidden + self._empty(rgb, place, LOSSY_MARGIN if self.lossy and not hidden else 0)
        if self.premultiplied:
            left_out.append(pixels[..., self.alpha] < SAMPLE_TYPES[pixels.dtype])
        if (missing := self._missing(rgb)) is not None:
            left_out.append(reduce(np.logical_or, missing.transpose(2, 0, 1)))
        union = _union(left_out)
        return None if union is None else (union == 0).view(np.uint8)

    def correct(
        self, pixels: np.ndarray, mask: np.ndarray | None, field: Field, place: Placement, levels: Levels
    ) -> None:
        """Apply a field to the ground, in place. What was ground stays so, and the rest is not touched."""
        rgb = self.colours_of(pixels)
        # Under a lossy codec, hidden pixels that were left hazy would bleed into their visible neighbours.
        kept = _union(self._empty(rgb, place) + ([] if self.lossy else self._hidden(pixels, mask)))
        missing = self._missing(rgb)
        may_dip = rgb.dtype.kind != "u" or np.any(levels.low)
        if may_dip and not rgb.min() >= np.max(levels.low):  # below zero reflectance, no haze is left
            missing = ~(rgb >= levels.low) if missing is None else missing | (rgb < levels.low)
        before = None if kept is None and missing is None else rgb.copy()
        absorbed = [n for n, wavelength in enumerate(self.units.wavelengths) if is_absorbed(wavelength)]
        only_seen = rgb[..., absorbed]

        opacity = None
        if self.premultiplied:
            alpha, opaque = pixels[..., self.alpha], SAMPLE_TYPES[rgb.dtype]
            partial = (alpha > 0) & (alpha < opaque)
            opacity = alpha[partial][:, None] / np.float32(opaque)
            rgb[partial] = np.minimum(rgb[partial] / opacity, levels.high)
        step = levels.high / 65535 if rgb.dtype.kind == "f" else 1
        low, high = (limit in (*self.collars, self.nodata) for limit in (np.min(levels.low), levels.high))
        correct(
            rgb, field, place, replace(levels, low=levels.low + low * step, high=levels.high - high * step)
        )
        if opacity is not None:
            rgb[partial] = rgb[partial] * opacity
        if self.nodata is not None and np.min(levels.low) < self.nodata < levels.high:
            rgb[rgb == rgb.dtype.type(self.nodata)] = self.nodata + step

        if before is not None:
            if missing is not None:
                flat = (len(rgb), -1)
                cv2.copyTo(before.reshape(flat), missing.view(np.uint8).reshape(flat), rgb.reshape(flat))
            if kept is not None:
                where_set(before, kept, rgb)
        rgb[..., absorbed] = only_seen
        if rgb is not pixels and pixels.shape[2] > _MOST_CHANNELS:
            pixels[..., self.colours] = rgb
        elif rgb is not pixels:
            cv2.mixChannels([rgb], [pixels], [n for pair in enumerate(self.colours) for n in pair])

    def _empty(self, rgb: np.ndarray, place: Placement, margin: int = 0) -> list[np.ndarray]:
        found = [
            _all_near(rgb, collar, margin)
            for collar in {*self.collars, *[0] * self.is_placed}
            if (margin or collar != self.nodata) and (collar or not rgb.min() > margin)
        ]
        if self.inside:
            top, left, bottom, right = np.rint(np.multiply(self.inside, place[2:] * 2)) - place[:2] * 2
            rows, columns = np.ogrid[: len(rgb), : rgb.shape[1]]
            found.append((rows < top) | (rows >= bottom) | ((columns < left) | (columns >= right)))
        return found

    def _hidden(self, pixels: np.ndarray, mask: np.ndarray | None) -> list[np.ndarray]:
        layers = [] if mask is None else [mask]
        if self.alpha is not None:
            layers.append(cv2.extractChannel(pixels, self.alpha))
        return [layer == 0 for layer in layers]

    def _missing(self, rgb: np.ndarray) -> np.ndarray | None:
        """H × W × colours bool. GDAL masks each band by itself, so one sample of a pixel can be nodata."""
        if self.nodata == 0 and rgb.dtype.kind != "f" and rgb.min() > 0:
            return None
        found = [] if self.nodata is None else [rgb == rgb.dtype.type(self.nodata)]
        if rgb.dtype.kind == "f":
            found.append(~np.isfinite(rgb))
        union = _union(found)
        return None if union is None else union.view(bool)


def where_set(pixels: np.ndarray, mask: np.ndarray, into: np.ndarray | None = None) -> np.ndarray:
    """Copies the pixels that an H × W uint8 mask marks `into` others, or else onto black."""
    into = np.zeros(pixels.shape, pixels.dtype) if into is None else into
    if pixels.shape[2] > _MOST_CHANNELS:
        np.copyto(into, pixels, where=mask[..., None] > 0)
    else:
        cv2.copyTo(pixels, mask, into)
    return into


def _all_near(pixels: np.ndarray, value: float, margin: int) -> np.ndarray:
    if (bands := pixels.shape[2]) <= 4:
        return cv2.inRange(pixels, (value - margin,) * bands, (value + margin,) * bands)
    near = cv2.inRange(pixels.reshape(len(pixels), -1), (value - margin,), (value + margin,))
    return reduce(np.bitwise_and, near.reshape(pixels.shape).transpose(2, 0, 1))


def _union(masks: list[np.ndarray]) -> np.ndarray | None:
    """uint8, or None if nothing is set."""
    found = [mask.view(np.uint8) for mask in masks if mask.any()]
    return reduce(np.bitwise_or, found) if found else None
