"""Builds the agent's parts, and connects them: the gateway's core, and the work on board."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from fastapi import APIRouter
from prometheus_client import Counter, Gauge

from unhaze.core.file_result import FileResult
from unhaze.deployment import ServiceDehazer
from unhaze.errors import InvalidOptionError, MissingExtraError, UnhazeError
from unhaze.models.releases.local import LocalCopy
from unhaze.models.repository import ModelRepository
from unhaze_api.gateway import Gateway, open_gateway
from unhaze_api.settings import Settings
from unhaze_edge.arrivals import Arrivals
from unhaze_edge.chores import Chore
from unhaze_edge.duties import Duties
from unhaze_edge.home import Home
from unhaze_edge.ledger import Ledger
from unhaze_edge.outbox import Outbox, count_waiting
from unhaze_edge.uploader import Uploader
from unhaze_edge.watch import Watch

_TICK_SECONDS = 0.2
_UPLOAD_RETRY_SECONDS = 30.0


@contextmanager
def open_agent(settings: Settings, duties: Duties) -> Iterator["Agent"]:
    """An agent that serves, and is at its duties. It asks no other machine for anything in order to start.

    Raises InputError for a wrong setting, AgentRunningError, or ModelError if no model at all loads.
    """
    home = Home(settings.data_dir)
    # Syncing is another process's work, so a bad link or a bad release cannot touch this one.
    local = {"models": None, "models_dir": home.models, "ray": None}
    settings = settings.model_copy(update=local | {"engine_cache": settings.engine_cache or home.engines})
    with ExitStack() as parts:
        parts.enter_context(home.claim())
        _prune_engines(home, settings)
        models = replace(settings.model_settings(), wait_for_source=False)
        dehazer = parts.enter_context(closing(ServiceDehazer(models, settings.limits())))
        gateway = parts.enter_context(open_gateway(settings, dehazer, jobs=False))
        agent = parts.enter_context(closing(Agent(home, gateway, dehazer, duties)))
        agent.start()
        yield agent


class Agent:
    """`routers` are to be served beside the gateway's own. Setting `stopping` begins a graceful stop."""

    def __init__(self, home: Home, gateway: Gateway, dehazer: ServiceDehazer, duties: Duties) -> None:
        self.gateway = gateway
        self.routers: list[APIRouter] = []
        self.stopping = threading.Event()
        self._home, self._dehazer, self._duties = home, dehazer, duties
        self._ledger = Ledger(home.ledger, owner=True)
        self._outbox = Outbox(home.results, self._ledger, duties.reserve_mb * 10**6)
        self._threads = ThreadPoolExecutor(gateway.backend.processor.concurrency, "unhaze-frame")
        self._faults: dict[str, Callable[[], object]] = {"models": self._model_fault}
        self._chores: list[Chore] = []
        self._noted: dict[str, Any] | None = None
        self._gauge("outbox_files", "Results not yet uploaded.", self._count_waiting)
        self._gauge("disk_full", "Whether results are held up by the disk.", lambda: self._outbox.is_full)
        # A misspelt name stops the start. A model that is only not synced yet holds up its duties alone.
        if duties.options.model not in ModelRepository(gateway.settings.model_repository).names():
            dehazer.resolve(duties.options)
        self._add_chore("status", self._note_state, _TICK_SECONDS)
        if duties.watch:
            self._add_watch(Arrivals(duties.watch, duties.settle_seconds))
        if duties.stream:
            self._add_stream(duties.stream)
        if duties.upload:
            uploader = Uploader(self._outbox, duties.upload, self.stopping)
            self._add_chore("upload", uploader.send_waiting, 1.0, _UPLOAD_RETRY_SECONDS)

    def start(self) -> None:
        self._note_state()
        for chore in self._chores:
            chore.thread.start()

    def close(self) -> None:
        """It waits for the frames in hand and the recording. An upload or a camera is safe to abandon."""
        self.stopping.set()
        for chore in self._chores:
            if chore.thread.is_alive():
                is_remote = chore.name in ("upload", "camera")
                chore.thread.join(1 if is_remote else self.gateway.settings.stop_seconds)
        self._threads.shutdown(cancel_futures=True)
        self._ledger.close()

    def _add_watch(self, arrivals: Arrivals) -> None:
        folder, gateway = arrivals.storage.root, self.gateway
        if folder.is_relative_to(self._home.root) or self._home.root.is_relative_to(folder):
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
            self._home.work,
            gateway.backend.processor,
            self._threads,
            lambda: gateway.models.activate(self._duties.options),
            on_file,
        )
        self._gauge("watch_files", "The camera's files that have no result yet.", lambda: watch.waiting)
        self._add_chore("watch", watch.step, _TICK_SECONDS)
        self._faults["camera folder"] = lambda: not folder.is_dir() and f"{folder} is not there"

    def _add_stream(self, location: str) -> None:
        try:
            from unhaze_edge.live import camera, preview, recorder, stream
        except ModuleNotFoundError as error:
            raise MissingExtraError("a stream needs PyAV: install unhaze with its `video` extra") from error
        duties, gateway = self._duties, self.gateway
        frames = Counter(
            "unhaze_stream_frames",
            "The live stream's frames.",
            ["outcome"],
            registry=gateway.metrics.registry,
        )
        viewers = preview.Preview(self.stopping)
        recording = recorder.Recorder(self._outbox, duties.segment_seconds) if duties.record else None
        live = stream.Stream(
            camera.Camera(location, duties.stream_options),
            lambda: self._dehazer.estimator(gateway.models.activate(duties.options)),
            duties.options.strength,
            recording,
            viewers.show,
            lambda outcome: frames.labels(outcome).inc(),
            self.stopping,
        )
        self.routers.append(viewers.router)
        self._add_chore("stream", live.dehaze, 0.01)
        self._add_chore("camera", live.read, 0.5, 2.0)
        self._faults["recording"] = lambda: recording and recording.error

    def _add_chore(self, name: str, step: Callable[[], object], *pauses: float) -> None:
        self._chores.append(chore := Chore(name, step, self.stopping, *pauses))
        self._faults[name] = lambda: chore.error

    def _gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(name, meaning, namespace="unhaze", registry=self.gateway.metrics.registry).set_function(read)

    def _count_waiting(self) -> float:
        try:
            return count_waiting(self._ledger)[0]
        except UnhazeError:
            return float("nan")

    def _model_fault(self) -> object:
        return self._dehazer.follower and self._dehazer.follower.error

    def _note_state(self) -> None:
        dehazer = self._dehazer
        state = {
            "sequence": dehazer.sequence or 0,
            "models": {model.name: model.version for model in dehazer.repository.models()},
            "providers": {model.name: provider for model, provider in dehazer.loaded.providers().items()},
            "faults": {part: str(fault) for part, read in self._faults.items() if (fault := read())},
        }
        if state != self._noted and self._home.write_note("agent", state):
            self._noted = state


def _prune_engines(home: Home, settings: Settings) -> None:
    if home.engines.is_dir():
        from unhaze.models.engines import EngineCache

        with suppress(UnhazeError, OSError):  # it only saves room
            EngineCache(home.engines).prune(
                [
                    ModelRepository(LocalCopy(home.models).repository),
                    ModelRepository(settings.model_repository),
                ]
            )
