"""The replica's side: a Ray Serve deployment around a local backend. workers/serve.yaml names its `app`."""

import asyncio
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any, get_args

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from unhaze.batch.budget import WAKE_SECONDS, Attempt, PixelBudget, affordable_pixels
from unhaze.core.cpus import usable_cores
from unhaze.core.options import Options
from unhaze.deployment import ServiceDehazer
from unhaze.errors import TemporaryError, UnhazeError
from unhaze.models.runtime import verify
from unhaze_workers import logs, tuning
from unhaze_workers.backends import LocalBackend
from unhaze_workers.messages import Failure, decode, encode
from unhaze_workers.replicas import wire
from unhaze_workers.replicas.locations import AllowedLocations
from unhaze_workers.settings import WorkerSettings

log = logging.getLogger(__name__)

# Calls wait in the replica, where a picture can go ahead of a job's files. Serve's own queue has no order
# but arrival, so it is only the overflow.
MAX_CALLS = 64
AUTOSCALING = {
    "min_replicas": 1,
    "max_replicas": 16,
    # One file on the core, and one being read or written.
    "target_ongoing_requests": 2,
    "look_back_period_s": 15,
    "upscale_delay_s": 2,
    "downscale_delay_s": 300,
}

HEARTBEAT_SECONDS = 1.0
_LOOK_SECONDS = 0.05


class Replica:
    """Takes its settings from its UNHAZE_* variables, where they are not `given`."""

    def __init__(self, **given: Any) -> None:
        settings = WorkerSettings(**given)
        logs.configure(settings.log_level)
        self._signer, self._locations = wire.Signer.of(settings), AllowedLocations.of(settings)
        cores = math.ceil(ray.get_runtime_context().get_assigned_resources().get("CPU", 1))
        # A node may be all replicas, so each has its cores' share of the memory.
        pixels = (
            (settings.budget_pixels or affordable_pixels()) * min(cores, usable_cores()) // usable_cores()
        )
        dehazer = ServiceDehazer(settings.model_settings(), settings.limits())
        self._backend = LocalBackend(dehazer, PixelBudget(pixels, cores))
        self._threads = ThreadPoolExecutor(MAX_CALLS, "unhaze-call")
        # Few files are begun at once, since each is held in memory while it waits for its turn. They are
        # counted for each owner, or one owner's long files would keep the others' from ever reaching a turn.
        self._places: dict[str, threading.Semaphore] = defaultdict(
            partial(threading.Semaphore, self._backend.processor.concurrency)
        )
        tuning.tune_process()
        # Serve gives up on replicas that fail to start, and Triton may be late.
        with suppress(TemporaryError):
            dehazer.warm_up()

    async def __call__(self, request: Request) -> Response:
        header = request.headers.get(wire.HEADER, "")
        try:
            self._signer.check_header(header, int(request.headers.get("Content-Length", 0)))
            body = await request.body()
            await asyncio.to_thread(self._signer.check_call, header, body)
        except wire.SignatureError:
            return Response("This is for unhaze's gateways.\n", HTTPStatus.UNAUTHORIZED)
        attempt = Attempt()
        reply = self._reply(partial(self._answer, header, body, attempt), attempt)
        return StreamingResponse(reply, media_type=wire.MEDIA_TYPE)

    async def check_health(self) -> None:
        """Serve replaces a replica whose network hangs, or no longer reproduces its reference outputs."""
        await asyncio.to_thread(self._check_network)

    def _check_network(self) -> None:
        dehazer = self._backend.dehazer
        model = dehazer.resolve(Options())
        # Restarting replicas would not mend Triton.
        if dehazer.loaded.providers().get(model, "triton") != "triton":
            verify(dehazer.loaded.runtime(model), model)

    async def _reply(self, answer: Callable[[], bytes], attempt: Attempt) -> AsyncIterator[bytes]:
        """Serve cancels this when the gateway closes the connection, or dies."""
        reply = asyncio.get_running_loop().run_in_executor(self._threads, answer)
        try:
            next_beat = time.monotonic() + HEARTBEAT_SECONDS
            while not reply.done():
                checks = attempt.checks
                await asyncio.wait([reply], timeout=_LOOK_SECONDS)
                if attempt.checks != checks and time.monotonic() > next_beat and not reply.done():
                    next_beat = time.monotonic() + HEARTBEAT_SECONDS
                    yield wire.HEARTBEAT
            yield reply.result()
        finally:
            attempt.abandoned = True

    def _answer(self, header: str, body: bytes, attempt: Attempt) -> bytes:
        try:
            call = decode(body, *get_args(wire.Call), check_location=self._locations.check)
            reply = encode(self._perform(call, attempt))
        except UnhazeError as error:
            reply = encode(Failure.of(error))
        except Exception:  # left to Serve, it would look like this replica's death
            log.exception("unexpected error in a replica")
            reply = encode(Failure(("internal_error",), "a replica failed: its log has the cause"))
        return b"".join([*reply, self._signer.sign_reply(header, reply)])

    def _perform(self, call: wire.Call, attempt: Attempt) -> object:
        if isinstance(call, wire.ProvidersCall):
            return wire.ProvidersReply(list(self._backend.providers().items()))
        if isinstance(call, wire.PictureCall):
            return wire.PictureReply(*self._backend.dehaze(**vars(call)))
        attempt.owner, places = call.owner, self._places[call.owner]
        while not places.acquire(timeout=WAKE_SECONDS):
            attempt.check()
        try:
            return self._backend.processor.process(call.task, alone=call.alone, attempt=attempt)
        finally:
            places.release()


DEPLOYMENT = serve.deployment(
    name="replica",
    ray_actor_options={"num_cpus": 1},
    autoscaling_config=AUTOSCALING,
    request_router_config={"request_router_class": "unhaze_workers.replicas.router:AnyNodeRouter"},
    max_ongoing_requests=MAX_CALLS,
    max_queued_requests=256,
    # A replica that is scaled away first finishes the files that it has.
    graceful_shutdown_timeout_s=300,
    logging_config={"enable_access_log": False},
)(Replica)

app = DEPLOYMENT.bind()
