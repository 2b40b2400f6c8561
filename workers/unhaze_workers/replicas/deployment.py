"""The replica's side: a Ray Serve deployment around a local backend."""

import asyncio
import logging
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import Response

from unhaze.core.options import Options
from unhaze.errors import TemporaryError, UnhazeError
from unhaze.models.runtime import verify
from unhaze_workers.backends import LocalBackend
from unhaze_workers.replicas.wire import HEADER, Call, Failure, Seal, SignatureError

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

Opener = Callable[[int], tuple[LocalBackend, str]]
"""Given a replica's cores, makes its backend and reads the token. It is pickled, and called there."""


class Replica:
    def __init__(self, open_backend: Opener) -> None:
        cores = math.ceil(ray.get_runtime_context().get_assigned_resources().get("CPU", 1))
        self._backend, token = open_backend(cores)
        self._seal = Seal(token)
        self._pictures = ThreadPoolExecutor(MAX_CALLS, "unhaze-picture")
        # Few, since each holds a file in memory while it waits for its turn.
        self._files = ThreadPoolExecutor(self._backend.processor.concurrency, "unhaze-files")
        with suppress(
            TemporaryError
        ):  # Serve gives up on replicas that fail to start, and Triton may be late
            self._backend.dehazer.warm_up()

    async def __call__(self, request: Request) -> Response:
        signature, loop = request.headers.get(HEADER, ""), asyncio.get_running_loop()
        try:
            self._seal.check("call", signature, int(request.headers.get("Content-Length", 0)))
            call = await asyncio.to_thread(self._seal.unpack, "call", signature, await request.body())
        except SignatureError:
            return Response("This is for unhaze's gateways.\n", HTTPStatus.UNAUTHORIZED)
        threads = self._files if call.method == "process" else self._pictures
        body, signature = await loop.run_in_executor(threads, self._answer, call)
        return Response(body, headers={HEADER: signature})

    async def check_health(self) -> None:
        """Serve replaces a replica whose network hangs, or no longer reproduces its reference outputs."""
        await asyncio.to_thread(self._check_network)

    def _check_network(self) -> None:
        dehazer = self._backend.dehazer
        model = dehazer.resolve(Options())
        # Restarting replicas would not mend Triton.
        if dehazer.loaded.providers().get(model, "triton") != "triton":
            verify(dehazer.loaded.runtime(model), model)

    def _answer(self, call: Call) -> tuple[bytes, str]:
        target = self._backend.processor if call.method == "process" else self._backend
        try:
            outcome = getattr(target, call.method)(*call.arguments, **call.keywords)
        except UnhazeError as error:
            outcome = Failure.of(error)
        except Exception:  # left to Serve, it would look like this replica's death
            log.exception("unexpected error in a replica")
            outcome = Failure("UnhazeError", "internal_error", "a replica failed: its log has the cause")
        return self._seal.pack("reply", outcome)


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
