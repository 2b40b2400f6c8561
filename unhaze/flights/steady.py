"""Sorts the frames of a folder into flights, judges each as a whole, and steadies those that are hazy."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from unhaze.core.field import Field
from unhaze.core.options import Options
from unhaze.core.verdict import IN_TIME, says_haze, weigh
from unhaze.flights.consensus import consensus
from unhaze.flights.decision import Decision
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.flights.links import Links, find_links, neighbours
from unhaze.flights.order import name_order
from unhaze.flights.ties import find_ties

_FAINT_HAZE = 0.03
_UNNOTICED = 0.25 / 255


def steady(
    estimates: Mapping[str, FrameEstimate], options: Options, checkpoint: Callable[[], None] = lambda: None
) -> Iterator[tuple[str, Decision]]:
    """Each frame of one folder, with what its flight has decided for it.

    That depends only on the names and estimates, and is worked out as it is asked for. `checkpoint` is called
    between steps, and may raise to stop.
    """
    flights: dict[tuple[str, int, int], list[str]] = {}
    for name in sorted(estimates, key=lambda name: (estimates[name].capture.time, name_order(name))):
        frame = estimates[name]
        flights.setdefault((frame.capture.camera, frame.width, frame.height), []).append(name)
    for names in flights.values():
        frames = [estimates[name] for name in names]
        if len(frames) == 1:
            yield names[0], Decision()
            continue
        links = (
            find_links(frames, checkpoint) if any(frame.hazy for frame in frames) else [{} for _ in frames]
        )
        own = [
            IN_TIME * (2 * frame.hazy - 1) if frame.evidence is None else frame.evidence for frame in frames
        ]
        weighed = weigh(own, find_ties(frames, links))
        clear = [not says_haze(odds, options) for odds in weighed]
        judged = list(map(_as_judged, frames, clear))
        for number, (name, frame) in enumerate(zip(names, frames, strict=True)):
            checkpoint()
            field = Field.identity() if clear[number] else _settle(number, judged, links, clear)
            changed = frame.hazy if clear[number] else bool(field) or judged[number].hazy != frame.hazy
            yield name, Decision(field, None if frame.evidence is None else weighed[number], changed)


def _as_judged(frame: FrameEstimate, is_clear: bool) -> FrameEstimate:
    """A clear frame's opinion is to change nothing. A model that gives evidence has a field for any other."""
    if not is_clear:
        return frame if frame.evidence is None else replace(frame, hazy=True)
    cells = frame.cells.copy()
    cells[..., 3:] = 1, 1, 1, 0, 0, 0
    return replace(frame, hazy=False, cells=cells)


def _settle(
    number: int, frames: Sequence[FrameEstimate], links: Links, clear: Sequence[bool]
) -> Field | None:
    """The field of a hazy frame, or None if it keeps its own."""
    if not links[number]:
        return None
    others, mappings = zip(*neighbours(links, number), strict=True)
    field = consensus([frames[n] for n in others], mappings, [clear[n] for n in others])
    own = frames[number]
    among_clear = 2 * sum(clear[n] for n in others) >= len(others)
    if (among_clear or not own.hazy) and field.haze_level < _FAINT_HAZE:
        return Field.identity() if own.hazy else None
    # A frame that already agrees keeps its own field, which is finer.
    at_black = field.offset - own.field.offset
    moved = np.abs([at_black, at_black + field.gain - own.field.gain]).max()
    return field if _UNNOTICED <= moved < np.inf else None
