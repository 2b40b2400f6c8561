"""What is kept of a tile between the pass that looks at it and the pass that corrects it."""

import json
import math
import zlib
from dataclasses import asdict, dataclass, replace
from typing import Any

import cv2
import numpy as np

from unhaze.formats.position import Position
from unhaze.formats.source import BandOf, Header, Joinable
from unhaze.pixels.borders import collar_values
from unhaze.pixels.levels import Units
from unhaze.pixels.samples import LOSSY_MARGIN
from unhaze.pixels.survey import Reducer

FORMAT = 101
"""A tile is stored where a frame's estimate is. Counting from 101, neither is ever read as the other."""

MANY = 100
"""Among more pictures than this, a tile's copy is at its smallest."""

# Cells must be well finer than those of any mosaic that the tile may turn out to be part of, and the fewer
# the pictures, the more of it each can be. Each number divides, or is divided by, a survey's 768.
_CELLS_AMONG = ((16, 1536), (MANY, 768), (math.inf, 384))
# The spectral model's thumbnails are half as large, and a cube's bands would fill any memory.
_COARSER_BY_BANDS = ((0, 1), (32, 2), (math.inf, 6))
_MOST_CELLS, _LARGEST_CELL = 2048, 8
_SHORTEST_COLLAR = 0.05  # of a side


@dataclass(frozen=True, eq=False)
class Ground:
    """h × w × bands `means` in the tile's own type and units, and h × w × 1 `cover` from 0 to 255.

    `size` is the tile's height and width in pixels.
    """

    means: np.ndarray
    cover: np.ndarray
    size: tuple[int, int]

    def between(self, down: np.ndarray, across: np.ndarray) -> np.ndarray:
        """The sums by band, and last the cover, of other cells, each as a share of that cell.

        `down` and `across` are their edges, where the tile runs from 0 to 1. They may lie outside it.
        """
        edges = [each * count for each, count in zip((down, across), self.cover.shape, strict=False)]
        part = tuple(slice(max(int(each[0]) - 1, 0), max(int(each[-1]) + 2, 1)) for each in edges)
        cover = self.cover[part] / np.float32(255)
        values = _with_ones(self.means[part].astype(np.float32))
        if not (cover == 1).all():
            values *= cover
        for each, kept, pixels, cells in zip(edges, part, self.size, self.cover.shape, strict=False):
            values = _area_means(values, each - kept.start, pixels / cells).swapaxes(0, 1)
        return values


@dataclass(frozen=True)
class Tile:
    """The facts by which tiles are grouped. Its ground is unpacked only when it is needed.

    `cells` is the shape of that ground's means. `has_white` says that white reaches its edge, and
    `white_sides` whether it runs along its top, left, bottom and right. `model_size` is the side of the
    model's thumbnails, as the process that lays the tiles together may have no model to ask.

    A file that holds one `band` of a capture is kept in the same way, and needs no position.
    """

    fingerprint: str
    width: int
    height: int
    position: Position | None
    dtype: str
    units: Units
    lossy: bool
    brightest: float
    cells: tuple[int, ...]
    has_white: bool
    white_sides: tuple[bool, ...]
    model_size: int
    band: BandOf | None = None

    @classmethod
    def unpack(cls, data: bytes) -> "Tile | None":
        """None for a frame's estimate, or a later release's format."""
        head = json.loads(data[: data.index(b"\n")], object_hook=_with_tuples)
        if head.pop("format") != FORMAT:
            return None
        parts = {"position": Position, "units": Units, "band": BandOf}
        return cls(**head | {key: kind(**head[key]) for key, kind in parts.items() if head.get(key)})

    def ground(self, data: bytes, without_white: bool = False) -> Ground:
        """From the same `data` as the tile itself."""
        dtype, count = _stored_type(np.dtype(self.dtype)), math.prod(self.cells)
        start, copies = data.index(b"\n") + 1, 1 + self.has_white
        means = np.frombuffer(data, dtype, copies * count, start).reshape(copies, *self.cells)
        covers = np.frombuffer(zlib.decompress(data[start + means.nbytes :]), np.uint8)
        which = -1 if without_white else 0
        return Ground(
            means[which], covers.reshape(copies, *self.cells[:2], 1)[which], (self.height, self.width)
        )


def pack_tile(
    view: Joinable, header: Header, position: Position | None, fingerprint: str, model_size: int, among: int
) -> bytes:
    """A line of JSON, the means, and the cover compressed. Means would take long to compress, for little.

    If white reaches an edge, there are means and cover without it too: only the whole mosaic shows whether
    such white is a collar or a cloud. `among` is the number of pictures in its folder.
    """
    cells = _cells(header, model_size, among)
    samples, (height, width), dtype, chunks = view.pixels_for(*cells)
    samples, white = samples.in_mosaic(()), 0 if header.band else max(collar_values(dtype))
    whole, not_white = (
        Reducer(height, width, cells, each) for each in (samples, replace(samples, collars=(white,)))
    )
    for chunk in chunks:
        whole.add(share := whole.measure(*chunk))
        not_white.add(not_white.measure(*chunk) if white and share[-1] >= white - LOSSY_MARGIN else share)
    is_white = (whole.cover - not_white.cover)[..., 0] > 0.5
    sides = is_white[0], is_white[:, 0], is_white[-1], is_white[:, -1]
    has_white = any(side.any() for side in sides)
    kept = (whole, not_white)[: 1 + has_white]
    tile = Tile(
        fingerprint,
        header.width,
        header.height,
        position,
        dtype.str,
        samples.units,
        samples.lossy,
        whole.brightest,
        whole.sums.shape,
        has_white,
        tuple(bool(side.mean() >= _SHORTEST_COLLAR) for side in sides),
        model_size,
        header.band,
    )
    head = json.dumps({"format": FORMAT} | asdict(tile)).encode()
    means = (_means(each, _stored_type(dtype)).tobytes() for each in kept)
    covers = b"".join(cv2.convertScaleAbs(each.cover, alpha=255).tobytes() for each in kept)
    return b"".join([head, b"\n", *means, zlib.compress(covers, 1)])


def _with_ones(means: np.ndarray) -> np.ndarray:
    layers = [means, np.ones((*means.shape[:2], 1), np.float32)]
    return cv2.merge(layers) if means.shape[2] == 3 else np.dstack(layers)  # OpenCV's is faster


def _cells(header: Header, model_size: int, among: int) -> list[int]:
    """The rows and columns of a tile's copy."""
    sides = header.height, header.width
    if header.band:  # it is surveyed whole, and never as part of a larger picture
        return [min(length, model_size * (1 if header.band.camera else 6)) for length in sides]
    count = len(header.wavelengths)
    coarser = next(factor for most, factor in _COARSER_BY_BANDS if count <= most)
    least = next(cells for most, cells in _CELLS_AMONG if among <= most) // coarser
    return [min(n, max(least, n // _LARGEST_CELL // coarser), _MOST_CELLS // coarser) for n in sides]


def _means(reducer: Reducer, dtype: np.dtype) -> np.ndarray:
    means = reducer.sums if reducer.cover.min() > 1 - 1e-6 else reducer.sums / reducer.cover.clip(min=1e-6)
    return (means if dtype.kind == "f" else np.rint(means)).astype(dtype)


def _stored_type(dtype: np.dtype) -> np.dtype:
    return np.dtype("<f4") if dtype.kind == "f" else dtype.newbyteorder("<")


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}


def _area_means(values: np.ndarray, edges: np.ndarray, pixels: float) -> np.ndarray:
    """The mean of the rows between each two edges, with nothing outside them. A row stands for `pixels`.

    A row that an edge cuts is taken to slope toward its neighbours. Taken as level, it would blur the
    result, and to a model that looks like more haze.
    """
    inside, last = edges.clip(0, len(values)), len(values) - 1
    rows = inside.astype(int).clip(max=last)
    totals = np.add.reduceat(values, rows, axis=0)[:-1] * (np.diff(rows) > 0)[:, None, None]
    part = (inside - rows).astype(np.float32)[:, None, None]
    before, after = values[(rows - 1).clip(min=0)], values[(rows + 1).clip(max=last)]
    cut = values[rows]
    is_whole = (before[..., -1:] == cut[..., -1:]) & (after[..., -1:] == cut[..., -1:])
    cut = cut * part - (after - before) * (is_whole * (part * (1 - part) * (1 - pixels**-2) / 4))
    return (totals + np.diff(cut, axis=0)) / np.diff(edges).astype(np.float32)[:, None, None]
