"""The loops that touch every pixel, in Python that Numba compiles. Their callers check the arguments.

A picture is passed as rows of samples, H × (W · channels). Inner loops run from zero over plain rows, and
keep to 32 bits, since that is what lets the compiler use vector instructions. They are all in this one file
because Numba's cache notices a change only in the file of the function that is called.
"""

import numpy as np
from numpy import float32, int32, ndarray, uint16, uint32

from unhaze.pixels.compiler import compiled

CALM_RADIUS = 4
RUN = 512
"""How many pixels are worked on together, so that what they share stays in the fastest cache."""


@compiled
def resample(
    rows: ndarray, tops: ndarray, down: ndarray, lefts: ndarray, across: ndarray, line: ndarray, out: ndarray
) -> None:
    """out[y, x] is the sum of down[y, i] · across[x, j] · pixel[tops[y] + i, lefts[x] + j]."""
    taps, channels = down.shape[1], out.shape[2]
    for y in range(len(tops)):
        line[:] = 0
        top, weight = tops[y], down[y]
        for i in range(0, taps - 3, 4):
            a, b, c, d = rows[top + i], rows[top + i + 1], rows[top + i + 2], rows[top + i + 3]
            wa, wb, wc, wd = weight[i], weight[i + 1], weight[i + 2], weight[i + 3]
            for x in range(len(line)):
                line[x] += wa * float32(a[x]) + wb * float32(b[x]) + wc * float32(c[x]) + wd * float32(d[x])
        for i in range(taps - taps % 4, taps):
            a, wa = rows[top + i], weight[i]
            for x in range(len(line) if wa else 0):
                line[x] += wa * float32(a[x])
        for x in range(len(lefts)):
            part = line[lefts[x] * channels :]
            for channel in range(channels):
                total = float32(0)
                for j in range(across.shape[1]):
                    total += across[x, j] * part[np.uint64(j * channels + channel)]
                out[y, x, channel] = total


@compiled
def correct(
    rows: ndarray,
    cells: ndarray,
    columns: tuple[ndarray, ndarray, ndarray],
    tops: ndarray,
    shares: ndarray,
    limits: tuple[float32, float32],
    wide: ndarray,
) -> None:
    """In place, each sample becomes gain · sample + offset, rounded and held within `limits`.

    Each row of `cells` has its gains, then its offsets. `columns` gives, for each sample of a row, the cell
    on its left, the one on its right, and its share of the way between them. The rows from tops[n] lie below
    row n of the cells, each by its one of `shares`. `wide` is room for four rows.
    """
    for n in range(2):
        _widen(cells[0, n], columns, wide[2 * n])
    for band in range(len(cells) - 1):
        for n in range(2):
            above, change = wide[2 * n], wide[2 * n + 1]
            for x in range(len(above) if band else 0):
                above[x] += change[x]
            _widen(cells[band + 1, n], columns, change)
            for x in range(len(above)):
                change[x] -= above[x]
        for top in range(tops[band], tops[band + 1], 4):
            bottom = min(top + 4, tops[band + 1])
            _correct_rows(rows[top:bottom], wide, shares[top:bottom], limits[0], limits[1])


@compiled
def _widen(cells: ndarray, columns: tuple[ndarray, ndarray, ndarray], out: ndarray) -> None:
    lefts, rights, shares = columns
    for x in range(len(out)):
        out[x] = cells[lefts[x]] + shares[x] * (cells[rights[x]] - cells[lefts[x]])


@compiled
def _correct_rows(rows: ndarray, wide: ndarray, shares: ndarray, low: float32, high: float32) -> None:
    is_whole = rows.dtype.type(0.5) == 0
    # A cast drops the fraction, which rounds down only if the number is not negative.
    lift = int32(32768 if is_whole and rows.dtype.type(-1) < 0 else 0)
    extra = float32(lift + 0.5 if is_whole else 0)
    low, high = low + float32(lift), high + float32(lift)
    for start in range(0, rows.shape[1], 2 * RUN):
        end = start + 2 * RUN
        gain, gain_change = wide[0, start:end], wide[1, start:end]
        offset, offset_change = wide[2, start:end], wide[3, start:end]
        for y in range(len(rows)):
            row, share = rows[y, start:end], shares[y]
            for x in range(len(row)):
                value = (gain[x] + share * gain_change[x]) * float32(row[x])
                value += offset[x] + share * offset_change[x] + extra
                value = value if value > low else low
                value = value if value < high else high
                if is_whole:
                    row[x] = int32(value) - lift
                else:
                    row[x] = value


@compiled
def to_ycbcr(rows: ndarray, luma: ndarray, blue: ndarray, red: ndarray, sums: ndarray) -> None:
    """JFIF's equations, with each chroma sample the mean of the one, two or four pixels that it covers.

    `sums` is room for three runs of uint16. The arithmetic is in 256ths of a level.
    """
    down, across = len(luma) // len(blue), luma.shape[1] // blue.shape[1]
    pairs, scale = sums.view(uint32), uint16(256 // (down * across))
    for y in range(len(blue)):
        for start in range(0, luma.shape[1], RUN):
            count = min(luma.shape[1] - start, RUN)
            sums[:] = 0
            for line in range(y * down, (y + 1) * down):
                row, out = rows[line, 3 * start :], luma[line, start:]
                for x in range(min(count, RUN)):
                    r, g, b = row[3 * x], row[3 * x + 1], row[3 * x + 2]
                    level = _part(r << 8, 0.299) + _part(g << 8, 0.587) + _part(b << 8, 0.114)
                    out[x] = uint16(level + 129) >> 8
                    sums[x] += r
                    sums[RUN + x] += g
                    sums[2 * RUN + x] += b
            cb, cr = blue[y, start // across :], red[y, start // across :]
            for x in range(count if across == 1 else 0):
                cb[x], cr[x] = _chroma(sums[x] * scale, sums[RUN + x] * scale, sums[2 * RUN + x] * scale)
            for x in range(count // 2 if across == 2 else 0):
                r, g, b = _both(pairs[x]), _both(pairs[RUN // 2 + x]), _both(pairs[RUN + x])
                cb[x], cr[x] = _chroma(r * scale, g * scale, b * scale)


@compiled
def _part(value: int, share: float) -> uint16:
    return uint16(uint32(uint16(value)) * uint32(share * 65536 + 0.5) >> 16)


@compiled
def _both(pair: uint32) -> uint16:
    return uint16(pair + (pair >> 16))


@compiled
def _chroma(r: int, g: int, b: int) -> tuple[uint16, uint16]:
    grey = 128 * 256 + 127  # just under a half is added, so that pure blue's 255.5 does not wrap
    blue = uint16(grey - _part(r, 0.168736) - _part(g, 0.331264) + _part(b, 0.5))
    red = uint16(grey + _part(r, 0.5) - _part(g, 0.418688) - _part(b, 0.081312))
    return blue >> 8, red >> 8


@compiled
def calm(plane: ndarray, sums: ndarray, limits: ndarray, limit_rows: ndarray) -> None:
    """Move each sample toward its local mean, the less so the nearer their difference is to its limit."""
    for y in range(len(plane)):
        row, total, limit = plane[y], sums[y], limits[limit_rows[y]]
        for x in range(len(row)):
            change = float32(total[x]) * float32((2 * CALM_RADIUS + 1) ** -2.0) - float32(row[x])
            near = float32(1) - change * change / (limit[x] * limit[x] + float32(1e-9))
            near = near if near > 0 else float32(0)
            row[x] = int32(float32(row[x]) + change * near * near + float32(0.5))


@compiled
def correct_planes(
    planes: tuple[ndarray, ndarray, ndarray],
    across: int,
    wide: ndarray,
    positions: ndarray,
    matrices: ndarray,
    largest: float32,
    work: ndarray,
) -> None:
    """In place, for a video frame whose chroma samples each cover `across` pixels of a row.

    Each of `wide`'s rows of cells is three gains and three offsets, as wide as the chroma. `matrices` are
    3 × 4, to RGB and from it. `work` is room for nine runs: gains, offsets and sums of results.
    """
    luma, blue, red = planes
    down, to_rgb, from_rgb = len(luma) // len(blue), matrices[0], matrices[1]
    for y in range(len(blue)):
        above = int(positions[y])
        share = positions[y] - float32(above)
        for start in range(0, wide.shape[2], RUN):
            end = min(start + RUN, wide.shape[2])
            cb, cr = blue[y, start:end], red[y, start:end]
            for n in range(6):
                upper, lower, out = wide[above, n, start:end], wide[above + 1, n, start:end], work[n * RUN :]
                for x in range(len(cb)):
                    out[x] = upper[x] + share * (lower[x] - upper[x])
            for n in range(3):  # after this, a colour is gain · luma + offset
                ky, kb, kr, zero = to_rgb[n, 0], to_rgb[n, 1], to_rgb[n, 2], to_rgb[n, 3]
                out = work[n * RUN :]
                for x in range(min(len(cb), RUN)):
                    out[3 * RUN + x] += out[x] * (kb * float32(cb[x]) + kr * float32(cr[x]) + zero)
                    out[x] *= ky
                    out[6 * RUN + x] = 0
            for line in range(y * down, (y + 1) * down):
                _correct_luma(luma[line, start * across : end * across], across, from_rgb[0], work)
            for n, out in ((1, cb), (2, cr)):
                count = float32(down * across)
                kr, kg, kb = from_rgb[n, 0] / count, from_rgb[n, 1] / count, from_rgb[n, 2] / count
                zero = from_rgb[n, 3] + float32(0.5)
                for x in range(len(out)):
                    value = kr * work[6 * RUN + x] + kg * work[7 * RUN + x] + kb * work[8 * RUN + x] + zero
                    out[x] = int32(value if value < largest else largest)


@compiled
def _correct_luma(row: ndarray, across: int, weights: ndarray, work: ndarray) -> None:
    kr, kg, kb, zero = weights[0], weights[1], weights[2], weights[3] + float32(0.5)
    if across == 1:
        for x in range(min(len(row), RUN)):
            r, g, b = _colours(work, x, float32(row[x]))
            row[x] = int32(kr * r + kg * g + kb * b + zero)
    else:
        for x in range(min(len(row) // 2, RUN)):
            r, g, b = _colours(work, x, float32(row[2 * x]))
            left = int32(kr * r + kg * g + kb * b + zero)
            r, g, b = _colours(work, x, float32(row[2 * x + 1]))
            row[2 * x], row[2 * x + 1] = left, int32(kr * r + kg * g + kb * b + zero)


@compiled
def _colours(work: ndarray, x: int, level: float32) -> tuple[float32, float32, float32]:
    """A pixel's corrected red, green and blue, which are also added to the sums for its chroma."""
    r = _unit(work[x] * level + work[3 * RUN + x])
    g = _unit(work[RUN + x] * level + work[4 * RUN + x])
    b = _unit(work[2 * RUN + x] * level + work[5 * RUN + x])
    work[6 * RUN + x] += r
    work[7 * RUN + x] += g
    work[8 * RUN + x] += b
    return r, g, b


@compiled
def _unit(value: float32) -> float32:
    value = value if value > 0 else float32(0)
    return value if value < 1 else float32(1)
