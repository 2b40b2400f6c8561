"""Where a gateway's pictures are processed: here in its own threads, or on `replicas`, which each do this."""

import time
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np

from unhaze.batch.budget import PixelBudget
from unhaze.pipeline import Dehazer, Options, Report
from unhaze_workers.processors import LocalProcessor, Processor

Picture = TypeVar("Picture", bytes, np.ndarray)
"""An encoded file, or an H × W × 3 array."""


class Backend(Protocol):
    processor: Processor
    """For the files of jobs."""
    concurrency: int
    """How many calls of `dehaze` to have open at once."""

    def dehaze(
        self, picture: Picture, name: str, options: Options, pixels: int, patience: float
    ) -> tuple[Picture, Report]:
        """For a caller who waits, so ahead of jobs. Raises BusyError if no turn comes in `patience` seconds.

        The report's stage `queue` is the wait for that turn.
        """

    def providers(self) -> dict[tuple[str, int], str]:
        """What runs each loaded model, by its name and version."""

    def check_ready(self) -> None:
        """Raises TemporaryError if only a restart of this process would mend it."""


class LocalBackend:
    """Works in the calling thread."""

    def __init__(self, dehazer: Dehazer, budget: PixelBudget) -> None:
        self.dehazer = dehazer
        self.processor: Processor = LocalProcessor(dehazer, budget)
        self.concurrency = budget.slots
        self._budget = budget

    def dehaze(
        self, picture: Picture, name: str, options: Options, pixels: int, patience: float
    ) -> tuple[Picture, Report]:
        arrived = time.monotonic()
        with self._budget.hold(pixels, urgent=True, timeout=patience):
            waited = time.monotonic() - arrived
            if isinstance(picture, np.ndarray):
                output, report = self.dehazer.process_pixels(picture, options)
            else:
                result = self.dehazer.process(picture, name, options)
                output, report = result.data, result.report
        return output, replace(report, seconds=report.seconds | {"queue": waited})

    def providers(self) -> dict[tuple[str, int], str]:
        return {(model.name, model.version): on for model, on in self.dehazer.loaded.providers().items()}

    def check_ready(self) -> None:
        """There is nothing here that can be lost."""
