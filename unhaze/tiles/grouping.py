"""Which tiles are one mosaic: those of one kind and on one grid that touch, and agree where they overlap."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

import numpy as np

from unhaze.formats.position import Position
from unhaze.tiles.mosaic import SLACK, Load, Mosaic
from unhaze.tiles.tile import Ground, Tile

MOST_NEIGHBOURS = 128
"""A file that overlaps more others than this is one of a stack of scenes, and is left alone."""

_SAME_STEP = 1e-4
_FARTHEST = 2**40  # pixels
_CACHED_SAMPLES = 36_000_000
_THINNEST = 2  # cells; a narrower overlap shows too little to compare
_MOST_PATCHES, _CELLS_A_PATCH = 16, 8
# Two copies of one ground differ by a codec's loss, and by what their cells cut through.
_CODEC_LOSS, _CUT_THROUGH = 0.01, 0.4


def find_mosaics(tiles: Mapping[str, Tile], load: Load, is_named_set: bool = False) -> Iterator[Mosaic]:
    """Those of two tiles or more. In a set that the user has named, a missing tile parts nothing."""
    kinds: dict[object, dict[str, Position]] = {}
    for name, tile in sorted(tiles.items()):
        if tile.position and len(tile.units.wavelengths) != 1:
            kind = (tile.position.crs, tile.position.date, tile.dtype, tile.units, tile.cells[2])
            kinds.setdefault(kind, {})[name] = tile.position
    for same_kind in kinds.values():
        for names, boxes in _grids(same_kind, tiles):
            comparison = _Comparison([(name, tiles[name]) for name in names], boxes, load)
            for members in _connect(boxes, comparison, is_named_set):
                if len(members) > 1:
                    yield Mosaic({names[n]: tiles[names[n]] for n in members}, boxes[members])


def _grids(
    positions: Mapping[str, Position], tiles: Mapping[str, Tile]
) -> Iterator[tuple[list[str], np.ndarray]]:
    """The tiles of each resolution, and their top, left, bottom and right in its pixels."""
    names = list(positions)
    steps = np.array([positions[name].steps for name in names], float)
    corners = np.array([positions[name].corner for name in names], float)
    sizes = np.array([(tiles[name].height, tiles[name].width) for name in names])
    left = np.arange(len(names))
    while len(left) > 1:
        first = left[0]
        starts = np.linalg.solve(steps[first].reshape(2, 2), (corners[left] - corners[first]).T).T[:, ::-1]
        fits = np.abs(steps[left] - steps[first]).max(axis=1) <= _SAME_STEP * np.abs(steps[first]).max()
        fits &= np.abs(starts).max(axis=1) < _FARTHEST
        starts = np.rint(starts[fits]).astype(np.int64)
        yield [names[n] for n in left[fits]], np.hstack([starts, starts + sizes[left[fits]]])
        left = left[1:][~fits[1:]]


def _connect(boxes: np.ndarray, compare: Callable[[int, int], float], bridge_gaps: bool) -> list[list[int]]:
    """Joins the best matches first, and never two groups that show the same ground differently."""
    overlapping: list[tuple[int, int]] = []
    touching: list[tuple[int, int]] = []
    stacked = set()
    for n in np.lexsort((boxes[:, 1], boxes[:, 0])).tolist():  # row by row, as neighbours are cached
        shared = (np.minimum(boxes[:, 2:], boxes[n, 2:]) - np.maximum(boxes[:, :2], boxes[n, :2])).min(axis=1)
        if (shared > 0).sum() > MOST_NEIGHBOURS:
            stacked.add(n)
            continue
        reach = SLACK + bridge_gaps * (boxes[n, 2:] - boxes[n, :2]).max()
        for other in np.flatnonzero(shared >= -reach).tolist():
            if other > n:
                (overlapping if shared[other] > 0 else touching).append((n, other))
    overlapping, touching = ([p for p in pairs if p[1] not in stacked] for pairs in (overlapping, touching))

    mismatch = {pair: compare(*pair) for pair in overlapping}
    rivals: list[set[int]] = [set() for _ in boxes]
    for (first, second), amount in mismatch.items():
        if amount == np.inf:
            rivals[first].add(second)
            rivals[second].add(first)
    # With tiles of two dates in one folder, each also touches those of the other date.
    has_rivals = any(rivals)
    mismatch |= {pair: compare(*pair) if has_rivals else 0 for pair in touching}
    group_of, groups = list(range(len(boxes))), {n: {n} for n in range(len(boxes))}
    for pair in sorted(mismatch, key=mismatch.__getitem__):
        small, large = sorted((group_of[n] for n in pair), key=lambda n: len(groups[n]))
        if small != large and rivals[small].isdisjoint(groups[large]):
            for n in groups[small]:
                group_of[n] = large
            groups[large] |= groups.pop(small)
            rivals[large] |= rivals[small]
    return [sorted(members) for members in groups.values()]


class _Comparison:
    """How badly two tiles match where they meet. Infinite if they overlap, and their ground there differs."""

    def __init__(self, tiles: list[tuple[str, Tile]], boxes: np.ndarray, load: Load) -> None:
        self._boxes = boxes
        cells = np.array([tile.cells[:2] for _, tile in tiles])
        self._cell_sizes = (boxes[:, 2:] - boxes[:, :2]) / cells

        @lru_cache(max(_CACHED_SAMPLES // max(math.prod(tile.cells) for _, tile in tiles), 2))
        def ground(number: int) -> Ground:
            name, tile = tiles[number]
            return tile.ground(load(name), without_white=True)

        self._ground = ground

    def __call__(self, first: int, second: int) -> float:
        pair = [first, second]
        start, end = self._boxes[pair, :2].max(axis=0), self._boxes[pair, 2:].min(axis=0)
        cell = self._cell_sizes[pair].max(axis=0)
        cells = (end - start) / cell
        is_thin = cells < _THINNEST
        if is_thin.all():
            return 2.0
        # Along a seam, each tile shows the strip on its own side.
        reach = is_thin * _THINNEST * cell
        start, end = np.minimum(start, end) - reach, np.maximum(start, end) + reach
        patches = (cells // _CELLS_A_PATCH).clip(1, _MOST_PATCHES).astype(int)
        one, other = (self._patches(number, start, end, patches) for number in pair)
        shared = np.minimum(one[:, -1], other[:, -1]) > (0 if is_thin.any() else 0.9)
        if not shared.any():
            return 2.0
        one, other = (each[shared, :-1] / each[shared, -1:] for each in (one, other))
        difference = float(np.median(np.abs(one - other).max(axis=1)))
        brightness, contrast = float(np.abs(one).mean()) + 1e-12, float(one.std(axis=0).max())
        allowed = _CODEC_LOSS * brightness + _CUT_THROUGH * contrast / (cells / patches).clip(min=1).min()
        return np.inf if difference > allowed and not is_thin.any() else min(difference / brightness, 1)

    def _patches(self, number: int, start: np.ndarray, end: np.ndarray, counts: np.ndarray) -> np.ndarray:
        corner, size = self._boxes[number, :2], self._boxes[number, 2:] - self._boxes[number, :2]
        edges = map(np.linspace, (start - corner) / size, (end - corner) / size, counts + 1)
        return self._ground(number).between(*edges).reshape(counts.prod(), -1)
