"""Shares the cores and the memory of one process between batches and callers who are waiting."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from unhaze.core import cpus
from unhaze.core.limits import Limits
from unhaze.errors import TemporaryError

# Urgent pictures go first, but after this many in a row a waiting batch gets one turn.
URGENT_STREAK = 3
# A 16-bit RGBA picture with its encoded input and output takes about 24 bytes a pixel; a JPEG far less.
_BYTES_PER_PIXEL = 32
LARGE_FILE_BYTES = 64 * 1024**2


class BusyError(TemporaryError):
    code = "busy"


def affordable_pixels() -> int:
    """How many decoded pixels fit at once in the machine's memory, or its container's, with room to spare."""
    memory = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 8 * 1024**3
    )
    with suppress(OSError, ValueError):
        memory = min(memory, int((cpus.CGROUP / "memory.max").read_text()))
    return memory // _BYTES_PER_PIXEL


@dataclass(eq=False)
class _Holder:
    pixels: int
    thread: threading.Thread = field(default_factory=threading.current_thread)
    heard_at: float = field(default_factory=time.monotonic)


class PixelBudget:
    """Admits up to `slots` pictures at once, of up to `pixels` in all. A larger picture runs alone."""

    def __init__(self, pixels: int | None = None, slots: int | None = None) -> None:
        self.pixels = pixels or affordable_pixels()
        self.slots = slots or cpus.usable_cores()
        self._holders: set[_Holder] = set()
        self._urgent: deque[object] = deque()
        self._patient: deque[object] = deque()
        self._streak = 0
        self._changed = threading.Condition()

    @property
    def threads(self) -> int:
        """How many threads keep the slots full, when some are waiting for a disk or the network."""
        return 2 * self.slots

    @property
    def slots_in_use(self) -> int:
        return len(self._holders)

    @property
    def pixels_in_use(self) -> int:
        return sum(holder.pixels for holder in self._holders.copy())

    @property
    def waiting(self) -> int:
        return len(self._urgent) + len(self._patient)

    @contextmanager
    def hold(self, pixels: int, *, urgent: bool = False, timeout: float | None = None) -> Iterator[None]:
        """Wait for a turn and keep it for the block. Raises BusyError after `timeout` seconds."""
        queue, ticket = self._urgent if urgent else self._patient, object()
        with self._changed:
            queue.append(ticket)
            try:
                # Nobody overtakes the next in line, or small pictures could keep a large one out for ever.
                if not self._changed.wait_for(lambda: self._next() is ticket and self._fits(pixels), timeout):
                    raise BusyError("too many pictures are being processed")
            finally:
                queue.remove(ticket)
                self._changed.notify_all()
            self._streak = self._streak + 1 if urgent and self._patient else 0
            self._holders.add(holder := _Holder(pixels))
        try:
            yield
        finally:
            with self._changed:
                written_off = holder not in self._holders
                self._holders.discard(holder)
                self._changed.notify_all()
        if written_off:
            raise BusyError("the turn was given to another picture")

    def write_off(self, thread: threading.Thread, seconds: float) -> bool:
        """Free a thread's turn if it has shown no progress for that long. Its block then ends in error."""
        with self._changed:
            stalled = {each for each in self._held_by(thread) if time.monotonic() - each.heard_at > seconds}
            self._holders -= stalled
            self._changed.notify_all()
        return bool(stalled)

    @contextmanager
    def turn(self, file_bytes: int, limits: Limits) -> Iterator[Callable[[int], Callable[[], None]]]:
        """For a file that is read whole. Once its pixels are known, pass them to the function given, which
        waits for the turn and returns a function that ends it early.

        Most files are read and written outside their turn, to keep the cores busy. The bytes of a large one
        must be counted too, so it has its turn for the whole block, as the largest picture that it could be.
        """
        with ExitStack() as held:

            def take(pixels: int) -> Callable[[], None]:
                held.enter_context(self.hold(pixels))
                return held.close

            if file_bytes > LARGE_FILE_BYTES:
                take(limits.max_pixels)
                yield lambda _: lambda: None
            else:
                yield take

    @contextmanager
    def long_turn(self, pixels: int) -> Iterator[Callable[[], None]]:
        """For work that may take minutes. It calls the function given after each piece, which lets urgent
        pictures in."""
        with ExitStack() as held:

            def give_way() -> None:
                holders = self._held_by(threading.current_thread())
                for holder in holders:
                    holder.heard_at = time.monotonic()
                if self._urgent or not holders:
                    held.close()
                    held.enter_context(self.hold(pixels))

            held.enter_context(self.hold(pixels))
            yield give_way

    def _held_by(self, thread: threading.Thread) -> list[_Holder]:
        return [holder for holder in self._holders.copy() if holder.thread is thread]

    def _next(self) -> object:
        batch_turn = self._patient and (not self._urgent or self._streak >= URGENT_STREAK)
        return self._patient[0] if batch_turn else self._urgent[0]

    def _fits(self, pixels: int) -> bool:
        has_room = self.slots_in_use < self.slots and self.pixels_in_use + pixels <= self.pixels
        return has_room or self.slots_in_use == 0
