"""A video frame's own Y, Cb and Cr planes: their thumbnail, and a field applied to them in one pass.

Converting to RGB and back would take longer than everything else, and round twice.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from unhaze.core.field import Field
from unhaze.pixels import loops
from unhaze.pixels.borders import find_inside
from unhaze.pixels.kernels import resize
from unhaze.pixels.samples import Samples
from unhaze.pixels.survey import Survey

BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)
"""The shares of red and of blue in luma."""

_NO_BARS = (0, 0, 0, 0)
_FLAT_BAR = 2.5  # 8-bit levels, which allow for a codec's ringing


@dataclass(frozen=True)
class Coding:
    bits: int
    full_range: bool
    weights: tuple[float, float]

    @property
    def zero(self) -> np.ndarray:
        """The Y, Cb and Cr of black."""
        return np.array([0 if self.full_range else 16, 128, 128]) * 2.0 ** (self.bits - 8)

    @property
    def from_rgb(self) -> np.ndarray:
        """3 × 3: from RGB in 0..1 to Y, Cb and Cr less `zero`."""
        red, blue = self.weights
        luma = np.array([red, 1 - red - blue, blue])
        rows = [luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)]
        spans = [2**self.bits - 1] * 3 if self.full_range else [n << self.bits - 8 for n in (219, 224, 224)]
        return np.array(rows) * np.array(spans)[:, None]

    @property
    def matrices(self) -> np.ndarray:
        """2 × 3 × 4: from samples to RGB and back, each with the constant that is added."""
        to_rgb = np.linalg.inv(self.from_rgb)
        pair = np.column_stack([to_rgb, -to_rgb @ self.zero]), np.column_stack([self.from_rgb, self.zero])
        return np.array(pair, np.float32)


@dataclass(frozen=True)
class Planes:
    """Three contiguous uint8 or uint16 arrays, whose rows may be padded beyond the frame's `width`.

    A chroma sample covers `across` pixels of a row, which is 1 or 2. `time` is in seconds. `bars` are the
    pixels at the top, left, bottom and right that take no part.
    """

    luma: np.ndarray
    blue: np.ndarray
    red: np.ndarray
    width: int
    across: int
    coding: Coding
    time: float = 0.0
    bars: tuple[int, ...] = _NO_BARS

    def between_bars(self, earlier: "Planes | None") -> "Planes":
        """With its letterbox bars. An `earlier` frame's hold while they are flat, so as not to flicker."""
        luma = self.luma[:, : self.width]
        luma = luma if self.coding.bits == 8 else (luma >> self.coding.bits - 8).astype(np.uint8)
        inside = find_inside(luma[..., None], Samples((0,), lossy=True)) or (0, 0, 1, 1)
        found = np.rint(np.abs(np.subtract(inside, (0, 0, 1, 1))) * (luma.shape * 2)).astype(int).tolist()
        sides = zip(
            (luma, luma.T, luma[::-1], luma.T[::-1]), earlier.bars if earlier else _NO_BARS, strict=True
        )
        held = [bar if bar and _is_flat(rows[:bar]) else 0 for rows, bar in sides]
        top, left, bottom, right = bars = tuple(map(max, found, held))
        return (
            replace(self, bars=bars) if min(len(luma) - top - bottom, self.width - left - right) > 4 else self
        )

    def survey(self, size: int) -> Survey:
        if any(self.bars):
            return self._part(*self._chroma_inside(wholly=True)).survey(size)
        widths = self.width, *[self.width // self.across] * 2
        planes = zip((self.luma, self.blue, self.red), widths, strict=True)
        small = cv2.merge([resize(plane[..., None], size, size, used) for plane, used in planes])
        return Survey(cv2.transform(small, self.coding.matrices[0]).clip(0, 1))

    def apply(self, field: Field) -> None:
        """Correct the planes in place."""
        if any(self.bars):
            self._apply_between_bars(field)
            return
        planes, height, width = (self.luma, self.blue, self.red), len(self.blue), self.width // self.across
        wide_enough = self.luma.shape[1] >= self.width and self.blue.shape[1] >= width
        if len(self.luma) % height or self.red.shape != self.blue.shape or not wide_enough:
            raise ValueError("the planes must be of sizes that divide")
        # Each row of cells becomes six rows, of gains then offsets, as wide as the chroma.
        cells = np.concatenate([field.gain, field.offset], axis=2).transpose(0, 2, 1)
        cells = np.concatenate([cells, cells[-1:]], dtype=np.float32)
        wide = cv2.resize(cells.reshape(-1, cells.shape[2]), (width, 6 * len(cells))).reshape(-1, 6, width)
        rows = np.clip((np.arange(height) + 0.5) * (len(cells) - 1) / height - 0.5, 0, len(cells) - 2)
        largest, work = np.float32(2**self.coding.bits - 1), np.empty(9 * loops.RUN, np.float32)
        loops.correct_planes(planes, self.across, wide, np.float32(rows), self.coding.matrices, largest, work)

    def _apply_between_bars(self, field: Field) -> None:
        rows, columns = self._chroma_inside(wholly=False)
        part, (top, left, bottom, right) = self._part(rows, columns), self.bars
        part.apply(field)
        self.blue[rows, columns], self.red[rows, columns] = part.blue, part.red
        inside = self.luma[top : len(self.luma) - bottom, left : self.width - right]
        inside[:] = part.luma[top % self._down :, left % self.across :][: len(inside), : inside.shape[1]]

    @property
    def _down(self) -> int:
        return len(self.luma) // len(self.blue)

    def _chroma_inside(self, wholly: bool) -> tuple[slice, slice]:
        """The chroma samples that lie between the bars, wholly or in part."""
        steps = (self._down, self.across) * 2
        top, left, bottom, right = (
            (bar + wholly * (n - 1)) // n for bar, n in zip(self.bars, steps, strict=True)
        )
        return np.s_[top : len(self.blue) - bottom, left : self.width // self.across - right]

    def _part(self, rows: slice, columns: slice) -> "Planes":
        """A copy of those chroma samples, and of the luma that they cover."""
        down, across = self._down, self.across
        luma = self.luma[rows.start * down : rows.stop * down, columns.start * across : columns.stop * across]
        blue, red = (plane[rows, columns].copy() for plane in (self.blue, self.red))
        return Planes(luma.copy(), blue, red, luma.shape[1], across, self.coding, self.time)


def _is_flat(rows: np.ndarray) -> bool:
    some = rows[:, :: max(rows.shape[1] // 256, 1)].astype(np.float32)
    return bool(np.abs(some - np.median(some[0])).mean(axis=1).max() <= _FLAT_BAR)
