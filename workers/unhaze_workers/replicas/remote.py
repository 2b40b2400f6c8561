"""The gateway's side: a backend whose work is done by replicas."""

import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import urllib3
from urllib3.connection import HTTPConnection
from urllib3.exceptions import ConnectTimeoutError, HTTPError, ReadTimeoutError, SSLError

from unhaze.batch.budget import BusyError
from unhaze.batch.file_task import FileTask
from unhaze.batch.tasks import Task, TaskResult
from unhaze.errors import TemporaryError
from unhaze.pipeline import Options, Report
from unhaze_workers.backends import Picture
from unhaze_workers.processors import Processor
from unhaze_workers.replicas.wire import HEADER, Call, Failure, Seal, SignatureError

log = logging.getLogger(__name__)

MAX_IDLE_CONNECTIONS = 1024
CONNECT_SECONDS = 5.0
STATUS_SECONDS = 2.0
WORK_SECONDS = 120.0  # for one picture, beyond its wait for a turn

# A job's file has no time limit, so only TCP can tell that the machine at the other end is gone.
_KEEPALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}.items()
    if hasattr(socket, name)
]


class ReplicasUnavailableError(TemporaryError):
    code = "replicas_unavailable"


class ReplicaLostError(ReplicasUnavailableError):
    """A replica, or its proxy, may have died with the call in hand."""


class Replicas:
    """The Serve application at `url`. Thread-safe."""

    def __init__(self, url: str, token: str) -> None:
        self._url, self._seal = url, Seal(token)
        # Not httpx, whose pool goes through all its connections for each request.
        options = [*HTTPConnection.default_socket_options, *_KEEPALIVE]
        self._http = urllib3.PoolManager(maxsize=MAX_IDLE_CONNECTIONS, retries=False, socket_options=options)

    def close(self) -> None:
        self._http.clear()

    def send(self, call: Call, seconds: float | None) -> Any:
        """What the method returns or raises there. Also raises TemporaryError."""
        body, signature = self._seal.pack("call", call)
        timeout = urllib3.Timeout(read=seconds, connect=min(seconds or CONNECT_SECONDS, CONNECT_SECONDS))
        try:
            response = self._http.request(
                "POST", self._url, body=body, headers={HEADER: signature}, timeout=timeout
            )
        except (ConnectTimeoutError, ReadTimeoutError, SSLError) as error:
            # A connection that is refused is a ConnectTimeoutError too.
            raise ReplicasUnavailableError("the replicas do not answer") from error
        except HTTPError as error:
            raise ReplicaLostError("the connection to the replicas broke") from error
        if HEADER not in response.headers:
            raise _refusal(response.status)
        outcome = self._seal.unpack("reply", response.headers[HEADER], response.data)
        if isinstance(outcome, Failure):
            raise outcome.error()
        return outcome


def _refusal(status: int) -> TemporaryError:
    if status == HTTPStatus.UNAUTHORIZED:
        return SignatureError()
    if status in (HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.TOO_MANY_REQUESTS):
        return BusyError("the replicas are busy, or none has started")
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return ReplicaLostError("the replica stopped before it answered")
    return ReplicasUnavailableError(f"unhaze's replicas are not at that URL, which gave status {status}")


class RemoteProcessor:
    """Sends only names: a replica reads and writes the storage itself."""

    def __init__(self, replicas: Replicas, concurrency: int) -> None:
        self._replicas = replicas
        self.concurrency = concurrency

    def process(self, task: Task, *, alone: bool) -> TaskResult:
        try:
            return self._replicas.send(Call("process", (task,), {"alone": alone}), None)
        except ReplicaLostError:
            if alone:
                raise
        # This file may be what killed the replica, and must not go on to kill each of the others.
        log.warning("a replica was lost", extra={"file": task.name})
        if isinstance(task, FileTask):
            task.destination.sweep()
        return self.process(task, alone=True)


class RemoteBackend:
    """Keeps up to `files` of jobs and `pictures` in flight. `check_ready` is as for any backend."""

    def __init__(
        self, replicas: Replicas, files: int, pictures: int, check_ready: Callable[[], None] = lambda: None
    ) -> None:
        self.processor: Processor = RemoteProcessor(replicas, files)
        self.concurrency = pictures
        self._replicas, self._check_ready = replicas, check_ready

    def dehaze(
        self, picture: Picture, name: str, options: Options, pixels: int, patience: float
    ) -> tuple[Picture, Report]:
        call = Call("dehaze", (picture, name, options, pixels, patience), {})
        return self._replicas.send(call, patience + WORK_SECONDS)

    def ask_providers(self) -> dict[tuple[str, int], str]:
        """One replica's. Raises TemporaryError."""
        return self._replicas.send(Call("providers", (), {}), STATUS_SECONDS)

    def providers(self) -> dict[tuple[str, int], str]:
        with suppress(TemporaryError):
            return self.ask_providers()
        return {}

    def check_ready(self) -> None:
        self._check_ready()
