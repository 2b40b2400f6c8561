"""Shares the cores and the memory of one process between batches and callers who are waiting."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

from unhaze.core import cpus
from unhaze.core.limits import Limits
from unhaze.errors import TemporaryError

# Urgent pictures go first, but after this many in a row a waiting batch gets one turn.
URGENT_STREAK = 3
# Long work keeps its core for this long before another owner's file gets it, so that both make headway.
SLICE_SECONDS = 0.25
# Every wait ends this often, to see whether it is still wanted. On Windows only that lets Ctrl-C in, too.
WAKE_SECONDS = 0.2
# A 16-bit RGBA picture with its encoded input and output takes about 24 bytes a pixel; a JPEG far less.
_BYTES_PER_PIXEL = 32
LARGE_FILE_BYTES = 64 * 1024**2


class BusyError(TemporaryError):
    code = "busy"


class StoppedError(TemporaryError):
    code = "stopped"


@dataclass(eq=False)
class Attempt:
    """One try at one file: whose it is, and whether it is still wanted.

    Setting `stopping` ends it with StoppedError if it is waiting for a turn or is between two pieces of long
    work. `checks` counts the times that it looked, so it rises only while the attempt can be stopped.
    """

    owner: str = ""
    stopping: threading.Event = field(default_factory=threading.Event)
    abandoned: bool = False
    """Nobody waits for it any more, so even a picture that is ready must not be written."""
    checks: int = 0

    def check(self) -> None:
        self.checks += 1
        if self.abandoned or self.stopping.is_set():
            raise StoppedError("the work on the file was stopped")


current_attempt: ContextVar[Attempt] = ContextVar("current_attempt")
"""The attempt that this thread takes its turns for."""


def affordable_pixels() -> int:
    """How many decoded pixels fit at once in the machine's memory, or its container's, with room to spare."""
    memory = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 8 * 1024**3
    )
    with suppress(OSError, ValueError):
        memory = min(memory, int((cpus.CGROUP / "memory.max").read_text()))
    return memory // _BYTES_PER_PIXEL


@dataclass(eq=False)
class _Turn:
    pixels: int
    urgent: bool
    attempt: Attempt = field(default_factory=lambda: current_attempt.get(Attempt()))
    began_at: float = 0
    heard_at: float = 0


class PixelBudget:
    """Admits up to `slots` pictures at once, of up to `pixels` in all. A larger picture runs alone.

    Urgent pictures go first. Among the others, owners take turns.
    """

    def __init__(self, pixels: int | None = None, slots: int | None = None) -> None:
        self.pixels = pixels or affordable_pixels()
        self.slots = slots or cpus.usable_cores()
        self._running: set[_Turn] = set()
        # Long work that has given way is waiting again, but its pixels are still in memory.
        self._in_memory: set[_Turn] = set()
        self._urgent: list[_Turn] = []
        self._patient: list[_Turn] = []
        self._streak = 0
        self._changed = threading.Condition()

    @property
    def threads(self) -> int:
        """How many threads keep the slots full, when some are waiting for a disk or the network."""
        return 2 * self.slots

    @property
    def slots_in_use(self) -> int:
        return len(self._running)

    @property
    def pixels_in_use(self) -> int:
        return sum(turn.pixels for turn in self._in_memory.copy())

    @property
    def waiting(self) -> int:
        return len(self._urgent) + len(self._patient)

    @contextmanager
    def hold(self, pixels: int, *, urgent: bool = False, timeout: float = math.inf) -> Iterator[None]:
        """Wait for a turn and keep it for the block. Raises BusyError after `timeout` seconds."""
        with self._holding(_Turn(pixels, urgent), timeout):
            yield

    @contextmanager
    def turn(self, file_bytes: int, limits: Limits) -> Iterator[Callable[[int], Callable[[], None]]]:
        """For a file that is read whole. Once its pixels are known, pass them to the function given, which
        waits for the turn and returns a function to call before the result is written.

        Most files are read and written outside their turn, to keep the cores busy. The bytes of a large one
        must be counted too, so it has its turn for the whole block, as the largest picture that it could be.
        """
        with ExitStack() as held:

            def take(pixels: int) -> Callable[[], None]:
                held.enter_context(self.hold(pixels))
                return held.close

            if file_bytes > LARGE_FILE_BYTES:
                take(limits.max_pixels)
                yield lambda _: _refuse_if_abandoned
            else:
                yield take

    @contextmanager
    def long_turn(self, pixels: int) -> Iterator[Callable[[], None]]:
        """For work that may take minutes. It calls the function given after each piece, which lets urgent
        pictures and other owners' files in, and raises StoppedError if the work is no longer wanted."""
        turn = _Turn(pixels, urgent=False)

        def give_way() -> None:
            turn.attempt.check()
            with self._changed:
                turn.heard_at = time.monotonic()
                others_wait = any(each.attempt.owner != turn.attempt.owner for each in self._patient)
                if self._urgent or (others_wait and turn.heard_at - turn.began_at > SLICE_SECONDS):
                    self._running.discard(turn)
                    self._patient.insert(0, turn)  # ahead of its owner's files that have not begun
                    self._send_to_back(turn.attempt.owner)
                    self._changed.notify_all()
                    self._await(turn)

        with self._holding(turn):
            yield give_way

    def write_off(self, attempt: Attempt, seconds: float) -> bool:
        """Abandon an attempt and free its turn, if it has had that for so long without progress."""
        with self._changed:
            since = time.monotonic() - seconds
            if stalled := {
                turn for turn in self._running if turn.attempt is attempt and turn.heard_at < since
            }:
                attempt.abandoned = True
                self._release(stalled)
        return bool(stalled)

    @contextmanager
    def _holding(self, turn: _Turn, timeout: float = math.inf) -> Iterator[None]:
        try:
            with self._changed:
                self._queue_of(turn).append(turn)
                self._await(turn, timeout)
            yield
        finally:
            self._release({turn})
        _refuse_if_abandoned()

    def _await(self, turn: _Turn, timeout: float = math.inf) -> None:
        """Take a turn from its queue to a core. The caller holds the lock."""
        deadline = time.monotonic() + timeout
        try:
            turn.attempt.check()
            # Nobody overtakes the next in line, or small pictures could keep a large one out for ever.
            while not (self._next() is turn and self._fits(turn)):
                if (left := deadline - time.monotonic()) <= 0:
                    raise BusyError("too many pictures are being processed")
                self._changed.wait(min(left, WAKE_SECONDS))
                turn.attempt.check()
        finally:
            self._queue_of(turn).remove(turn)
            self._changed.notify_all()
        self._streak = self._streak + 1 if turn.urgent and self._patient else 0
        if not turn.urgent:
            self._send_to_back(turn.attempt.owner)
        turn.began_at = turn.heard_at = time.monotonic()
        self._running.add(turn)
        self._in_memory.add(turn)

    def _release(self, turns: set[_Turn]) -> None:
        with self._changed:
            self._running -= turns
            self._in_memory -= turns
            self._changed.notify_all()

    def _queue_of(self, turn: _Turn) -> list[_Turn]:
        return self._urgent if turn.urgent else self._patient

    def _send_to_back(self, owner: str) -> None:
        self._patient.sort(key=lambda turn: turn.attempt.owner == owner)

    def _next(self) -> _Turn:
        batch_turn = self._patient and (not self._urgent or self._streak >= URGENT_STREAK)
        return self._patient[0] if batch_turn else self._urgent[0]

    def _fits(self, turn: _Turn) -> bool:
        has_memory = turn in self._in_memory or self.pixels_in_use + turn.pixels <= self.pixels
        return not self._running or (has_memory and self.slots_in_use < self.slots)


def _refuse_if_abandoned() -> None:
    if (attempt := current_attempt.get(None)) and attempt.abandoned:
        attempt.check()
