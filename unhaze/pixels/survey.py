"""A reduced copy of a picture's ground, which is all that a model sees of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from unhaze.core.spectrum import Spectrum
from unhaze.pixels.kernels import Placement, Window, resize, resize_part
from unhaze.pixels.levels import Levels, Units
from unhaze.pixels.samples import Samples, where_set

# The network learnt from whole frames and crops of them. So the largest frame is taken whole, and a mosaic
# in windows the size of an ordinary one, which grow only to keep the reduced copy within bounds.
LARGEST_FRAME = 8192
WINDOW = 4096
MAX_REDUCED_PIXELS = 3072**2

# How far a collar's colour leaks into the ground, in pixels: by resampling, or across a JPEG block.
_RIM, _LOSSY_RIM = 2, 16
_SMALLEST_COLLAR = 0.002  # of a window; smaller black patches are shadows
_MOST_WINDOWS_ALONG = 64
_MOST_BANDS_IN_FINE_CELLS = 32

Share = tuple[Window, np.ndarray, np.ndarray, float]


@dataclass(frozen=True, eq=False)
class Survey:
    """`means` is h × w × bands float32, from 0 at black to 1 at white. `known` marks the cells with ground.

    `window` is the rows and columns that a model should see at once, if that is not all. `in_full` says
    that the picture is no larger than a thumbnail. `spectrum` is for bands that are not colours.
    """

    means: np.ndarray
    known: np.ndarray | None = None
    window: tuple[int, int] | None = None
    in_full: bool = False
    spectrum: Spectrum | None = None

    def thumbnail(self, size: int, part: tuple[slice, slice] = np.s_[:, :]) -> np.ndarray:
        """size × size × bands. The ground is mirrored into any holes, since a flat patch looks like haze."""
        means = self.means[part]
        if self.known is None or self.known[part].all():
            return means if means.shape[:2] == (size, size) else resize(means, size, size)
        known = self.known[part][..., None]
        cover = resize(known.view(np.uint8), size, size)
        small = resize(means * known, size, size) / np.maximum(cover, 1e-12)
        return _mirror_into_holes(small, cover[..., 0] > 0)


def window_side(height: int, width: int, size: int, bands: int = 3) -> int:
    """In the picture's pixels, for a network whose thumbnails have that `size`."""
    if max(height, width) <= LARGEST_FRAME:
        return max(height, width)
    for_area = math.ceil(size * math.sqrt(height * width * max(bands / 3, 1) / MAX_REDUCED_PIXELS))
    return max(WINDOW, for_area, max(height, width) // _MOST_WINDOWS_ALONG)


class Reducer:
    """Gathers the ground of a `height` × `width` picture, chunk by chunk, into a `grid` of rows and columns.

    `sums` are in stored units. They and `cover` count each pixel by its share of a cell.
    """

    def __init__(self, height: int, width: int, grid: Sequence[int], samples: Samples) -> None:
        self._size, self._samples = (height, width), samples
        self.sums = np.zeros((*grid, len(samples.colours)), np.float32)
        self.cover = np.zeros((*grid, 1), np.float32)
        self.brightest = 0.0

    def measure(self, window: Window, pixels: np.ndarray, mask: np.ndarray | None = None) -> Share:
        """A chunk's share, to give to `add`. Any thread may call this."""
        place, grid = Placement(window.top, window.left, *self._size), self.sums.shape[1::-1]
        rgb = self._samples.colours_of(pixels)
        ground = self._samples.ground(pixels, rgb, mask, place)
        if ground is None:
            down = resize_part(
                np.ones((len(rgb), 1, 1), np.uint8), place._replace(left=0, width=1), 1, grid[1]
            )
            row = np.ones((1, rgb.shape[1], 1), np.uint8)
            cover = down[1] * resize_part(row, place._replace(top=0, height=1), grid[0], 1)[1]
        else:
            rgb, cover = where_set(rgb, ground), resize_part(ground[..., None], place, *grid)[1]
        return *resize_part(rgb, place, *grid), cover, 255.0 if rgb.dtype == np.uint8 else float(rgb.max())

    def add(self, share: Share) -> None:
        cells, sums, cover, brightest = share
        self.sums[cells.slices] += sums
        self.cover[cells.slices] += cover
        self.brightest = max(self.brightest, brightest)


class Surveyor(Reducer):
    """Gathers the survey of a `height` × `width` picture, chunk by chunk, for thumbnails of `size`.

    `side` is that of a window, if the pixels are an overview's and not the picture's own.
    """

    def __init__(
        self, height: int, width: int, size: int, samples: Samples, masked: bool, side: int | None = None
    ) -> None:
        side = side or window_side(height, width, size, len(samples.colours))
        self._in_full, is_whole = max(height, width) <= size, side >= max(height, width)
        # Finer cells leave a sharp thumbnail when a border has been cut away.
        may_be_cut = is_whole and (masked or not samples.is_all_ground)
        cells = size * (3 if may_be_cut and len(samples.colours) <= _MOST_BANDS_IN_FINE_CELLS else 1)
        shape = [min(length, round(cells * length / min(side, length))) for length in (height, width)]
        super().__init__(height, width, shape, samples)
        rows, columns = (min(cells, side, length) for length in self._size)
        self._window = None if is_whole else (rows, columns)

    def finish(self, dtype: np.dtype) -> tuple[Survey, Levels] | None:
        """The survey, and the levels that it is measured in. None if there was no ground."""
        known, units = self.cover[..., 0] > 1e-6, self._samples.units
        if not known.any():
            return None
        if not known.all():
            known = self._without_rim(known)
        means = np.divide(self.sums, self.cover.clip(min=1e-6), out=self.sums)
        levels = plain_levels(dtype, units)
        if levels is None:
            some = np.flatnonzero(known)[:: 1 + known.size // 2**16]
            levels = Levels.find(means.reshape(known.size, -1)[some], self.brightest, dtype, units)
        shown = np.minimum(levels.shown(means), 1)
        spectrum = levels.spectrum(dtype, units)
        return Survey(shown, None if known.all() else known, self._window, self._in_full, spectrum), levels

    def _without_rim(self, known: np.ndarray) -> np.ndarray:
        """Leave out the ground next to a collar: a few pixels darkened by it would pass for clear air."""
        _, labels, stats, _ = cv2.connectedComponentsWithStats((~known).view(np.uint8))
        is_collar = stats[:, cv2.CC_STAT_AREA] >= _SMALLEST_COLLAR * math.prod(self._window or known.shape)
        is_collar[0] = False
        rim = _LOSSY_RIM if self._samples.lossy and not self._samples.inside else _RIM
        reach = [
            2 * math.ceil(rim * n / length) + 3 for n, length in zip(known.shape, self._size, strict=True)
        ]
        collar = is_collar[np.asarray(labels, np.int32)].view(np.uint8)
        inner = known & (cv2.dilate(collar, np.ones(reach, np.uint8)) == 0)
        return inner if inner.any() else known


def plain_levels(dtype: np.dtype, units: Units) -> Levels | None:
    """Those of an ordinary 8-bit picture, which are known without looking at it."""
    is_plain = (
        dtype == np.uint8
        and not any(units.offset)
        and min(units.scale) == 1
        and not (units.linear or units.wavelengths)
    )
    return Levels.of_type(dtype) if is_plain else None


def _mirror_into_holes(small: np.ndarray, known: np.ndarray) -> np.ndarray:
    while not known.all():
        _, labels = cv2.distanceTransformWithLabels(
            (~known).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        places = np.zeros((labels.max() + 1, 2), np.int64)
        places[labels[known]] = np.argwhere(known)
        holes, edge = np.argwhere(~known), places[labels[~known]]
        mirrored = np.clip(2 * edge - holes, 0, len(known) - 1)
        ready = known[tuple(mirrored.T)]
        if ready.sum() < 0.02 * len(holes):  # too little to mirror: spread the edge's colours
            mirrored, ready = edge, np.ones_like(ready)
        filled = tuple(holes[ready].T)
        small[filled] = small[tuple(mirrored[ready].T)]
        known[filled] = True
    return small
