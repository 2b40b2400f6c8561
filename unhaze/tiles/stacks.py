"""Captures and scenes that have a file for each band: the survey of them all, and each file's field."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from unhaze.core.field import Field
from unhaze.core.report import Reason
from unhaze.core.spectrum import is_absorbed
from unhaze.core.verdict import Verdict
from unhaze.formats.source import BandOf
from unhaze.pixels.kernels import Window, resize
from unhaze.pixels.levels import Levels, Units
from unhaze.pixels.samples import Samples
from unhaze.pixels.survey import Survey, Surveyor
from unhaze.tiles.mosaic import Load
from unhaze.tiles.terms import TileTerms
from unhaze.tiles.tile import Tile


def find_stacks(tiles: Mapping[str, Tile]) -> list["Stack"]:
    """Those of two bands or more, in the order in which each camera took them."""
    groups: dict[tuple[str, str], dict[str, tuple[Tile, BandOf]]] = {}
    for name, tile in sorted(tiles.items(), key=lambda pair: (pair[1].units.wavelengths, pair[0])):
        if tile.band:
            groups.setdefault((tile.band.key, tile.dtype), {})[name] = tile, tile.band
    stacks = [Stack(files) for files in groups.values()]
    several = [stack for stack in stacks if len(set(stack.units.wavelengths)) > 1]
    return sorted(several, key=lambda stack: (stack.first.camera, stack.first.time, stack.names))


@dataclass(frozen=True, eq=False)
class Stack:
    """Its files cover the same ground, whatever their sizes, and come in the order of their wavelengths."""

    files: Mapping[str, tuple[Tile, BandOf]]

    @property
    def names(self) -> list[str]:
        return list(self.files)

    @property
    def first(self) -> BandOf:
        return next(iter(self.files.values()))[1]

    @property
    def units(self) -> Units:
        each = [tile.units for tile, _ in self.files.values()]
        is_comparable = len({(b.calibration, t.units.is_reflectance) for t, b in self.files.values()}) == 1
        scale = tuple(one.scale[0] if is_comparable else 1 for one in each)
        return Units(
            scale,
            tuple(one.offset[0] * new / one.scale[0] for one, new in zip(each, scale, strict=True)),
            from_satellite=each[0].from_satellite,
            wavelengths=tuple(one.wavelengths[0] for one in each),
            is_reflectance=is_comparable and each[0].is_reflectance,
        )

    def survey(self, load: Load) -> tuple[Survey, Levels] | None:
        """As one camera with an even response would see it. None if no ground shows in every band."""
        tiles, units = [tile for tile, _ in self.files.values()], self.units
        finest, samples = (
            max(tiles, key=lambda tile: tile.width),
            Samples(tuple(range(len(tiles))), units=units),
        )
        surveyor = Surveyor(finest.height, finest.width, finest.model_size, samples, not self.first.camera)
        rows, columns = surveyor.cover.shape[:2]
        means, cover = np.empty_like(surveyor.sums), np.ones_like(surveyor.cover)
        for n, (name, (tile, band)) in enumerate(self.files.items()):
            values = tile.ground(load(name)).between(
                np.linspace(0, 1, rows + 1), np.linspace(0, 1, columns + 1)
            )
            black = -units.offset[n] / units.scale[n]
            light = values[..., :1] / values[..., 1:].clip(min=1e-6) - black
            means[..., n : n + 1] = black + light / _response(band, rows, columns)
            cover = np.minimum(cover, values[..., 1:])
        surveyor.add((Window(0, 0, rows, columns), means * cover, cover, max(t.brightest for t in tiles)))
        return surveyor.finish(np.dtype(finest.dtype))

    def cut(self, field: Field, verdict: Verdict, levels: Levels) -> Iterator[tuple[str, Field, TileTerms]]:
        """Each file's band of the field, vignetted as the file is."""
        field = Field.identity(len(self.files)) if verdict.reason else field
        rows, columns = field.gain.shape[:2]
        for n, (name, (tile, band)) in enumerate(self.files.items()):
            own = field.of_bands([n])
            its_verdict = Verdict(Reason.NOT_GROUND) if is_absorbed(tile.units.wavelengths[0]) else verdict
            high = (
                min(levels.high, 2**tile.units.bits - 1)
                if tile.dtype[1] != "f" and tile.units.bits
                else levels.high
            )
            terms = TileTerms(
                its_verdict, replace(levels.of_bands([n]), high=high), (), (0, 0, rows, columns)
            )
            yield name, Field(own.gain, own.offset * _response(band, rows, columns)), terms


def _response(band: BandOf, rows: int, columns: int) -> np.ndarray:
    side = math.isqrt(len(band.response)) or 1
    return resize(np.array(band.response or [1], np.float32).reshape(side, side, 1), columns, rows)
