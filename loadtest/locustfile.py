"""Callers of a gateway, for Locust: `locust -f loadtest/locustfile.py --headless -u 8 [Rest Grpc Jobs ...]`.

Each call is named for its outcome. Being told that the server is busy is not a failure; a wrong picture is.
"""

import io
import json
import random
import socket
import ssl
import sys
import time
import zipfile
from argparse import ArgumentParser
from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import gevent
import grpc
import grpc.experimental.gevent
import xxhash
from geventhttpclient import HTTPClient
from locust import User, events, task
from locust.env import Environment
from locust.exception import StopUser

sys.path.insert(0, str(Path(__file__).parents[1]))

from tritonclient.grpc import service_pb2 as pb

from benchmarks.frames import hazy_jpeg

grpc.experimental.gevent.init_gevent()

DEFAULT_SECONDS = 60
TIMEOUT = 120
_calls = count(1)
_first_results: dict[object, bytes] = {}
_frame = cache(hazy_jpeg)


class WrongAnswerError(Exception):
    pass


class BusyError(Exception):
    pass


@events.init_command_line_parser.add_listener
def _add_options(parser: ArgumentParser) -> None:
    add: Callable[..., object] = parser.add_argument
    add("--megapixels", default="20", help="The frames' sizes, separated by commas")
    add("--rate", type=float, default=0, help="Calls a second from all users; 0 is one after another")
    add("--max-calls", type=int, default=100_000, help="Stop after this many")
    add("--job-frames", type=int, default=8, help="The frames in a job")
    add("--grpc-address", default="127.0.0.1:8001", help="HOST:PORT")
    add("--api-key", default="", env_var="UNHAZE_API_KEY", is_secret=True, help="The gateway's key")
    add("--journal", default="", help="Append a line of JSON for each call to this file")
    parser.set_defaults(web_host="127.0.0.1")


@events.init.add_listener
def _prepare(environment: Environment, **_: Any) -> None:
    options = environment.parsed_options
    for size in options.megapixels.split(","):
        _frame(float(size))
    if options.journal:
        journal = Path(options.journal).open("a", buffering=1)  # noqa: SIM115 (it lasts as long as Locust)

        @events.request.add_listener
        def note(request_type: str, name: str, response_time: float, **_: Any) -> None:
            print(json.dumps([time.time(), request_type, name, response_time / 1e3]), file=journal)


@events.test_start.add_listener
def _bound_in_time(environment: Environment, **_: Any) -> None:
    if not environment.parsed_options.run_time:
        gevent.spawn_later(DEFAULT_SECONDS, environment.runner.quit)


class Caller(User):
    abstract = True
    host = "http://127.0.0.1:8000"

    def call(self, megapixels: float) -> str:
        """The name of a right outcome. Raises BusyError, or anything else for a failure."""
        raise NotImplementedError

    def on_start(self) -> None:
        self.options = self.environment.parsed_options
        self.key = {"authorization": f"Bearer {self.options.api_key}"} if self.options.api_key else {}
        self.http = HTTPClient.from_url(self.host, connection_timeout=TIMEOUT, network_timeout=TIMEOUT)
        self._due = time.monotonic()
        gevent.sleep(self.wait_time())

    def on_stop(self) -> None:
        self.http.close()

    def wait_time(self) -> float:
        """Arrivals are random, and a late answer is made up for, so a slow server does not lower the rate."""
        if self.options.rate:
            self._due += random.expovariate(self.options.rate / (self.options.num_users or 1))
        return max(self._due - time.monotonic(), 0)

    @task
    def timed_call(self) -> None:
        if (number := next(_calls)) > self.options.max_calls:
            if number == self.options.max_calls + self.environment.runner.target_user_count:
                gevent.spawn(self.environment.runner.quit)
            raise StopUser
        start, failure = time.perf_counter(), None
        try:
            outcome = self.call(float(random.choice(self.options.megapixels.split(","))))
        except BusyError:
            outcome = "busy"
        except Exception as error:  # noqa: BLE001 (Locust lists it)
            outcome, failure = "failed", error
        elapsed = (time.perf_counter() - start) * 1e3
        events.request.fire(
            request_type=type(self).__name__,
            name=outcome,
            response_time=elapsed,
            response_length=0,
            exception=failure,
        )

    def send(self, method: str, path: str, body: bytes = b"", expect: int = 200, **headers: str) -> bytes:
        with self.http.request(method, path, body, self.key | headers) as response:
            content = bytes(response.read())
        if response.status_code in (429, 503) and response.get("Retry-After"):
            raise BusyError
        if response.status_code != expect:
            raise WrongAnswerError(f"{method} gave status {response.status_code}")
        return content


def _check(kind: object, source: bytes, result: bytes) -> str:
    """The same frame must always give the same file, over either protocol."""
    digest = xxhash.xxh3_128_digest(result)
    if result == source or digest != _first_results.setdefault(kind, digest):
        raise WrongAnswerError("the picture is unchanged, or is not what the same frame gave before")
    return "dehazed"


class Rest(Caller):
    weight = 12

    def call(self, megapixels: float) -> str:
        return _check(megapixels, _frame(megapixels), self.send("POST", "/v1/dehaze", _frame(megapixels)))


class Grpc(Caller):
    """Sends the encoded file."""

    weight = 4

    def call(self, megapixels: float) -> str:
        try:
            infer = _channel(self.options.grpc_address, self.host.startswith("https:")).unary_unary(
                "/inference.GRPCInferenceService/ModelInfer"
            )
            answer = infer(_message(megapixels), TIMEOUT, tuple(self.key.items()))
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAVAILABLE and error.details().startswith("busy:"):
                raise BusyError from None
            raise WrongAnswerError(f"{error.code().name}: {error.details()}") from None
        result = pb.ModelInferResponse.FromString(answer).raw_output_contents[0][4:]
        return _check(megapixels, _frame(megapixels), result)


@cache
def _channel(address: str, tls: bool) -> grpc.Channel:
    options = {"grpc.max_receive_message_length": -1, "grpc.enable_http_proxy": 0}
    if tls:
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(), list(options.items()))
    return grpc.insecure_channel(address, list(options.items()))


@cache
def _message(megapixels: float) -> bytes:
    frame = _frame(megapixels)
    return pb.ModelInferRequest(
        model_name="fast",
        inputs=[{"name": "image", "datatype": "BYTES", "shape": [1, 1]}],
        raw_input_contents=[len(frame).to_bytes(4, "little") + frame],
    ).SerializeToString()


class Jobs(Caller):
    """Uploads a flight, waits for it, checks its archive and deletes it."""

    weight = 1

    def call(self, megapixels: float) -> str:
        frame, names = _frame(megapixels), [f"DJI_{n:04}.JPG" for n in range(self.options.job_frames)]
        listing = json.dumps({"uploads": [{"name": name, "size": len(frame)} for name in names]}).encode()
        job = json.loads(self.send("POST", "/v1/jobs", listing, 202, **{"Content-Type": "application/json"}))
        path = f"/v1/jobs/{job['id']}"
        try:
            for name in names:
                self.send("PUT", f"{path}/files/{name}", frame, 204)
            job = json.loads(self.send("POST", f"{path}/start", expect=202))
            while job["status"] in ("queued", "running"):
                gevent.sleep(0.5)
                job = json.loads(self.send("GET", path))
            archive = zipfile.ZipFile(io.BytesIO(self.send("GET", f"{path}/archive")))
        except gevent.GreenletExit:
            self.http.close()  # the run has ended, perhaps in the middle of a request
            self.http = HTTPClient.from_url(self.host)
            raise
        finally:
            self.send("DELETE", path, expect=204)
        if job["status"] != "succeeded" or sorted(archive.namelist()) != names:
            raise WrongAnswerError(f"the job is {job['status']}, with {len(archive.namelist())} results")
        for name in names:
            _check((megapixels, name), frame, archive.read(name))
        return "succeeded"


class HangingUp(Caller):
    """Goes away in the middle of its upload, or while it waits."""

    weight = 2

    def call(self, megapixels: float) -> str:
        frame, url = _frame(megapixels), urlsplit(self.host)
        headers = self.key | {"Host": url.netloc, "Content-Length": len(frame)}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        connection = socket.create_connection((self.http.host, self.http.port), TIMEOUT)
        if url.scheme == "https":
            connection = ssl.create_default_context().wrap_socket(connection, server_hostname=url.hostname)
        with connection:
            connection.sendall(f"POST /v1/dehaze HTTP/1.1\r\n{head}\r\n".encode())
            connection.sendall(memoryview(frame)[: len(frame) // random.choice((1, 2))])
            gevent.sleep(random.uniform(0, 0.1))
        return "hung up"


class Damaged(Caller):
    """Sends a frame that is cut short."""

    weight = 1

    def call(self, megapixels: float) -> str:
        self.send("POST", "/v1/dehaze", _frame(megapixels)[:-1000], 422)
        return "refused"
