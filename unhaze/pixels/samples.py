"""Which samples of a picture are ground, and how to correct those without disturbing the rest."""

from dataclasses import dataclass, replace
from functools import reduce

import cv2
import numpy as np

from unhaze.core.field import Field
from unhaze.pixels.kernels import Placement, correct
from unhaze.pixels.levels import SAMPLE_TYPES, Levels, Units

LOSSY_MARGIN = 8
"""A lossy codec moves samples by a few levels, so it blurs the line between ground and collar."""


@dataclass(frozen=True)
class Samples:
    """How to read H × W × samples pixels. `colours` and `alpha` are indices from 0.

    A pixel whose colours all equal one of `collars` is empty. So is one outside `inside`, which is the top,
    left, bottom and right of what letterbox bars leave, each from 0 to 1. `nodata` marks single samples.
    In a map, `is_placed`, black is empty even without a collar, since haze leaves nothing black.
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

    def colours_of(self, pixels: np.ndarray) -> np.ndarray:
        """Contiguous H × W × colours: `pixels` itself if that is all it holds, or else a copy."""
        if self.colours == tuple(range(pixels.shape[2])):
            return pixels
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
                cv2.copyTo(before, kept, rgb)
        if rgb is not pixels:
            cv2.mixChannels([rgb], [pixels], [n for pair in enumerate(self.colours) for n in pair])

    def _empty(self, rgb: np.ndarray, place: Placement, margin: int = 0) -> list[np.ndarray]:
        bands = rgb.shape[2]
        found = [
            cv2.inRange(rgb, (collar - margin,) * bands, (collar + margin,) * bands)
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


def _union(masks: list[np.ndarray]) -> np.ndarray | None:
    """uint8, or None if nothing is set."""
    found = [mask.view(np.uint8) for mask in masks if mask.any()]
    return reduce(np.bitwise_or, found) if found else None
