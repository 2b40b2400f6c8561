"""The gateway's side: a backend whose work is done by replicas."""

import logging
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, TypeVar, cast, get_args

import urllib3
from urllib3.connection import HTTPConnection
from urllib3.exceptions import ConnectTimeoutError, HTTPError, ReadTimeoutError, SSLError

from unhaze.batch.budget import Attempt, BusyError, StoppedError
from unhaze.batch.tasks import Task, TaskResult
from unhaze.errors import TemporaryError
from unhaze.pipeline import Options, Report
from unhaze_workers.backends import Picture
from unhaze_workers.isolation import sweep_after
from unhaze_workers.messages import decode_result, encode
from unhaze_workers.processors import Processor
from unhaze_workers.replicas import wire

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_IDLE_CONNECTIONS = 1024
CONNECT_SECONDS = 5.0
STATUS_SECONDS = 2.0
HANG_UP_SECONDS = 1.0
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

    def __init__(self, url: str, signer: wire.Signer) -> None:
        self._url, self._signer = url, signer
        # Not httpx, whose pool goes through all its connections for each request.
        options = [*HTTPConnection.default_socket_options, *_KEEPALIVE]
        self._http = urllib3.PoolManager(maxsize=MAX_IDLE_CONNECTIONS, retries=False, socket_options=options)

    def close(self) -> None:
        self._http.clear()

    def send(
        self, call: wire.Call, *replies: type[T], seconds: float | None, attempt: Attempt | None = None
    ) -> T:
        """The call's reply, or its error. Also raises TemporaryError, or StoppedError for an `attempt`."""
        body: Any = encode(call)  # urllib3 takes memoryviews too, though its annotations say not
        header = self._signer.sign_call(body)
        headers = {wire.HEADER: header, "Content-Length": str(sum(map(len, body)))}
        timeout = urllib3.Timeout(read=seconds, connect=min(seconds or CONNECT_SECONDS, CONNECT_SECONDS))
        try:
            response = self._http.request(
                "POST", self._url, body=body, headers=headers, timeout=timeout, preload_content=False
            )
            if response.headers.get("Content-Type") != wire.MEDIA_TYPE:
                response.drain_conn()
                raise _refusal(response.status)
            reply = _read_reply(response, attempt)
        except (ConnectTimeoutError, ReadTimeoutError, SSLError) as error:
            # A connection that is refused is a ConnectTimeoutError too.
            raise ReplicasUnavailableError("the replicas do not answer") from error
        except HTTPError as error:
            raise ReplicaLostError("the connection to the replicas broke") from error
        try:
            self._signer.check_reply(header, reply)
        except wire.SignatureError:  # the call was accepted, so the token is right and the reply cut short
            raise ReplicaLostError("the replica stopped before it answered") from None
        return decode_result(reply, *replies)


def _read_reply(response: urllib3.BaseHTTPResponse, attempt: Attempt | None) -> bytes:
    """The body, less its heartbeats."""
    if not attempt:
        return response.read()
    while (first := response.read(1)) == wire.HEARTBEAT:
        if attempt.abandoned or attempt.stopping.is_set():
            response.close()
            # The job's files may be deleted next, so the replica must first have heard.
            time.sleep(HANG_UP_SECONDS)
            raise StoppedError("the work on the file was stopped")
    return first + response.read()


def _refusal(status: int) -> TemporaryError:
    if status == HTTPStatus.UNAUTHORIZED:
        return wire.SignatureError()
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

    def process(self, task: Task, *, alone: bool, attempt: Attempt | None = None) -> TaskResult:
        attempt = attempt or Attempt()
        try:
            call = wire.FileCall(task, alone, attempt.owner)
            return self._replicas.send(call, *get_args(TaskResult), seconds=None, attempt=attempt)
        except ReplicaLostError:
            if alone:
                raise
        # This file may be what killed the replica, and must not go on to kill each of the others.
        log.warning("a replica was lost", extra={"file": task.name})
        sweep_after(task)
        return self.process(task, alone=True, attempt=attempt)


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
        call = wire.PictureCall(picture, name, options, pixels, patience)
        reply = self._replicas.send(call, wire.PictureReply, seconds=patience + WORK_SECONDS)
        return cast(Picture, reply.picture), reply.report

    def ask_providers(self) -> dict[tuple[str, int], str]:
        """One replica's. Raises TemporaryError."""
        reply = self._replicas.send(wire.ProvidersCall(), wire.ProvidersReply, seconds=STATUS_SECONDS)
        return dict(reply.providers)

    def providers(self) -> dict[tuple[str, int], str]:
        with suppress(TemporaryError):
            return self.ask_providers()
        return {}

    def check_ready(self) -> None:
        self._check_ready()
