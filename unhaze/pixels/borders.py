"""Finds the empty borders that a file does not declare: black or white collars, and letterbox bars."""

import numpy as np

from unhaze.pixels.levels import SAMPLE_TYPES
from unhaze.pixels.samples import Samples

_SHORTEST_COLLAR = 0.05  # of a side; shorter runs of black are shadows
_MOST_FADING = 0.1  # nearly white pixels for each white one
_POINTS_ALONG = 256
_RINGING_ROWS = 16  # how far a lossy codec spreads an edge into a bar
_FLAT, _STEP = 2.5, 4.0  # 8-bit levels


def find_collars(pixels: np.ndarray, samples: Samples) -> tuple[float, ...]:
    """Black and white, each if it runs along an edge of the picture and is not all that there is."""
    colours, tolerance = samples.colours, 2 * samples.lossy
    edges = [_some(edge, colours) for edge in (pixels[-1], pixels[0], pixels[:, 0], pixels[:, -1])]

    def runs_along(edge: np.ndarray, value: float) -> bool:
        if not edge.min() - tolerance <= value <= edge.max() + tolerance and not np.isnan(edge).any():
            return False
        others = np.flatnonzero(np.abs(edge - value).max(axis=1) > tolerance)
        return np.diff([-1, *others, len(edge)]).max() - 1 >= max(_SHORTEST_COLLAR * len(edge), 4)

    def is_collar(value: float) -> bool:
        # In a photograph, white may be a burnt-out sky, which is at the top or else fades into the rest.
        may_be_sky = bool(value) and not samples.is_placed
        if not any(runs_along(edge, value) for edge in edges[: 1 if may_be_sky else 4]):
            return False
        away = np.abs(_some(pixels[:: 1 + len(pixels) // 64], colours) - value).max(axis=2)
        same, fading = (away <= tolerance).mean(), ((away > tolerance) & (away < 0.08 * value)).mean()
        return same < 1 and not (may_be_sky and fading > _MOST_FADING * same)

    return tuple(filter(is_collar, collar_values(pixels.dtype)))


def collar_values(dtype: np.dtype) -> tuple[float, ...]:
    return (0, SAMPLE_TYPES[dtype]) if dtype.kind == "u" else (0,)


def find_inside(pixels: np.ndarray, samples: Samples) -> tuple[float, float, float, float] | None:
    """The top, left, bottom and right of what bars of any one colour leave, from 0 to 1, if there are any."""
    sideways = pixels.swapaxes(0, 1)
    sides = pixels, sideways, pixels[::-1], sideways[::-1]
    top, left, bottom, right = (_bar(rows, samples.colours, samples.lossy) / len(rows) for rows in sides)
    has_bars = (top or left or bottom or right) and top + bottom < 1 and left + right < 1
    return (top, left, 1 - bottom, 1 - right) if has_bars else None


def _bar(rows: np.ndarray, colours: tuple[int, ...], lossy: bool) -> int:
    """How many of the first rows are of one colour, and end in a straight step. A blank sky does not."""
    first, flat = _some(rows[0], colours), _FLAT if lossy else 0
    # Halves that differ this much cannot both be near any one colour, which spares most pictures the median.
    if np.abs(first - np.roll(first, len(first) // 2, axis=0)).mean() > 2 * flat:
        return 0
    colour = np.median(first, axis=0)
    if not np.abs(first - colour).mean() <= flat:
        return 0
    away = np.abs(_some(rows, colours) - colour).max(axis=2)
    uneven = np.flatnonzero(~(away.mean(axis=1) <= flat))
    if not len(uneven) or uneven[0] == 0:
        return 0
    # Other bars may cross this one, so only the columns that ever leave its colour can show the step.
    level = max(float(np.nanmax(away)), float(colour.max())) / 255 if rows.dtype != np.uint8 else 1
    near = away[uneven[0] - 1 :, (away > _STEP * level).any(axis=0)][: 2 + _RINGING_ROWS * lossy]
    if not near.size:
        return 0
    steps = np.percentile(np.diff(near, axis=0), 35, axis=1)
    return int(uneven[0] + steps.argmax()) if steps.max() > _STEP * level else 0


def _some(rows: np.ndarray, colours: tuple[int, ...]) -> np.ndarray:
    """The colours of pixels spread along a row, or along each of several."""
    return rows[..., :: max(rows.shape[-2] // _POINTS_ALONG, 1), :][..., colours].astype(np.float32)
