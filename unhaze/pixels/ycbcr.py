"""RGB to JPEG's subsampled planes in one pass. libjpeg-turbo takes two, and twice the time."""

from collections.abc import Callable
from functools import cache, reduce

import numpy as np
from llvmlite.ir import IntType, Undefined, Value, VectorType

from unhaze import jit
from unhaze.jit import INT, POINTER, Code

_SHARING = {"444": (1, 1), "422": (1, 2), "420": (2, 2)}  # the rows and columns of one chroma sample

_PREFETCH_BYTES = 4096


def can_split(height: int, width: int, layout: str) -> bool:
    return layout in _SHARING and height % _SHARING[layout][0] == width % _SHARING[layout][1] == 0


def planes(pixels: np.ndarray, layout: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Y, Cb and Cr (uint8, full range) of H × W × 3 uint8 RGB, of a size that `can_split`."""
    pixels, (rows, columns) = np.ascontiguousarray(pixels), _SHARING[layout]
    height, width, channels = pixels.shape
    if pixels.dtype != np.uint8 or channels != 3 or not can_split(height, width, layout):
        raise ValueError("expected 8-bit RGB pixels in whole chroma samples")
    # One allocation: two of this size cost a 20 MP frame about 8 ms more.
    block = np.empty(height * width + 2 * height * width // (rows * columns), np.uint8)
    luma = block[: height * width].reshape(height, width)
    blue, red = block[height * width :].reshape(2, height // rows, width // columns)
    jit.call(_kernel(rows, columns), pixels.dtype, pixels, *blue.shape, luma, blue, red)
    return luma, blue, red


@cache
def _kernel(rows: int, columns: int) -> Callable[[Code], None]:
    def kernel(code: Code) -> None:
        pixels, height, width, luma, blue, red = code.begin(POINTER, INT, INT, POINTER, POINTER, POINTER)
        with code.loop(height) as y:
            for x in code.along_row(width):  # each lane is a chroma sample
                pairs = []
                for row in range(rows):
                    place = code.mul(code.at(code.at(y, INT(rows), INT(row)), width, x), INT(columns))
                    rgb = _read_channels(code, pixels, place, columns * code.lanes)
                    wide = [code.shl(code.zext(c, _like(c, 16)), _every(_like(c, 16), 8)) for c in rgb]
                    code.write(luma, place, _weigh(code, wide, (0.299, 0.587, 0.114), 0))
                    pairs.append(
                        [
                            _add_neighbours(code, c) if columns == 2 else code.zext(c, _like(c, 16))
                            for c in rgb
                        ]
                    )
                sums = [reduce(code.add, channel) for channel in zip(*pairs, strict=True)]
                means = [code.shl(total, _every(total.type, 10 - rows - columns)) for total in sums]
                code.write(blue, code.at(y, width, x), _weigh(code, means, (-0.168736, -0.331264, 0.5), 128))
                code.write(red, code.at(y, width, x), _weigh(code, means, (0.5, -0.418688, -0.081312), 128))

    return kernel


def _read_channels(code: Code, pixels: Value, place: Value, count: int) -> list[Value]:
    """The red, green and blue bytes of `count` pixels."""
    for ahead in range(_PREFETCH_BYTES, _PREFETCH_BYTES + 3 * count, 64):
        code.prefetch(pixels, code.at(place, INT(3), INT(ahead)), code.sample)
    mixed = code.items(pixels, code.mul(place, INT(3)), code.sample, 3 * count)
    picks = (VectorType(IntType(32), count)(list(range(first, 3 * count, 3))) for first in range(3))
    return [code.shuffle_vector(mixed, mixed.type(Undefined), pick) for pick in picks]


def _add_neighbours(code: Code, octets: Value) -> Value:
    pairs = code.bitcast(octets, VectorType(IntType(16), octets.type.count // 2))
    return code.add(code.and_(pairs, _every(pairs.type, 255)), code.lshr(pairs, _every(pairs.type, 8)))


def _weigh(code: Code, channels: list[Value], weights: tuple[float, ...], zero: int) -> Value:
    """zero + Σ weight · channel, as bytes. Channels are 16-bit, in 256ths of a level."""
    words, longs = channels[0].type, _like(channels[0], 32)
    total = _every(words, 256 * zero + 127)  # just under a half, so that pure blue's 255.5 does not wrap
    for channel, weight in zip(channels, weights, strict=True):
        product = code.mul(code.zext(channel, longs), _every(longs, round(abs(weight) * 2**16)))
        term = code.trunc(code.lshr(product, _every(longs, 16)), words)
        total = code.add(total, term) if weight > 0 else code.sub(total, term)
    return code.trunc(code.lshr(total, _every(words, 8)), _like(total, 8))


def _like(vector: Value, bits: int) -> VectorType:
    return VectorType(IntType(bits), vector.type.count)


def _every(kind: VectorType, number: int) -> Value:
    return kind([number] * kind.count)
