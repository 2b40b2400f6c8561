"""Builds the agent's parts, and connects them: the gateway's core, and the work on board."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from fastapi import APIRouter
from prometheus_client import Counter, Gauge

from unhaze.core.background import BackgroundLoop
from unhaze.core.file_result import FileResult
from unhaze.deployment import ServiceDehazer
from unhaze.errors import InvalidOptionError, MissingExtraError, UnhazeError
from unhaze.models.releases.local import LocalCopy
from unhaze.models.repository import ModelRepository
from unhaze_api.gateway import Gateway, open_gateway
from unhaze_api.settings import Settings
from unhaze_edge.arrivals import Arrivals
from unhaze_edge.data_folder import DataFolder
from unhaze_edge.ledger import Ledger
from unhaze_edge.outbox import Outbox, count_waiting
from unhaze_edge.settings import AgentSettings
from unhaze_edge.uploader import Uploader
from unhaze_edge.watch import Watch

_TICK_SECONDS = 0.2
_UPLOAD_RETRY_SECONDS = 30.0


@contextmanager
def open_agent(settings: Settings, on_board: AgentSettings) -> Iterator["Agent"]:
    """An agent that serves, and works on board. It asks no other machine for anything in order to start.

    Raises InputError for a wrong setting, AgentRunningError, or ModelError if no model at all loads.
    """
    data = DataFolder(settings.data_dir)
    # Syncing is another process's work, so a bad link or a bad release cannot touch this one.
    local = {"models": None, "models_dir": data.models, "ray": None}
    settings = settings.model_copy(update=local | {"engine_cache": settings.engine_cache or data.engines})
    with ExitStack() as parts:
        parts.enter_context(data.claim())
        _prune_engines(data, settings)
        models = replace(settings.model_settings(), wait_for_source=False)
        dehazer = parts.enter_context(closing(ServiceDehazer(models, settings.limits())))
        gateway = parts.enter_context(open_gateway(settings, dehazer, jobs=False))
        agent = parts.enter_context(closing(Agent(data, gateway, dehazer, on_board)))
        agent.start()
        yield agent


class Agent:
    """`routers` are to be served beside the gateway's own."""

    def __init__(
        self, data: DataFolder, gateway: Gateway, dehazer: ServiceDehazer, on_board: AgentSettings
    ) -> None:
        self.gateway = gateway
        self.routers: list[APIRouter] = []
        self._stopping = threading.Event()
        self._data, self._dehazer, self._on_board = data, dehazer, on_board
        self._ledger = Ledger(data.ledger, owner=True)
        self._outbox = Outbox(data.results, self._ledger, on_board.reserve_mb * 10**6)
        self._threads = ThreadPoolExecutor(gateway.backend.processor.concurrency, "unhaze-frame")
        self._faults: dict[str, Callable[[], object]] = {
            "models": self._model_fault,
            "GPU": lambda: "; ".join(dehazer.provider_refusals.copy().values()),
        }
        self._loops: list[BackgroundLoop] = []
        self._noted: dict[str, Any] | None = None
        self._gauge("outbox_files", "Results not yet uploaded.", self._count_waiting)
        self._gauge("disk_full", "Whether results are held up by the disk.", lambda: self._outbox.is_full)
        # A misspelt name stops the start. A model that is not synced yet only holds up the work on board.
        if on_board.options.model not in ModelRepository(gateway.settings.model_repository).names():
            dehazer.resolve(on_board.options)
        self._add_loop("status", self._note_state, _TICK_SECONDS)
        if on_board.watch:
            self._add_watch(Arrivals(on_board.watch, on_board.settle_seconds))
        if on_board.stream:
            self._add_stream(on_board.stream)
        if on_board.upload:
            uploader = Uploader(self._outbox, on_board.upload)
            self._add_loop("upload", uploader.send_next, 1.0, _UPLOAD_RETRY_SECONDS)

    def start(self) -> None:
        self._note_state()
        for loop in self._loops:
            loop.start()

    def begin_stop(self) -> None:
        """Take on no more work."""
        self._stopping.set()
        for loop in self._loops:
            loop.stop()

    def close(self) -> None:
        """It waits for the frames in hand and the recording. An upload or a camera is safe to abandon."""
        self.begin_stop()
        for loop in self._loops:
            loop.join(1 if loop.name in ("upload", "camera") else self.gateway.settings.stop_seconds)
        self._threads.shutdown(cancel_futures=True)
        self._ledger.close()

    def _add_watch(self, arrivals: Arrivals) -> None:
        folder, gateway = arrivals.storage.root, self.gateway
        if folder.is_relative_to(self._data.root) or self._data.root.is_relative_to(folder):
            raise InvalidOptionError("the camera's folder and the data folder must not hold each other")

        def on_file(result: FileResult) -> None:
            if result.status == "failed":
                gateway.metrics.record_failure("watch", result.code or "error")
            elif result.model:
                gateway.metrics.record_picture("watch", result.status, result)

        watch = Watch(
            arrivals,
            self._ledger,
            self._outbox,
            self._data.work,
            gateway.backend.processor,
            self._threads,
            lambda: gateway.models.activate(self._on_board.options),
            on_file,
        )
        self._gauge("watch_files", "The camera's files that have no result yet.", lambda: watch.waiting)
        self._add_loop("watch", watch.step, _TICK_SECONDS)
        self._faults["camera folder"] = lambda: not folder.is_dir() and f"{folder} is not there"

    def _add_stream(self, location: str) -> None:
        try:
            from unhaze_edge.live import camera, preview, recorder, stream
        except ModuleNotFoundError as error:
            raise MissingExtraError("a stream needs PyAV: install unhaze with its `video` extra") from error
        on_board, gateway = self._on_board, self.gateway
        frames = Counter(
            "unhaze_stream_frames",
            "The live stream's frames.",
            ["outcome"],
            registry=gateway.metrics.registry,
        )
        viewers = preview.Preview(self._stopping)
        recording = recorder.Recorder(self._outbox, on_board.segment_seconds) if on_board.record else None
        live = stream.Stream(
            camera.Camera(location, on_board.stream_options),
            lambda: self._dehazer.estimator(gateway.models.activate(on_board.options)),
            on_board.options.strength,
            recording,
            viewers.show,
            lambda outcome: frames.labels(outcome).inc(),
            self._stopping,
        )
        self.routers.append(viewers.router)
        self._add_loop("stream", live.dehaze, 0.01)
        self._add_loop("camera", live.read, 0.5, 2.0)
        self._faults["recording"] = lambda: recording and recording.error

    def _add_loop(
        self, name: str, step: Callable[[], object], pause: float, longest_pause: float = 5
    ) -> None:
        self._loops.append(loop := BackgroundLoop(name, step, pause, longest_pause))
        self._faults[name] = lambda: loop.error

    def _gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(name, meaning, namespace="unhaze", registry=self.gateway.metrics.registry).set_function(read)

    def _count_waiting(self) -> float:
        try:
            return count_waiting(self._ledger)[0]
        except UnhazeError:
            return float("nan")

    def _model_fault(self) -> object:
        return self._dehazer.updater and self._dehazer.updater.error

    def _note_state(self) -> None:
        dehazer = self._dehazer
        state = {
            "sequence": dehazer.sequence or 0,
            "models": {model.name: model.version for model in dehazer.repository.models()},
            "providers": {model.name: provider for model, provider in dehazer.loaded.providers().items()},
            "faults": {part: str(fault) for part, read in self._faults.items() if (fault := read())},
        }
        if state != self._noted and self._data.write_note("agent", state):
            self._noted = state


def _prune_engines(data: DataFolder, settings: Settings) -> None:
    if data.engines.is_dir():
        from unhaze.models.engines import EngineCache

        with suppress(UnhazeError, OSError):  # it only saves room
            EngineCache(data.engines).prune(
                [
                    ModelRepository(LocalCopy(data.models).repository),
                    ModelRepository(settings.model_repository),
                ]
            )
