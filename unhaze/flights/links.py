"""Finds which frames share ground. Each is tried against only a few others, however many there are."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

import cv2
import numpy as np

from unhaze.flights.frame_estimate import GRID, FrameEstimate
from unhaze.flights.landmarks import register

Pair = tuple[int, int]
Links = list[dict[int, np.ndarray]]
"""For each frame, the homography from its points to those of each frame that it is linked to."""

MOST_NEIGHBOURS = 48
_NEAR_IN_ORDER = 4
_AGREEMENT_IN_PLACE, _AGREEMENT_MOVED = 0.72, 0.55  # chance gives a half
_FEWEST_CELLS = GRID * GRID // 16
_TABLES, _KEY_BYTES, _FEWEST_VOTES = 10, 3, 3
_TO_CELLS = np.array([[GRID, 0, -0.5], [0, GRID, -0.5], [0, 0, 1]])
_FROM_CELLS = np.linalg.inv(_TO_CELLS)


def find_links(frames: Sequence[FrameEstimate], checkpoint: Callable[[], None]) -> Links:
    """Among frames of one size, in their order of capture."""
    links: Links = [{} for _ in frames]

    def attempt(pairs: Iterable[Pair]) -> None:
        for first, second in pairs:
            checkpoint()
            if (mapping := _link(frames[first], frames[second])) is not None:
                links[first][second], links[second][first] = mapping, np.linalg.inv(mapping)

    attempt(pairwise(range(len(frames))))
    attempt(_pairs_across(frames, links))
    return links


def _link(first: FrameEstimate, second: FrameEstimate) -> np.ndarray | None:
    """The homography from one frame to another, if their landmarks agree and the ground between them does."""
    mapping = register(first.landmarks, second.landmarks, first.width / first.height)
    if mapping is None:
        return None
    ours, theirs = shared_ground(_texture(first), _texture(second), mapping)
    if ours.size < _FEWEST_CELLS:
        return None
    # Signs, not values, so that no one bright thing outweighs all the rest.
    agreement = np.mean((ours > np.median(ours)) == (theirs > np.median(theirs)))
    # A logo or a timestamp matches, in place, in pictures that have nothing else in common. A forest that has
    # moved by looks barely the same, as the trees lean the other way.
    in_place = ours.size > 0.8 * GRID**2
    return mapping if agreement > (_AGREEMENT_IN_PLACE if in_place else _AGREEMENT_MOVED) else None


def shared_ground(ours: np.ndarray, theirs: np.ndarray, mapping: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values of two frames' grids in the cells that both see."""
    theirs, cover = warp([theirs, np.ones((GRID, GRID), np.float32)], mapping, cv2.BORDER_CONSTANT)
    return ours[cover > 0.99], theirs[cover > 0.99]


def _texture(frame: FrameEstimate) -> np.ndarray:
    green = frame.cells[..., 1].astype(np.float32)
    return green - cv2.blur(green, (9, 9))


def warp(
    grids: Sequence[np.ndarray], mapping: np.ndarray, border: int = cv2.BORDER_REPLICATE
) -> list[np.ndarray]:
    """Another frame's grids (of up to four channels) on that of the frame that `mapping` starts from."""
    matrix, flags = _TO_CELLS @ mapping @ _FROM_CELLS, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return [cv2.warpPerspective(grid, matrix, (GRID, GRID), flags=flags, borderMode=border) for grid in grids]


def _pairs_across(frames: Sequence[FrameEstimate], links: Links) -> list[Pair]:
    """Pairs worth trying besides consecutive ones: the nearest and the most alike that are not in the chain.

    They tie a strip to the next. Likeness also serves where there is no position, or the order is wrong.
    """
    chain = np.cumsum([number - 1 not in linked for number, linked in enumerate(links)])

    def apart(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (np.abs(first - second) > _NEAR_IN_ORDER) | (chain[first] != chain[second])

    pairs = set()
    for first, second in (nearest(frames), _most_alike(frames)):  # each has the best pairs first
        wanted = apart(first, second)
        first, second = first[wanted], second[wanted]
        # One earlier frame for each: every strip is tied to the one before it, all along its length.
        _, best = np.unique(second, return_index=True)
        pairs |= set(zip(first[best].tolist(), second[best].tolist(), strict=True))
    return sorted(pair for pair in pairs if pair[1] - pair[0] > 1)


def nearest(frames: Sequence[FrameEstimate]) -> tuple[np.ndarray, np.ndarray]:
    """Earlier and later frames that are close by GPS, the closest first."""
    placed = np.array([number for number, frame in enumerate(frames) if frame.capture.latitude is not None])
    if len(placed) < 2:
        return np.empty(0, int), np.empty(0, int)
    degrees = np.array([(frames[n].capture.latitude, frames[n].capture.longitude) for n in placed], float)
    north, east = np.radians(degrees).T
    points = np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    metres = (6.371e6 * (points - points[0])).astype(np.float32)
    # Every pair, but a nanosecond each: under a second for the largest flight.
    distances, others = cv2.batchDistance(
        metres, metres, cv2.CV_32F, normType=cv2.NORM_L2SQR, K=min(4 * _NEAR_IN_ORDER + 8, len(placed))
    )
    order = np.argsort(distances, axis=None, kind="stable")
    first, second = placed[others.ravel()[order]], placed[order // others.shape[1]]
    return first[first < second], second[first < second]


def _most_alike(frames: Sequence[FrameEstimate]) -> tuple[np.ndarray, np.ndarray]:
    """Earlier and later frames with descriptors that are equal in some bytes, those with the most first."""
    descriptors = np.concatenate([frame.landmarks.descriptors for frame in frames])
    owners = np.repeat(np.arange(len(frames)), [len(frame.landmarks.points) for frame in frames])
    ballots = []
    for table in range(_TABLES):
        keys = descriptors[:, table::_TABLES][:, :_KEY_BYTES] @ (256 ** np.arange(_KEY_BYTES))
        keys, voters = np.divmod(np.sort(keys * len(frames) + owners), len(frames))
        # Only near neighbours in a bucket vote, or a common pattern would cost the square of its count.
        for step in (1, 2, 3):
            alike = (keys[step:] == keys[:-step]) & (voters[step:] > voters[:-step] + 1)
            ballots.append((voters[:-step][alike] * len(frames) + voters[step:][alike]).astype(np.int32))
    pairs, votes = np.unique(np.concatenate(ballots), return_counts=True)
    order = np.argsort(-votes, kind="stable")[: np.count_nonzero(votes >= _FEWEST_VOTES)]
    return np.divmod(pairs[order], len(frames))


def neighbours(links: Links, start: int) -> Iterator[tuple[int, np.ndarray]]:
    """The frames that overlap one, nearest first and itself the first, each with the homography to it.

    Links are chained, and only through frames that overlap it, so errors have no room to add up.
    """
    queue, seen = [(0.0, start, np.eye(3))], {start}
    for _ in range(MOST_NEIGHBOURS):
        if not queue:
            return
        _, number, mapping = heapq.heappop(queue)
        yield number, mapping
        for other, step in links[number].items():
            if other not in seen:
                seen.add(other)
                onward = step @ mapping
                x, y, depth = (onward @ (0.5, 0.5, 1)).tolist()
                distance = max(abs(x / depth - 0.5), abs(y / depth - 0.5)) if depth > 0 else 1
                if distance < 0.95:
                    heapq.heappush(queue, (distance, other, onward))
