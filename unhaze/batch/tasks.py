"""The two things that a batch asks of whichever process works on a file. Both can be pickled."""

from unhaze.batch.budget import PixelBudget
from unhaze.batch.estimates import EstimateResult, EstimateTask, estimate_file
from unhaze.batch.file_task import FileTask, produce_output
from unhaze.core.file_result import FileResult
from unhaze.pipeline import Dehazer

Task = EstimateTask | FileTask
TaskResult = EstimateResult | FileResult
"""A FileResult ends the file, whichever task it answers."""


def perform(task: Task, dehazer: Dehazer, budget: PixelBudget) -> TaskResult:
    """Safe to repeat. Raises only what `produce_output` does, which is not the file's fault."""
    if isinstance(task, EstimateTask):
        return estimate_file(task, dehazer, budget)
    return produce_output(task, dehazer, budget)
