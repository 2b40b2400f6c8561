"""Gives up on a file that hangs a codec, so that its batch ends and its core goes to other files."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from concurrent.futures.thread import _threads_queues
from typing import TypeVar

from unhaze.batch.budget import WAKE_SECONDS, Attempt, PixelBudget, current_attempt
from unhaze.core.file_result import FileResult

# Not a limit on the whole: waiting for a turn does not count, and a mosaic or video reports each piece.
STALL_SECONDS = 1800.0

T = TypeVar("T")


def start_daemon(name: str, work: Callable[[], T]) -> Future[T]:
    """Do `work` on a thread that, unlike a pool's, does not keep the process from exiting."""
    outcome: Future[T] = Future()

    def settle() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # noqa: BLE001 (the future raises it again)
            outcome.set_exception(error)

    threading.Thread(target=settle, name=f"unhaze-{name}", daemon=True).start()
    return outcome


def watch(name: str, work: Callable[[], T], budget: PixelBudget, attempt: Attempt) -> T | FileResult:
    """What `work` returns or raises, unless it has a turn for STALL_SECONDS without progress.

    Then the file `name` has failed, as `timed_out`. A thread cannot be killed, so that one is left behind.
    Should it ever wake, it writes nothing.
    """

    def work_as_attempt() -> T:
        current_attempt.set(attempt)
        return work()

    outcome = start_daemon("file", work_as_attempt)
    while not wait([outcome], WAKE_SECONDS).done:
        if budget.write_off(attempt, STALL_SECONDS):
            _let_process_exit()
            message = f"it made no progress for {STALL_SECONDS / 60:g} minutes"
            return FileResult(name, "failed", "timed_out", message)
    return outcome.result()


def _let_process_exit() -> None:
    """The codec may hang in a pool that the file started. That pool's threads are daemons, as the file's is,
    but Python would join them at exit all the same, and has no public way to say otherwise."""
    for thread in threading.enumerate():
        if thread.daemon:
            _threads_queues.pop(thread, None)  # type: ignore[attr-defined]
