"""Tiles that belong together: the survey that they would have as one file, and each one's part of a field."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from unhaze.core.field import Field
from unhaze.core.report import Reason
from unhaze.core.verdict import Verdict
from unhaze.pixels.borders import collar_values
from unhaze.pixels.kernels import Window
from unhaze.pixels.levels import Levels
from unhaze.pixels.samples import Samples
from unhaze.pixels.survey import Survey, Surveyor
from unhaze.tiles.terms import TileTerms
from unhaze.tiles.tile import Tile

Load = Callable[[str], bytes]
"""From a tile's name to what `pack_tile` made of it. It may raise to stop the work."""

SLACK = 1.5
"""Tiles that are this many pixels apart still touch."""


@dataclass(frozen=True, eq=False)
class MosaicSurvey:
    """`empty` names the tiles that have no ground."""

    survey: Survey
    levels: Levels
    collars: tuple[float, ...]
    empty: set[str]


class Mosaic:
    """`boxes` has each tile's top, left, bottom and right, in pixels from any one point."""

    def __init__(self, tiles: Mapping[str, Tile], boxes: np.ndarray) -> None:
        self.tiles = tiles
        self._boxes = boxes - np.tile(boxes[:, :2].min(axis=0), 2)
        self._size = self._boxes[:, 2:].max(axis=0)

    def survey(self, load: Load) -> MosaicSurvey | None:
        """With one tile's ground in memory at a time. None if none has any."""
        first, lossy = next(iter(self.tiles.values())), any(tile.lossy for tile in self.tiles.values())
        samples = Samples(tuple(range(first.cells[2])), is_placed=True, lossy=lossy, units=first.units)
        surveyor = Surveyor(int(self._size[0]), int(self._size[1]), first.model_size, samples, masked=True)
        dtype, has_white_collar = np.dtype(first.dtype), self._has_white_collar()
        collars, empty = set(collar_values(dtype) if has_white_collar else ()), set()
        for name, tile, cells, extent in self._each_in(surveyor.cover.shape[:2], margin=0):
            ground = tile.ground(load(name), has_white_collar)
            if not ground.cover.any():
                empty.add(name)
            if not (ground.cover[[0, -1]].all() and ground.cover[:, [0, -1]].all()):
                collars.add(0)
            top, left, bottom, right = extent
            values = ground.between(
                (np.arange(cells.height + 1) - top) / (bottom - top),
                (np.arange(cells.width + 1) - left) / (right - left),
            )
            brightest = 0 if name in empty else tile.brightest
            surveyor.add((cells, values[..., :-1], values[..., -1:], brightest))
        found = surveyor.finish(dtype)
        return MosaicSurvey(*found, tuple(sorted(collars)), empty) if found else None

    def cut(
        self, field: Field, verdict: Verdict, surveyed: MosaicSurvey
    ) -> Iterator[tuple[str, Field, TileTerms]]:
        """Each tile's cells of the mosaic's field, with those around them, so that neighbours share some."""
        field = Field.identity(field.gain.shape[2]) if verdict.reason else field
        for name, _, cells, extent in self._each_in(field.gain.shape[:2], margin=1):
            its_verdict = Verdict(Reason.TRANSPARENT) if name in surveyed.empty else verdict
            terms = TileTerms(its_verdict, surveyed.levels, surveyed.collars, extent)
            yield name, Field(field.gain[cells.slices], field.offset[cells.slices]), terms

    def _each_in(
        self, grid: tuple[int, ...], margin: int
    ) -> Iterator[tuple[str, Tile, Window, tuple[float, ...]]]:
        """Each tile with the cells that it reaches in a grid over the mosaic, and its extent in those."""
        in_cells = self._boxes * np.tile(grid, 2).astype(float) / np.tile(self._size, 2)
        for (name, tile), box in zip(self.tiles.items(), in_cells.tolist(), strict=True):
            top, left = (max(math.floor(each) - margin, 0) for each in box[:2])
            bottom, right = (min(math.ceil(each) + margin, n) for each, n in zip(box[2:], grid, strict=True))
            extent = tuple(each - start for each, start in zip(box, (top, left) * 2, strict=True))
            yield name, tile, Window(top, left, bottom - top, right - left), extent

    def _has_white_collar(self) -> bool:
        """Whether white runs along a side of some tile that no other lies beside."""
        boxes, beyond = self._boxes, SLACK + 1
        for tile, (top, left, bottom, right) in zip(self.tiles.values(), boxes, strict=True):
            y, x = (top + bottom) / 2, (left + right) / 2
            points = np.array(
                [(top - beyond, x), (y, left - beyond), (bottom + beyond, x), (y, right + beyond)]
            )
            for point in points[list(tile.white_sides)]:
                if not ((boxes[:, :2] - 1 <= point) & (point <= boxes[:, 2:] + 1)).all(axis=1).any():
                    return True
        return False
