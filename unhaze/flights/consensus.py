"""One frame's field, as the mean of what every frame that sees the same ground made of it.

A frame's weight falls to nothing at its edges and depends on the ground, not on who asks, so frames that
share ground reach the same mean. Each opinion is first put in the asking frame's terms: if the other saw the
ground through more haze, the difference is allowed for; if it only saw it brighter, that is left as it is.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from unhaze.core.field import Field
from unhaze.flights.frame_estimate import GRID, FrameEstimate
from unhaze.flights.links import MOST_NEIGHBOURS, warp

_CENTRES = (np.arange(GRID, dtype=np.float32) + 0.5) / GRID


def _bells(centres: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-0.5 * ((centres[:, None] - _CENTRES) / width) ** 2).astype(np.float32)


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=1, keepdims=True)


_FEATHER = np.outer(*[np.sin(np.pi * _CENTRES) ** 2] * 2)
_FEATHER = np.maximum(_FEATHER - _FEATHER[0].max(), 0)  # nothing in the outer cells, and so beyond them
_EDGE_WEIGHT = 1e-3  # a frame's own, for ground that no other sees
_DOUBTFUL, _TRUSTED = 0.02, 5.0
_CAUTION, _GENTLE_GAIN = 4, 1.5

# Two frames are compared in 3 × 3 overlapping windows, after a blur that hides the one that warping adds.
_POOL = _bells(np.linspace(0.15, 0.85, 3), 0.25)
_SPREAD = _normalised(_POOL.T)
_SOFTEN = _normalised(_bells(_CENTRES, 0.8 / GRID))
_NOISE = (0.5 / 255) ** 2
_CONTRAST_ERROR = 0.5
_POOR_FIT = 0.07  # the share of variance left unexplained; flat ground leaves under 0.02
_LEAST_SAY = 0.5

_AIRLIGHTS = (0.55, 1.05)
_GAMMA = 2.2
_STEEPEST_CURVE = 1.2  # a camera may answer to exposure this much more than that gamma would
_JUMP = 1.25  # the most that exposure is taken to differ by, without EXIF
_VEIL_ERROR = 0.15


class _Relation(NamedTuple):
    """Each frame's picture ≈ slope · the first's + intercept. All are frames × channels × rows × columns.

    `light` is the part of the slope that is not haze. `say` falls from 1 as the pictures fit less well.
    """

    slope: np.ndarray
    intercept: np.ndarray
    light: np.ndarray
    say: np.ndarray


def consensus(
    frames: Sequence[FrameEstimate], mappings: Sequence[np.ndarray], clear: Sequence[bool]
) -> Field:
    """The field of the first of `frames`, given the homography from it to each.

    `clear` marks those that the flight has judged clear, which the rest should come out like. Any other
    frame that is not `hazy` has little say, as the model mistook it and gave it no field.
    """
    laid = np.stack([_lay(frame, mapping) for frame, mapping in zip(frames, mappings, strict=True)])
    pictures, weights, gains, offsets = np.split(laid, (3, 4, 7), axis=1)
    weights[0] += _EDGE_WEIGHT
    exposures = _by_frame([frame.capture.exposure or np.nan for frame in frames])
    veils = np.clip(-offsets / np.maximum(gains, 1e-3), 0, 1).mean(axis=1, keepdims=True)
    windows = _relate(
        pictures, veils, (weights > 0).astype(np.float32), (exposures / exposures[0]) ** (1 / _GAMMA)
    )
    slope, intercept, light, say = (_SPREAD @ each @ _SPREAD.T for each in windows)

    trust = np.where(clear, _TRUSTED, [1 if frame.hazy else _DOUBTFUL for frame in frames])
    gains, offsets = gains * slope / light, (gains * intercept + offsets) / light
    # A frame with nothing bright in it tempts a model to stretch it too far, so gentler opinions count more.
    caution = np.maximum(gains.mean(axis=1, keepdims=True), _GENTLE_GAIN) ** -_CAUTION
    weights = weights * say * caution * _by_frame(trust.tolist())
    shares = weights / weights.sum(axis=0)
    return Field(*((shares * part).sum(axis=0).transpose(1, 2, 0).copy() for part in (gains, offsets)))


def _by_frame(values: list[float]) -> np.ndarray:
    return np.array(values, np.float32)[:, None, None, None]


def _lay(frame: FrameEstimate, mapping: np.ndarray) -> np.ndarray:
    """10 × GRID × GRID: a frame's picture, weight, gain and offset, on the asking frame's grid."""
    return np.concatenate([each.transpose(2, 0, 1) for each in warp(_grids(frame), mapping)])


@lru_cache(maxsize=2 * MOST_NEIGHBOURS)  # one frame's neighbours are mostly the next one's
def _grids(frame: FrameEstimate) -> list[np.ndarray]:
    cells = frame.cells.astype(np.float32)
    return [np.dstack([cells[..., :3], _FEATHER]), cells[..., 3:6].copy(), cells[..., 6:].copy()]


def _relate(pictures: np.ndarray, veils: np.ndarray, shared: np.ndarray, recorded: np.ndarray) -> _Relation:
    """In each window. `recorded` is how much brighter EXIF says that each frame is, or NaN."""
    count = _POOL @ shared @ _POOL.T + 1e-6

    def mean(values: np.ndarray) -> np.ndarray:
        return _POOL @ (values * shared) @ _POOL.T / count

    def ratio(theirs: np.ndarray, ours: np.ndarray) -> np.ndarray:
        return (theirs + 1e-3) / (ours + 1e-3)

    grey = _SOFTEN @ pictures.mean(axis=1, keepdims=True) @ _SOFTEN.T
    ours, theirs, our_grey, their_grey = map(mean, (pictures[:1], pictures, grey[:1], grey))
    our_variance = np.maximum(mean(grey[:1] ** 2) - our_grey**2, 0) + _NOISE
    their_variance = np.maximum(mean(grey**2) - their_grey**2, 0) + _NOISE
    covariance = np.maximum(mean(grey * grey[:1]) - our_grey * their_grey, 0) + _NOISE
    misfit = np.clip(1 - covariance**2 / (our_variance * their_variance), 0, 1)

    # Light alone would scale the contrast as it scales the mean. The rest is haze, if it exceeds the error.
    excess = 0.5 * np.log(their_variance / our_variance) - np.log(ratio(their_grey, our_grey))
    slope = ratio(theirs, ours) * np.exp(excess**3 / (excess**2 + _CONTRAST_ERROR**2 * misfit + 1e-9))
    intercept = theirs - slope * ours
    # Haze leaves the airlight as it is, so what happens to that is the light. It is known only roughly, and
    # within that range the camera's record is believed.
    light = _between(np.nan_to_num(recorded, nan=1), *(slope + intercept / each for each in _AIRLIGHTS))

    # Trees, walls and even grass look different from each side, but the veil over them does not. So where the
    # pictures fit poorly the haze is taken to be the same, and the veils tell the exposure. If they differ by
    # more than exposure can explain, the haze has changed by an amount that cannot be checked.
    veil = ratio(*((each * shared).sum(axis=(2, 3), keepdims=True) for each in (veils, veils[:1])))
    exposure = _between(
        veil, 1, np.where(np.isnan(recorded), veil.clip(1 / _JUMP, _JUMP), recorded**_STEEPEST_CURVE)
    )
    say = _LEAST_SAY * np.exp(-((np.log(veil / exposure) / _VEIL_ERROR) ** 2))
    fit = 1 / (1 + (misfit / _POOR_FIT) ** 4)
    slope, light = (fit * each + (1 - fit) * exposure for each in (slope, light))
    return _Relation(slope, fit * intercept, light.clip(0.2, 5), fit + (1 - fit) * say)


def _between(value: np.ndarray, one: np.ndarray | float, other: np.ndarray) -> np.ndarray:
    return np.clip(value, np.minimum(one, other), np.maximum(one, other))
