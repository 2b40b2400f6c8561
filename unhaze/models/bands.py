"""How any number of bands is put to a network whose input has one shape.

The picture is cut into cells, and each band is known by its darkest, mean and brightest value in each. The
haze is found in a few anchor bands, and then the network answers for `ASKED` bands at a time.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unhaze.core.spectrum import CIRRUS, LONGEST, SHORTEST, Kind, Spectrum, nearest


class Anchor(NamedTuple):
    """It is the band nearest to `centre` of those from `start` to `end`, in nm."""

    centre: float
    start: float
    end: float


ANCHORS = {
    "blue": Anchor(485, 440, 520),
    "green": Anchor(560, 520, 600),
    "red": Anchor(665, 600, 695),
    "edge": Anchor(712, 695, 760),
    "nir": Anchor(842, 760, 1350),
    "coastal": Anchor(443, SHORTEST, 460),
    "swir1": Anchor(1610, 1425, 1815),
    "swir2": Anchor(2200, 1950, LONGEST),
    "cirrus": Anchor(1375, *CIRRUS),
}
ASKED = 16
CELL = 4
"""The side of a cell, in a thumbnail's pixels."""
PLANES = 4 * (len(ANCHORS) + ASKED) + len(Kind)
"""Each band has its three values, then its wavelength over LONGEST. One plane for each Kind follows."""


def find_anchors(wavelengths: Sequence[float]) -> list[int | None]:
    """The index of each anchor's band. No band serves twice."""
    left, found = list(wavelengths), []
    for anchor in ANCHORS.values():
        found.append(index := nearest(left, *anchor))
        if index is not None:
            left[index] = 0
    return found


def to_cells(thumbnail: np.ndarray) -> np.ndarray:
    """S × S × bands to bands × 3 × s × s: the darkest, the mean and the brightest of each cell."""
    side = len(thumbnail) // CELL
    pixels = thumbnail.reshape(side, CELL, side, CELL, -1).transpose(1, 3, 4, 0, 2)
    pixels = pixels.reshape(CELL * CELL, -1, side, side)
    return np.stack([pixels.min(axis=0), pixels.mean(axis=0), pixels.max(axis=0)], axis=1)


def questions(thumbnail: np.ndarray, spectrum: Spectrum) -> Iterator[np.ndarray]:
    """The network's inputs, each s × s × PLANES, which ask about the bands in their order."""
    cells = to_cells(thumbnail)
    count, side = len(cells), cells.shape[-1]
    bands = np.zeros((count + 1, 4, side, side), np.float32)  # the last stands for any that is absent
    bands[:count, :3] = cells
    bands[:count, 3] = np.reshape(spectrum.wavelengths, (-1, 1, 1)) / LONGEST
    anchors = [count if index is None else index for index in find_anchors(spectrum.wavelengths)]
    kind = np.zeros((len(Kind), side, side), np.float32)
    kind[list(Kind).index(spectrum.kind)] = 1
    for start in range(0, count, ASKED):
        chosen = bands[[*anchors, *np.arange(start, start + ASKED).clip(max=count)]]
        yield np.concatenate([chosen.reshape(-1, side, side), kind]).transpose(1, 2, 0)
