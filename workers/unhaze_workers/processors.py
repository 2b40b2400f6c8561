"""Where a job's files are processed. The runner needs only the `Processor` protocol."""

from contextvars import copy_context
from typing import Protocol

from unhaze.batch.budget import Attempt, PixelBudget, current_attempt
from unhaze.batch.tasks import Task, TaskResult, perform
from unhaze.deployment import ModelSettings, ServiceDehazer
from unhaze.pipeline import Dehazer
from unhaze_workers.isolation import IsolatedTask, perform_isolated


class Processor(Protocol):
    concurrency: int
    """How many files to have in hand at once."""

    def process(self, task: Task, *, alone: bool, attempt: Attempt | None = None) -> TaskResult:
        """As `perform`. With `alone`, a crash must harm nothing else, and is a failed result."""


class LocalProcessor:
    """Works in this process, taking turns on `budget` with whoever else uses it."""

    def __init__(self, dehazer: Dehazer, budget: PixelBudget | None = None) -> None:
        self._dehazer = dehazer
        self._budget = budget or PixelBudget()
        self.concurrency = self._budget.threads

    def process(self, task: Task, *, alone: bool, attempt: Attempt | None = None) -> TaskResult:
        if alone:
            return copy_context().run(self._process_alone, task, attempt or Attempt())
        return perform(task, self._dehazer, self._budget, attempt or Attempt())

    def _process_alone(self, task: Task, attempt: Attempt) -> TaskResult:
        dehazer, budget = self._dehazer, self._budget
        models = (
            dehazer.settings
            if isinstance(dehazer, ServiceDehazer)
            else ModelSettings(dehazer.repository.root)
        )
        current_attempt.set(attempt)
        # Even its header is not safe to read here, so it is counted as a fair share of the memory.
        with budget.long_turn(budget.pixels // budget.slots) as give_way:
            return perform_isolated(IsolatedTask(task, models, dehazer.limits), give_way)
