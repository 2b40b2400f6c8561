"""Sorts the frames of a folder into flights, and steadies each."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from unhaze.core.field import Field
from unhaze.flights.consensus import consensus
from unhaze.flights.frame_estimate import GRID, FrameEstimate, pack_field
from unhaze.flights.links import Links, find_links, neighbours
from unhaze.flights.order import name_order

_IDENTITY = Field(np.ones((GRID, GRID, 3), np.float32), np.zeros((GRID, GRID, 3), np.float32))
_MOSTLY = 0.75
_FAINT_HAZE = 0.03
_UNNOTICED = 0.25 / 255


def steady(
    sightings: Mapping[str, FrameEstimate], checkpoint: Callable[[], None] = lambda: None
) -> Iterator[tuple[str, bytes | None]]:
    """Each frame of one folder with its packed field, or None if it keeps its own.

    The fields depend only on the names and sightings, and are worked out as they are asked for. `checkpoint`
    is called between steps, and may raise to stop.
    """
    flights: dict[tuple[str, int, int], list[str]] = {}
    for name in sorted(sightings, key=lambda name: (sightings[name].capture.time, name_order(name))):
        frame = sightings[name]
        flights.setdefault((frame.capture.camera, frame.width, frame.height), []).append(name)
    for names in flights.values():
        frames = [sightings[name] for name in names]
        if len(frames) == 1 or not any(frame.hazy for frame in frames):
            yield from dict.fromkeys(names).items()
            continue
        links = find_links(frames, checkpoint)
        clear = []
        for number, frame in enumerate(frames):
            checkpoint()
            around = (not frames[other].hazy for other, _ in neighbours(links, number))
            clear.append(not frame.hazy and bool(np.mean(list(around)) >= _MOSTLY))
        for number, name in enumerate(names):
            checkpoint()
            yield name, _settle(number, frames, links, clear)


def _settle(
    number: int, frames: Sequence[FrameEstimate], links: Links, clear: Sequence[bool]
) -> bytes | None:
    """`clear` marks the frames that the model took for clear, as it did most of those around them."""
    if clear[number] or not links[number]:
        return None
    others, mappings = zip(*neighbours(links, number), strict=True)
    field = consensus([frames[n] for n in others], mappings, [clear[n] for n in others])
    own = frames[number]
    among_clear = 2 * sum(clear[n] for n in others) >= len(others)
    if (among_clear or not own.hazy) and field.haze_level < _FAINT_HAZE:
        return pack_field(_IDENTITY) if own.hazy else None
    # A frame that already agrees keeps its own field, which is finer.
    at_black = field.offset - own.field.offset
    moved = np.abs([at_black, at_black + field.gain - own.field.gain]).max()
    return pack_field(field) if _UNNOTICED <= moved < np.inf else None
