"""One picture at a time, for a caller who waits: what every transport's "dehaze" calls."""

import asyncio
import contextvars
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from unhaze.batch.budget import BusyError
from unhaze.pipeline import Dehazer, Options, Report
from unhaze_api.access import Keys
from unhaze_api.admission import Queue
from unhaze_api.metrics import Metrics
from unhaze_api.models import Models
from unhaze_api.settings import Settings
from unhaze_workers.backends import Backend, Picture


class Pictures:
    """A transport takes a place in `queue` before it reads a picture, and keeps it until it has answered."""

    def __init__(
        self,
        settings: Settings,
        keys: Keys,
        dehazer: Dehazer,
        models: Models,
        backend: Backend,
        metrics: Metrics,
    ) -> None:
        self.queue = Queue("pictures", len(keys.names), settings.queue_pictures, settings.queue_bytes)
        self._patience = settings.queue_seconds
        self._dehazer = dehazer
        self._models = models
        self._backend = backend
        self._metrics = metrics
        self._threads = ThreadPoolExecutor(backend.concurrency, "unhaze-picture")
        metrics.watch_queue("pictures", self.queue.depth_and_age)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def dehaze(self, picture: Picture, name: str, options: Options) -> tuple[Picture, Report]:
        """Cancelling the call gives up its turn. Raises InputError, ModelError or TemporaryError."""
        context = contextvars.copy_context()  # so that log lines keep the request's id
        arrived = time.monotonic()
        work = self._threads.submit(context.run, lambda: self._dehaze(picture, name, options, arrived))
        return await asyncio.wrap_future(work)

    def _dehaze(
        self, picture: Picture, name: str, options: Options, arrived: float
    ) -> tuple[Picture, Report]:
        options = self._models.activate(options)
        pixels = self._pixels(picture, name, options)
        waited = time.monotonic() - arrived
        if waited >= self._patience:
            raise BusyError(f"the picture did not get its turn within {self._patience:g} s")
        output, report = self._backend.dehaze(picture, name, options, pixels, self._patience - waited)
        seconds = report.seconds | {"queue": report.seconds["queue"] + waited}
        self._metrics.record_picture("request", report.outcome, replace(report, seconds=seconds))
        return output, report

    def _pixels(self, picture: bytes | np.ndarray, name: str, options: Options) -> int:
        """How many will be in memory. Raises PictureError, also past the limits."""
        if isinstance(picture, np.ndarray):
            height, width = picture.shape[:2]
            self._dehazer.limits.check_pixels(width, height)
            return width * height
        header = self._dehazer.probe(picture, name, options)
        return 0 if header.copy_reason else header.pixels
