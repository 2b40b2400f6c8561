"""A picture at each halving of its size, made when it is asked for, in bounded memory."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import cv2
import numpy as np
import simplejpeg

from unhaze.display.layers import Layer, layers_of
from unhaze.errors import InvalidOptionError
from unhaze.formats.source import Source
from unhaze.pixels.kernels import Placement, Window
from unhaze.pixels.levels import SAMPLE_TYPES, Levels
from unhaze.pixels.survey import plain_levels

TILE = 512
MAX_WIDTH = 8192
"""Of a preview, along either side."""

# The whole picture is kept at this size, so that a mosaic without overviews is read through only once.
_KEPT_PIXELS = 4200**2
_PIECE_PIXELS = 2 * 1024**2
_TILES_OF_A_STRIP = 8
_KEPT_RUNS = 4
_PIECES_FOR_LEVELS = 12
_HEADROOM = 1.25


@dataclass(frozen=True)
class Shown:
    """A JPEG, or a PNG where part of it is empty. `width` and `height` are the whole picture's, upright."""

    data: bytes
    media_type: str
    width: int
    height: int


class Pyramid:
    """Level 0 is the picture itself, and each level after it is half as wide. For one thread at a time.

    A TIFF's file must stay open. Raises PictureError.
    """

    def __init__(self, source: Source[Any]) -> None:
        self._source = layers_of(source)
        self.height, self.width = self._source.size
        self._levels = plain_levels(self._source.dtype, self._source.samples.units)
        self._kept_level = max(math.ceil(math.log(self.height * self.width / _KEPT_PIXELS, 4)), 0)
        self._runs: dict[tuple[int, Window], np.ndarray] = {}

    @property
    def held(self) -> int:
        """The bytes that it keeps between calls."""
        kept = math.prod(self._size_at(self._kept_level)) if self._kept_level else 0
        return self._source.held + 4 * (kept + sum(run.height * run.width for _, run in [*self._runs]))

    @property
    def reads_its_file(self) -> bool:
        return not self._source.held

    @property
    def needs_scale(self) -> bool:
        """Whether its black and white are still to be settled, as they must be for all but plain 8 bits."""
        return self._levels is None

    def share_scale(self, original: "Pyramid") -> None:
        """Be shown as `original` is. On a scale of its own, a result would hide or overstate its change."""
        self._levels = original.scale()

    def scale(self) -> Levels:
        """Its black and white, from some of its ground."""
        if self._levels is None:
            self._levels = self._find_scale()
        return self._levels

    def preview(self, width: int) -> Shown:
        """All of it, no wider than `width` or than itself."""
        share = min(width / self.width, MAX_WIDTH / max(self.width, self.height), 1)
        level = math.floor(-math.log2(share))
        size = max(round(self.width * share), 1), max(round(self.height * share), 1)
        # The level above could have four times the pixels of the largest preview.
        level += math.prod(self._size_at(level)) > MAX_WIDTH**2
        pixels = self._region(level, Window(0, 0, *self._size_at(level)))
        return self._encoded(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))

    def tile(self, level: int, column: int, row: int) -> Shown:
        """Those at the right and the bottom may be smaller than TILE. Raises InvalidOptionError too."""
        height, width = self._size_at(level)
        if row * TILE >= height or column * TILE >= width:
            raise InvalidOptionError(f"level {level} is {width}×{height} pixels, so it has no such tile")
        # A strip is decoded from edge to edge, so the tiles beside this one are cut from it too.
        has_strips = self._source.layers[0].block[1] >= self.width > TILE
        span = TILE * (_TILES_OF_A_STRIP if has_strips else 1)
        top, left = row * TILE, column * TILE // span * span
        run = level, Window(top, left, min(TILE, height - top), min(span, width - left))
        pixels = self._runs.pop(run) if run in self._runs else self._region(*run)
        if has_strips:
            self._runs = dict([*self._runs.items(), (run, pixels)][-_KEPT_RUNS:])
        return self._encoded(pixels[:, column * TILE - left :][:, :TILE])

    def _size_at(self, level: int) -> tuple[int, int]:
        return -(-self.height >> level), -(-self.width >> level)

    def _region(self, level: int, window: Window) -> np.ndarray:
        """Premultiplied RGBA, of a window of that level."""
        layer, its_level = self._layer_for(level)
        if level >= self._kept_level > its_level:
            factor = 2 ** (level - self._kept_level)
            return _reduced(self._kept[Window(*(side * factor for side in window)).slices], factor)
        return self._read(layer, 2 ** max(level - its_level, 0), window)

    @cached_property
    def _kept(self) -> np.ndarray:
        layer, its_level = self._layer_for(self._kept_level)
        whole = Window(0, 0, *self._size_at(self._kept_level))
        return self._read(layer, 2 ** (self._kept_level - its_level), whole)

    def _layer_for(self, level: int) -> tuple[Layer, int]:
        """The smallest layer that has this level's detail, and its own level."""
        for candidate in range(level, -1, -1):
            height, width = self._size_at(candidate)
            for layer in self._source.layers:
                if 0 <= height - layer.height <= 1 and 0 <= width - layer.width <= 1:
                    return layer, candidate
        raise InvalidOptionError("the picture was decoded too small to be shown at this size")

    def _read(self, layer: Layer, factor: int, window: Window) -> np.ndarray:
        result = np.zeros((window.height, window.width, 4), np.uint8)
        for piece in _pieces(layer, Window(*(side * factor for side in window)), factor):
            small = _reduced(self._to_screen(layer, piece), factor)
            top, left = piece.top // factor - window.top, piece.left // factor - window.left
            result[top : top + len(small), left : left + small.shape[1]] = small
        return result

    def _to_screen(self, layer: Layer, window: Window) -> np.ndarray:
        samples, (pixels, mask) = self._source.samples, layer.read(window)
        rgb = samples.colours_of(pixels)
        empty = [] if mask is None else [mask == 0]
        if samples.nodata is not None:
            empty.append(reduce(np.logical_and, (rgb == rgb.dtype.type(samples.nodata)).transpose(2, 0, 1)))
        if rgb.dtype.kind == "f":
            empty.append(np.isnan(rgb).any(axis=2))
        if plain_levels(rgb.dtype, samples.units) is None:
            with np.errstate(all="ignore"):  # empty samples may hold any number
                rgb = cv2.convertScaleAbs(np.fmin(self.scale().shown(rgb), 1), alpha=255)
        rgba = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
        if samples.alpha is not None:
            opacity = pixels[..., samples.alpha]
            rgba[..., 3] = cv2.convertScaleAbs(opacity, alpha=255 / _opaque(opacity))
            rgba = rgba if samples.premultiplied else cv2.cvtColor(rgba, cv2.COLOR_RGBA2mRGBA)
        return cv2.copyTo(rgba, (~reduce(np.logical_or, empty)).view(np.uint8)) if empty else rgba

    def _find_scale(self) -> Levels:
        samples, dtype, layer = self._source.samples, self._source.dtype, self._source.layers[0]
        pieces = list(_pieces(layer, Window(0, 0, layer.height, layer.width), 1))
        random.Random(0).shuffle(pieces)

        def ground_of(piece: Window) -> np.ndarray:
            pixels, mask = layer.read(piece)
            rgb = samples.colours_of(pixels)
            ground = samples.ground(pixels, rgb, mask, Placement(0, 0, *rgb.shape[:2]))
            some = rgb.reshape(-1, 3) if ground is None else rgb[ground > 0]
            return some[:: 1 + len(some) // 2**14].astype(np.float32)

        found = list(itertools.islice(filter(len, map(ground_of, pieces)), _PIECES_FOR_LEVELS))
        if not found:
            return Levels.of_type(dtype)
        values = np.concatenate(found)
        levels = Levels.find(values, float(values.max()), dtype, samples.units)
        # Reflectance fills a small part of its range, and would look nearly black.
        brightest = float(np.percentile((values - levels.black) / levels.span, 99.5))
        return replace(levels, span=levels.span * min(max(_HEADROOM * brightest, 1e-3), 1))

    def _encoded(self, rgba: np.ndarray) -> Shown:
        if rgba[..., 3].min() == 255:
            data = simplejpeg.encode_jpeg(np.ascontiguousarray(rgba), 92, "RGBX", "444")
            return Shown(data, "image/jpeg", self.width, self.height)
        bgra = cv2.cvtColor(cv2.cvtColor(rgba, cv2.COLOR_mRGBA2RGBA), cv2.COLOR_RGBA2BGRA)
        return Shown(cv2.imencode(".png", bgra)[1].tobytes(), "image/png", self.width, self.height)


def _opaque(opacity: np.ndarray) -> float:
    """GDAL gives 16-bit mosaics an alpha of either 255 or 65,535."""
    return 255 if opacity.dtype.kind != "f" and opacity.max() <= 255 else SAMPLE_TYPES[opacity.dtype]


def _pieces(layer: Layer, window: Window, factor: int) -> Iterator[Window]:
    """Parts of a window that are small enough to hold. No cell of `factor` pixels is split between two."""
    bottom, right = (
        min(window.top + window.height, layer.height),
        min(window.left + window.width, layer.width),
    )
    across = -(-max(layer.block[1], 2 * TILE) // factor) * factor
    down = -(-max(layer.block[0], _PIECE_PIXELS // across) // factor) * factor
    for top, left in itertools.product(range(window.top, bottom, down), range(window.left, right, across)):
        yield Window(top, left, min(down, bottom - top), min(across, right - left))


def _reduced(pixels: np.ndarray, factor: int) -> np.ndarray:
    size = -(-pixels.shape[1] // factor), -(-len(pixels) // factor)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
