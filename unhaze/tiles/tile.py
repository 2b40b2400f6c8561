"""What is kept of a tile between the pass that looks at it and the pass that corrects it."""

import json
import math
import zlib
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from unhaze.formats.position import Position
from unhaze.formats.source import Header, Joinable
from unhaze.pixels.borders import collar_values
from unhaze.pixels.levels import Units
from unhaze.pixels.samples import LOSSY_MARGIN
from unhaze.pixels.survey import Reducer

FORMAT = 101
"""A tile is stored where a frame's estimate is. Counting from 101, neither is ever read as the other."""

# Cells must be well finer than those of any mosaic that the tile may turn out to be part of.
_CELLS, _MOST_CELLS, _LARGEST_CELL = 512, 2048, 8
_SHORTEST_COLLAR = 0.05  # of a side


@dataclass(frozen=True, eq=False)
class Ground:
    """h × w × bands `means` in the tile's own type and units, and h × w × 1 `cover` from 0 to 255."""

    means: np.ndarray
    cover: np.ndarray

    @classmethod
    def of(cls, reducer: Reducer, dtype: np.dtype) -> "Ground":
        means = reducer.sums / reducer.cover.clip(min=1e-6)
        means = means if dtype.kind == "f" else np.rint(means).astype(dtype)
        return cls(means, np.rint(reducer.cover * 255).astype(np.uint8))

    def between(self, down: np.ndarray, across: np.ndarray) -> np.ndarray:
        """The sums by band, and last the cover, of other cells, each as a share of that cell.

        `down` and `across` are their edges, where the tile runs from 0 to 1. They may lie outside it.
        """
        edges = [each * count for each, count in zip((down, across), self.cover.shape, strict=False)]
        part = tuple(slice(max(math.floor(each[0]), 0), max(math.ceil(each[-1]), 1)) for each in edges)
        cover = self.cover[part] / np.float32(255)
        values = np.concatenate([self.means[part] * cover, cover], axis=2)
        for each, kept in zip(edges, part, strict=True):
            values = _area_means(values, each - kept.start).swapaxes(0, 1)
        return values


@dataclass(frozen=True)
class Tile:
    """The facts by which tiles are grouped. Its ground is unpacked only when it is needed.

    `cells` is the shape of that ground's means. `white_sides` says whether white runs along its top, left,
    bottom and right, where it may be a collar. `model_size` is the side of the model's thumbnails, as the
    process that lays the tiles together may have no model to ask.
    """

    fingerprint: str
    width: int
    height: int
    position: Position
    dtype: str
    units: Units
    lossy: bool
    brightest: float
    cells: tuple[int, ...]
    white_sides: tuple[bool, ...]
    model_size: int

    @classmethod
    def unpack(cls, data: bytes) -> "Tile | None":
        """None for a frame's estimate, or a later release's format."""
        head = json.loads(data[: data.index(b"\n")], object_hook=_with_tuples)
        if head.pop("format") != FORMAT:
            return None
        return cls(**head | {"position": Position(**head["position"]), "units": Units(**head["units"])})

    def ground(self, data: bytes, without_white: bool = False) -> Ground:
        """From the same `data` as the tile itself."""
        dtype = np.dtype("<f4" if np.dtype(self.dtype).kind == "f" else self.dtype)
        (rows, columns, bands), body = self.cells, zlib.decompress(data[data.index(b"\n") + 1 :])
        copies = np.frombuffer(body, np.uint8).reshape(-1, rows, columns, bands * dtype.itemsize + 1)
        samples = np.cumsum(copies[-1 if without_white else 0], axis=0, dtype=np.uint8)
        return Ground(samples[..., :-1].copy().view(dtype), samples[..., -1:])


def pack_tile(view: Joinable, header: Header, position: Position, fingerprint: str, model_size: int) -> bytes:
    """A line of JSON, then the ground, compressed, and that without its white if white reaches an edge.

    Only the whole mosaic shows whether such white is a collar or a cloud.
    """
    cells = [
        min(length, max(_CELLS, length // _LARGEST_CELL), _MOST_CELLS)
        for length in (header.height, header.width)
    ]
    samples, (height, width), dtype, chunks = view.pixels_for(*cells)
    samples, white = samples.in_mosaic(()), max(collar_values(dtype))
    whole, not_white = (
        Reducer(height, width, cells, each) for each in (samples, replace(samples, collars=(white,)))
    )
    for chunk in chunks:
        whole.add(share := whole.measure(*chunk))
        not_white.add(not_white.measure(*chunk) if white and share[-1] >= white - LOSSY_MARGIN else share)
    is_white = (whole.cover - not_white.cover)[..., 0] > 0.5
    sides = is_white[0], is_white[:, 0], is_white[-1], is_white[:, -1]
    grounds = [Ground.of(each, dtype) for each in (whole, not_white)[: 1 + any(map(np.any, sides))]]
    tile = Tile(
        fingerprint,
        header.width,
        header.height,
        position,
        dtype.str,
        samples.units,
        samples.lossy,
        whole.brightest,
        grounds[0].means.shape,
        tuple(bool(side.mean() >= _SHORTEST_COLLAR) for side in sides),
        model_size,
    )
    stored = np.stack([np.dstack([each.means.view(np.uint8), each.cover]) for each in grounds])
    stored[:, 1:] -= stored[:, :-1].copy()
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    head = json.dumps({"format": FORMAT} | asdict(tile)).encode()
    return b"".join([head, b"\n", packer.compress(stored.data), packer.flush()])


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}


def _area_means(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The mean of the rows between each two edges, with nothing outside them."""
    inside = edges.clip(0, len(values))
    count = math.ceil(np.diff(inside).max()) + 1
    means = np.zeros((len(edges) - 1, *values.shape[1:]), np.float32)
    for step in range(count if len(values) else 0):
        rows = np.floor(inside[:-1]) + step
        share = (np.minimum(rows + 1, inside[1:]) - np.maximum(rows, inside[:-1])).clip(min=0) / np.diff(
            edges
        )
        means += values[rows.astype(int).clip(max=len(values) - 1)] * np.float32(share[:, None, None])
    return means
