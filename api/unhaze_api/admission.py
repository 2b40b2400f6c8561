"""Bounded queues that callers share. Work is counted before its body is read, and its bytes as they come."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from unhaze.batch.budget import BusyError

SHARE = 0.75
"""Of what the other names leave, the part that one name may take."""


@dataclass(eq=False)
class Place:
    """One request's place in a queue, and the bytes of it that are in memory."""

    name: str
    size: int = 0
    since: float = field(default_factory=time.monotonic)


class Queue:
    """Admits up to `places` requests, holding up to `size` bytes between them. Thread-safe.

    Where there are several `names`, none can take it all, and each is sure of a little however full it is.
    That can take the queue past its limits, by a quarter or by one place for each name.
    """

    def __init__(self, what: str, names: int, places: int, size: float = math.inf) -> None:
        self._what, self._names, self._places, self._size = what, names, places, size
        self._taken: list[Place] = []  # oldest first
        self._lock = threading.Lock()

    @contextmanager
    def admit(self, name: str, declared: int = 0) -> Iterator[Place]:
        """Holds a place for the length of the block. Raises BusyError.

        A body that could not fit now is refused, but `declared` bytes are not set aside: they may never come.
        """
        place = Place(name)
        with self._lock:
            held, allowed = self._standing(name, self._places, lambda _: 1)
            if held + 1 > max(allowed, 1):
                raise BusyError(
                    f"the server is busy with {len(self._taken)} other {self._what}, {held} of them yours"
                )
            self._check_size(place, declared)
            self._taken.append(place)
        try:
            yield place
        finally:
            with self._lock:
                self._taken.remove(place)

    def grow(self, place: Place, size: int) -> None:
        """Counts `size` bytes of a place's body as having arrived. Raises BusyError."""
        with self._lock:
            self._check_size(place, size)
            place.size = size

    def depth_and_age(self) -> tuple[int, float]:
        """How many places are taken, and the seconds for which the oldest has been."""
        with self._lock:
            return len(self._taken), time.monotonic() - self._taken[0].since if self._taken else 0.0

    def _check_size(self, place: Place, size: int) -> None:
        # Alone, any body fits: otherwise one larger than its share would be told to retry for ever.
        if size and any(other.size for other in self._taken if other is not place):
            held, allowed = self._standing(place.name, self._size, lambda each: each.size)
            if held - place.size + size > allowed:
                raise BusyError(f"the server's memory for {self._what} is full")

    def _standing(self, name: str, limit: float, measure: Callable[[Place], int]) -> tuple[int, float]:
        """How much of a limit this name holds, and the most that it may."""
        held = Counter[str]()
        for place in self._taken:
            held[place.name] += measure(place)
        own = held.pop(name, 0)
        if self._names == 1:
            return own, limit
        # A body that was let past its share, for being alone, does not take that from the others.
        others = sum(min(amount, SHARE * limit) for amount in held.values())
        return own, max(SHARE * (limit - others), (1 - SHARE) * limit / self._names)
