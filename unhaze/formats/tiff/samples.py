"""Which samples of a chunk are ground, and how to correct those without disturbing the rest."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from unhaze.formats.tiff.bands import Bands
from unhaze.pixels.kernels import WHITE, Placement, correct

# A lossy codec moves samples by a few levels, so it blurs the line between ground and collar.
_LOSSY_MARGIN = 8


def full_scale(brightest: float, dtype: np.dtype) -> float:
    """The white of data that reaches `brightest`: that of 8, 10, 12, 14 or 16 bits, or for floats also 1."""
    if dtype.kind == "f" and not 0 < brightest <= 0.25 and brightest <= 1.25:
        return 1.0
    power = 4.0 ** math.ceil(math.log2(brightest + (dtype.kind != "f")) / 2)
    return power if dtype.kind == "f" and power < 256 else max(power - 1, 255)


@dataclass(frozen=True)
class Samples:
    """`nodata` is None unless the samples' type can hold it. `white_collar` is for a mosaic that has one."""

    bands: Bands
    nodata: float | None
    white_collar: bool
    lossy: bool

    def colours(self, pixels: np.ndarray) -> np.ndarray:
        """Contiguous H × W × 3 RGB: `pixels` itself if that is all it holds, or else a copy."""
        if pixels.shape[2] == 3 and self.bands.rgb == (0, 1, 2):
            return pixels
        rgb = np.empty((*pixels.shape[:2], 3), pixels.dtype)
        cv2.mixChannels([pixels], [rgb], [n for to, band in enumerate(self.bands.rgb) for n in (band, to)])
        return rgb

    def ground(self, pixels: np.ndarray, rgb: np.ndarray, mask: np.ndarray | None) -> np.ndarray | None:
        """H × W uint8: 1 where a pixel may inform the estimate. None if all may."""
        hidden = self._hidden(pixels, mask)
        left_out = hidden + self._empty(rgb, _LOSSY_MARGIN if self.lossy and not hidden else 0)
        if self.bands.premultiplied:
            left_out.append(pixels[..., self.bands.alpha] < WHITE[pixels.dtype])
        if (missing := self._missing(rgb)) is not None:
            left_out.append(cv2.inRange(missing.view(np.uint8), (0, 0, 0), (0, 0, 0)) == 0)
        union = _union(left_out)
        return None if union is None else (union == 0).view(np.uint8)

    def correct(
        self, pixels: np.ndarray, mask: np.ndarray | None, cells: np.ndarray, place: Placement, ceiling: float
    ) -> None:
        """Apply `cells` in place. Results stay within 0..`ceiling`, which is a float offset's unit."""
        rgb = self.colours(pixels)
        # Under a lossy codec, hidden pixels that were left hazy would bleed into their visible neighbours.
        kept = _union(self._empty(rgb) + ([] if self.lossy else self._hidden(pixels, mask)))
        missing = self._missing(rgb)
        if rgb.dtype.kind == "f" and not rgb.min() >= 0:  # reflectance dips below zero, where no haze is left
            missing = ~(rgb >= 0) if missing is None else missing | (rgb < 0)
        before = None if kept is None and missing is None else rgb.copy()

        opacity = None
        if self.bands.premultiplied:
            alpha = pixels[..., self.bands.alpha]
            partial = (alpha > 0) & (alpha < WHITE[rgb.dtype])
            opacity = alpha[partial][:, None] / np.float32(WHITE[rgb.dtype])
            rgb[partial] = np.minimum(rgb[partial] / opacity, ceiling)
        if rgb.dtype.kind == "f":
            rgb /= np.float32(ceiling)
            correct(rgb, cells, place)
            rgb *= np.float32(ceiling)
        else:
            correct(rgb, cells, place)
            if ceiling < WHITE[rgb.dtype]:
                rgb.clip(0, int(ceiling), out=rgb)
        if opacity is not None:
            rgb[partial] = rgb[partial] * opacity
        self._avoid_nodata(rgb, ceiling)

        if before is not None:
            if missing is not None:
                flat = (len(rgb), -1)
                cv2.copyTo(before.reshape(flat), missing.view(np.uint8).reshape(flat), rgb.reshape(flat))
            if kept is not None:
                cv2.copyTo(before, kept, rgb)
        if rgb is not pixels:
            cv2.mixChannels([rgb], [pixels], [n for pair in enumerate(self.bands.rgb) for n in pair])

    def _empty(self, rgb: np.ndarray, margin: int = 0) -> list[np.ndarray]:
        """Black is a collar whether or not the file says so, since haze leaves nothing black."""
        ranges = [] if rgb.min() > margin else [(0, margin)]
        if self.white_collar and rgb.max() >= 255 - margin:
            ranges.append((255 - margin, 255))
        return [
            cv2.inRange(rgb, (low,) * 3, (high,) * 3) for low, high in ranges if margin or low != self.nodata
        ]

    def _hidden(self, pixels: np.ndarray, mask: np.ndarray | None) -> list[np.ndarray]:
        layers = [] if mask is None else [mask[..., 0]]
        if self.bands.alpha is not None:
            layers.append(cv2.extractChannel(pixels, self.bands.alpha))
        return [layer == 0 for layer in layers]

    def _missing(self, rgb: np.ndarray) -> np.ndarray | None:
        """H × W × 3 bool. GDAL masks each band by itself, so one sample of a pixel can be nodata."""
        if self.nodata == 0 and rgb.dtype.kind != "f" and rgb.min() > 0:
            return None
        found = [] if self.nodata is None else [rgb == rgb.dtype.type(self.nodata)]
        if rgb.dtype.kind == "f":
            found.append(~np.isfinite(rgb))
        union = _union(found)
        return None if union is None else union.view(bool)

    def _avoid_nodata(self, rgb: np.ndarray, ceiling: float) -> None:
        step = ceiling / 65535 if rgb.dtype.kind == "f" else 1
        margin = _LOSSY_MARGIN if self.lossy else step
        if self.nodata == 0:
            rgb.clip(rgb.dtype.type(margin), rgb.dtype.type(ceiling), out=rgb)
        elif self.nodata == ceiling or self.white_collar:
            rgb.clip(rgb.dtype.type(0), rgb.dtype.type(ceiling - margin), out=rgb)
        if self.nodata is not None and 0 < self.nodata < ceiling:
            rgb[rgb == rgb.dtype.type(self.nodata)] = self.nodata + step


def _union(masks: list[np.ndarray]) -> np.ndarray | None:
    """uint8, or None if nothing is set."""
    union = None
    for mask in masks:
        if mask.any():
            union = mask.view(np.uint8) if union is None else union | mask.view(np.uint8)
    return union
