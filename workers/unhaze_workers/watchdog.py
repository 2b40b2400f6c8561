"""Gives up on a file that hangs a codec, so that its job ends and its core goes to other files."""

import threading
from concurrent.futures import Future, wait

from unhaze.batch.budget import PixelBudget
from unhaze.batch.tasks import Task, TaskResult, perform
from unhaze.core.file_result import FileResult
from unhaze.pipeline import Dehazer

# Not a limit on the whole: waiting for a turn does not count, and a mosaic or video reports each piece.
STALL_SECONDS = 1800.0


def perform_watched(task: Task, dehazer: Dehazer, budget: PixelBudget) -> TaskResult:
    """As `perform`, but a file that makes no progress for STALL_SECONDS is a failed result, `timed_out`.

    A thread cannot be killed, so that one is left behind. Should it ever wake, its turn ends in error.
    """
    outcome: Future[TaskResult] = Future()

    def work() -> None:
        try:
            outcome.set_result(perform(task, dehazer, budget))
        except BaseException as error:  # noqa: BLE001 (raised again below)
            outcome.set_exception(error)

    thread = threading.Thread(target=work, name="unhaze-file", daemon=True)
    thread.start()
    while not wait([outcome], STALL_SECONDS / 10).done:
        if budget.write_off(thread, STALL_SECONDS):
            message = f"it made no progress for {STALL_SECONDS / 60:g} minutes"
            return FileResult(task.name, "failed", "timed_out", message)
    return outcome.result()
