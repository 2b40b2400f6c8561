"""A video frame's own Y, Cb and Cr planes: their thumbnail, and a field applied to them in one pass.

Converting to RGB and back would take longer than everything else, and round twice.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from unhaze.core.field import Field
from unhaze.pixels import loops
from unhaze.pixels.kernels import resize
from unhaze.pixels.survey import Survey

BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)
"""The shares of red and of blue in luma."""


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

    A chroma sample covers `across` pixels of a row, which is 1 or 2. `time` is in seconds.
    """

    luma: np.ndarray
    blue: np.ndarray
    red: np.ndarray
    width: int
    across: int
    coding: Coding
    time: float = 0.0

    def survey(self, size: int) -> Survey:
        widths = self.width, *[self.width // self.across] * 2
        planes = zip((self.luma, self.blue, self.red), widths, strict=True)
        small = cv2.merge([resize(plane[..., None], size, size, used) for plane, used in planes])
        return Survey(cv2.transform(small, self.coding.matrices[0]).clip(0, 1))

    def apply(self, field: Field) -> None:
        """Correct the planes in place."""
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
