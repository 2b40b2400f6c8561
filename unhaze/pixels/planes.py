"""A video frame's own Y, Cb and Cr planes: their thumbnail, and a field applied to them in one pass.

Converting to RGB and back would take longer than everything else, and round twice.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce

import cv2
import numpy as np
from llvmlite.ir import IntType, Undefined, Value, VectorType

from unhaze import jit
from unhaze.core.field import Field
from unhaze.jit import FLOAT, INT, POINTER, Code
from unhaze.pixels.kernels import resize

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


@dataclass(frozen=True)
class Planes:
    """Three uint8 or uint16 arrays whose rows may be padded. Chroma has half or all of each side of luma."""

    luma: np.ndarray
    blue: np.ndarray
    red: np.ndarray
    coding: Coding

    def thumbnail(self, size: int) -> np.ndarray:
        """size × size × 3 float32 RGB in 0..1."""
        small = cv2.merge(
            [resize(plane[..., None], size, size) for plane in (self.luma, self.blue, self.red)]
        )
        to_rgb = np.linalg.inv(self.coding.from_rgb)
        return cv2.transform(small, np.column_stack([to_rgb, -to_rgb @ self.coding.zero])).clip(0, 1)

    def apply(self, field: Field) -> None:
        """Correct the planes in place."""
        planes, (height, width) = (self.luma, self.blue, self.red), self.blue.shape
        down, across = self.luma.shape[0] // height, self.luma.shape[1] // width
        fits = self.luma.shape == (down * height, across * width) and self.red.shape == self.blue.shape
        kinds = {(plane.dtype, plane.strides[1], plane.flags.writeable) for plane in planes}
        if not fits or kinds != {(self.luma.dtype, self.luma.itemsize, True)}:
            raise ValueError("the planes must be writable, of one type, and of sizes that divide")
        # Each row of cells becomes six rows, of gains then offsets, as wide as the chroma.
        cells = np.concatenate([field.gain, field.offset], axis=2).transpose(0, 2, 1)
        cells = np.concatenate([cells, cells[-1:]], dtype=np.float32)
        wide = cv2.resize(cells.reshape(-1, cells.shape[2]), (width, 6 * len(cells)))
        position = np.clip((np.arange(height) + 0.5) * (len(cells) - 1) / height - 0.5, 0, len(cells) - 2)
        rows = position.astype(np.int64), (position % 1).astype(np.float32)
        strided = [part for plane in planes for part in (plane, plane.strides[0] // plane.itemsize)]
        jit.call(_kernel(self.coding, down, across), self.luma.dtype, height, width, wide, *rows, *strided)


@cache
def _kernel(coding: Coding, down: int, across: int) -> Callable[[Code], None]:
    forward, zero, largest = coding.from_rgb, coding.zero, 2.0**coding.bits - 1
    backward = np.linalg.inv(forward)

    def kernel(code: Code) -> None:
        height, width, wide, tops, blend, luma, luma_step, *chroma = code.begin(
            INT, INT, POINTER, POINTER, POINTER, *(POINTER, INT) * 3
        )

        def weigh(values: list[Value], weights: np.ndarray, total: Value | float) -> Value:
            total = total if isinstance(total, Value) else code.repeat(float(total))
            for value, weight in zip(values, weights, strict=True):
                total = code.multiply_add(value, code.repeat(float(np.float32(weight))), total)
            return total

        def pick(first: Value, second: Value, lanes: np.ndarray) -> Value:
            return code.shuffle_vector(first, second, VectorType(IntType(32), len(lanes))(lanes.tolist()))

        with code.loop(height) as y:
            for x in code.along_row(width):  # each lane is a chroma sample
                top, share = code.item(tops, y, INT), code.repeat(code.item(blend, y))
                cells = [code.read(wide, code.at(code.at(top, INT(6), INT(n)), width, x)) for n in range(12)]
                field = [
                    code.multiply_add(share, code.fsub(cells[n + 6], cells[n]), cells[n]) for n in range(6)
                ]
                places = [(chroma[n], code.at(y, chroma[n + 1], x)) for n in (0, 2)]
                colour = [code.read(*place, code.sample) for place in places]
                tints = [weigh(colour, row[1:], -row @ zero) for row in backward]

                results, lanes = [], np.arange(code.lanes * across)
                for line in range(down):
                    place = code.at(code.at(y, INT(down), INT(line)), luma_step, code.mul(x, INT(across)))
                    mixed = code.items(luma, place, code.sample, len(lanes))
                    lumas = []
                    for phase in range(across):
                        level = pick(mixed, mixed.type(Undefined), lanes[phase::across])
                        level = code.uitofp(level, VectorType(FLOAT, code.lanes))
                        rgb = [weigh([level], backward[n, :1], tints[n]) for n in range(3)]
                        rgb = [code.multiply_add(field[n], rgb[n], field[n + 3]) for n in range(3)]
                        results.append([code.clip(channel, 1.0) for channel in rgb])
                        lumas.append(code.saturate(weigh(results[-1], forward[0], zero[0] + 0.5), largest))
                    code.write(
                        luma, place, pick(lumas[0], lumas[-1], lanes // across + lanes % across * code.lanes)
                    )
                sums = [reduce(code.fadd, channel) for channel in zip(*results, strict=True)]
                for n, where in enumerate(places, 1):
                    code.write(
                        *where, code.saturate(weigh(sums, forward[n] / len(results), zero[n] + 0.5), largest)
                    )

    return kernel
