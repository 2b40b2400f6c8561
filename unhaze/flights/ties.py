"""Which frames of a flight share their air, and so should share their verdict."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise

import numpy as np

from unhaze.core.verdict import IN_TIME, Tie
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.flights.links import Links, nearest, shared_ground

# Each is the evidence that it takes for two such frames to be judged differently.
_SAME_AIR = 2 * IN_TIME  # they show the same ground at the same contrast
_IN_ORDER = 0.7 * IN_TIME  # only their names and sizes say that one follows the other
_LOOSE = IN_TIME / 24  # they are near each other, but the air has had time to change, or is seen to have

_LONGEST_PAUSE_SECONDS, _LONGEST_RETURN_SECONDS = 120, 900
_SAME_CONTRAST, _OTHER_CONTRAST = 0.12, 0.3  # as logarithms of a ratio
_NEAREST = 2


def find_ties(frames: Sequence[FrameEstimate], links: Links) -> list[Tie]:
    """Among frames in their order of capture."""
    ties: dict[tuple[int, int], float] = {}
    # A model that gives no evidence cannot say how sure it is, so only what is seen may overrule it.
    if all(frame.evidence is not None for frame in frames):
        taken = [0] * len(frames)
        for first, second in zip(*(each.tolist() for each in nearest(frames)), strict=True):
            if second - first < 2 or taken[second] == _NEAREST:
                continue
            if (_seconds_between(frames[first], frames[second]) or 0) <= _LONGEST_RETURN_SECONDS:
                ties[first, second], taken[second] = _LOOSE, taken[second] + 1
        for number, pair in enumerate(pairwise(frames)):
            ties[number, number + 1] = _in_time(*pair)
    for first, linked in enumerate(links):
        for second, mapping in linked.items():
            if first < second:
                change = _change_of_contrast(frames[first], frames[second], mapping)
                same = _SAME_AIR if second == first + 1 else IN_TIME / 2
                ties[first, second] = float(
                    np.interp(change, (_SAME_CONTRAST, _OTHER_CONTRAST), (same, _LOOSE))
                )
    return [(*pair, strength) for pair, strength in sorted(ties.items())]


def _in_time(first: FrameEstimate, second: FrameEstimate) -> float:
    if (seconds := _seconds_between(first, second)) is None:
        return _IN_ORDER
    return IN_TIME if seconds <= _LONGEST_PAUSE_SECONDS else _LOOSE


def _seconds_between(first: FrameEstimate, second: FrameEstimate) -> float | None:
    with suppress(ValueError):
        start, end = (
            datetime.strptime(each.capture.time[:19], "%Y:%m:%d %H:%M:%S") for each in (first, second)
        )
        return (end - start).total_seconds()
    return None


def _change_of_contrast(first: FrameEstimate, second: FrameEstimate, mapping: np.ndarray) -> float:
    """Over the ground that both show. Exposure scales contrast and mean alike, and haze does not."""
    one, other = (frame.cells[..., :3].astype(np.float32).mean(axis=2) for frame in (first, second))
    ours, theirs = ((each.std() + 1e-3) / (each.mean() + 1e-3) for each in shared_ground(one, other, mapping))
    return abs(float(np.log(ours / theirs)))
