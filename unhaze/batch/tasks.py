"""The things that runs, jobs and the drone ask of whichever process works on a file."""

from unhaze.batch.budget import Attempt, PixelBudget
from unhaze.batch.estimates import EstimateResult, EstimateTask, estimate_file
from unhaze.batch.file_task import FileTask, produce_output
from unhaze.batch.flight_task import FlightResult, FlightTask, settle_flight
from unhaze.batch.mosaics import MosaicResult, MosaicTask, estimate_mosaic
from unhaze.batch.watchdog import watch
from unhaze.core.file_result import FileResult
from unhaze.pipeline import Dehazer

Task = EstimateTask | MosaicTask | FlightTask | FileTask
TaskResult = EstimateResult | MosaicResult | FlightResult | FileResult
"""A FileResult ends the file, whichever task it answers."""


def perform(task: Task, dehazer: Dehazer, budget: PixelBudget, attempt: Attempt) -> TaskResult:
    """Do a task under the watchdog. Safe to repeat.

    Raises StoppedError, and otherwise only what `produce_output` does, which is not the file's fault.
    """

    def work() -> TaskResult:
        if isinstance(task, EstimateTask):
            return estimate_file(task, dehazer, budget)
        if isinstance(task, MosaicTask):
            return estimate_mosaic(task, dehazer, budget)
        if isinstance(task, FlightTask):
            return settle_flight(task, budget)
        return produce_output(task, dehazer, budget)

    return watch(task.name, work, budget, attempt)
