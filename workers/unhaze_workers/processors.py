"""Where a job's files are processed. The runner needs only the `Processor` protocol."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from unhaze.batch.budget import Attempt, PixelBudget
from unhaze.batch.tasks import Task, TaskResult, perform
from unhaze.pipeline import Dehazer
from unhaze_workers.isolation import mirror_in_own_process


class Processor(Protocol):
    concurrency: int
    """How many files to have in hand at once."""

    def process(self, task: Task, *, alone: bool) -> TaskResult:
        """As `perform`. With `alone`, a crash must harm nothing else, and is a failed result."""


class LocalProcessor:
    """Works in the calling thread, taking turns on `budget` with whoever else in this process uses it.

    `make_dehazer` is pickled and called in the process that a suspect file gets. By default it makes a
    dehazer with the same repository and limits.
    """

    def __init__(
        self,
        dehazer: Dehazer,
        budget: PixelBudget | None = None,
        make_dehazer: Callable[[], Dehazer] | None = None,
    ) -> None:
        self._dehazer = dehazer
        self._budget = budget or PixelBudget()
        self._make_dehazer = make_dehazer or partial(Dehazer, dehazer.repository.root, dehazer.limits)
        self.concurrency = self._budget.threads

    def process(self, task: Task, *, alone: bool) -> TaskResult:
        if not alone:
            return perform(task, self._dehazer, self._budget, Attempt())
        # Even its header is not safe to read here, so it is counted as a fair share of the memory.
        with self._budget.hold(self._budget.pixels // self._budget.slots):
            return mirror_in_own_process(task, self._make_dehazer)
