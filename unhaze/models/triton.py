"""Runs networks on a Triton server, over gRPC. Only thumbnails and fields cross the wire."""

import logging
import re
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from tritonclient import grpc as triton
from tritonclient.utils import InferenceServerException

from unhaze.errors import InvalidOptionError, ModelError, TemporaryError
from unhaze.models.repository import Model
from unhaze.models.runtime import verify

log = logging.getLogger(__name__)

T = TypeVar("T")

DEADLINE_SECONDS = 30.0
RETRY_PAUSES = (0.1, 0.3, 0.6, 1.0, 1.0)
_ADDRESS = re.compile(r"(?:(grpcs?)://)?((?:[\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5})/?")
_CHANNEL = [
    ("grpc.max_receive_message_length", -1),
    # gRPC's own wait between attempts grows to two minutes, long after a restart is over.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
# A model that is not loaded is NOT_FOUND or UNAVAILABLE, by release. A server that stops cancels its calls.
_WORTH_RETRYING = {f"StatusCode.{code}" for code in ("UNAVAILABLE", "NOT_FOUND", "CANCELLED")}
_BUSY = {f"StatusCode.{code}" for code in ("DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED")}


class TritonUnavailableError(TemporaryError):
    """Triton is away or too slow, or has not loaded the version yet."""

    code = "triton_unavailable"


class Triton:
    """The server at HOST:PORT, or at grpcs://HOST:PORT for TLS, which is not contacted yet.

    Each call has `deadline` seconds. One that finds the server away is tried again for about three more.
    """

    def __init__(self, url: str, deadline: float = DEADLINE_SECONDS) -> None:
        if not (match := _ADDRESS.fullmatch(url)):
            raise InvalidOptionError(f"Triton's address must be HOST:PORT, with its gRPC port, not {url!r}")
        self.address, self.deadline = match[2], deadline
        self.client = triton.InferenceServerClient(
            self.address, ssl=match[1] == "grpcs", channel_args=_CHANNEL
        )

    def open(self, model: Model) -> "TritonRuntime":
        return TritonRuntime(self, model)

    def is_ready(self, name: str, version: int) -> bool:
        """Raises InferenceServerException."""
        return self.client.is_model_ready(name, str(version), client_timeout=self.deadline)

    def load(self, name: str) -> str | None:
        """Have Triton read a model's folder again, while what is loaded serves. Returns why it did not.

        Only a server started with --model-control-mode=explicit will.
        """
        try:
            self.client.load_model(name, client_timeout=self.deadline)
        except InferenceServerException as error:
            return error.message()
        return None

    def reload(self, name: str) -> str | None:
        """As `load`, for a model's network and then its ensemble, which a spectral model lacks."""
        if refusal := self.load(f"{name}-field") or (self.load(name) if self._may_have(name) else None):
            log.info("Triton did not reload %s: %s", name, refusal)
        return refusal

    def _may_have(self, name: str) -> bool:
        try:
            index = self.client.get_model_repository_index(client_timeout=self.deadline)
        except InferenceServerException:
            return True
        return any(model.name == name for model in index.models)

    def retrying(self, call: Callable[[], T]) -> T:
        """Raises TritonUnavailableError, or ModelError for what would only fail again."""
        pauses = iter(RETRY_PAUSES)
        while True:
            try:
                return call()
            except InferenceServerException as error:
                if error.status() in _WORTH_RETRYING and (pause := next(pauses, None)):
                    time.sleep(pause)
                    continue
                kind = TritonUnavailableError if error.status() in _WORTH_RETRYING | _BUSY else ModelError
                raise kind(f"Triton at {self.address}: {error.message()}") from error

    def close(self) -> None:
        self.client.close()


class TritonRuntime:
    """One version on a server, which is asked to load it if it has not.

    A server that was away may be back with other weights or another engine, so it is checked again.
    """

    provider = "triton"

    def __init__(self, server: Triton, model: Model) -> None:
        self._server, self._model = server, model
        self._direct = _Direct(server, model)
        self._in_doubt = False
        self._recovering = threading.Lock()
        server.retrying(self._direct.load)

    def run(self, thumbnails: np.ndarray) -> dict[str, np.ndarray]:
        return self._server.retrying(lambda: self._attempt(thumbnails))

    def _attempt(self, thumbnails: np.ndarray) -> dict[str, np.ndarray]:
        if self._in_doubt:
            self._recover()
        try:
            return self._direct.run(thumbnails)
        except InferenceServerException as error:
            self._in_doubt |= error.status() in _WORTH_RETRYING
            raise

    def _recover(self) -> None:
        if not self._recovering.acquire(timeout=self._server.deadline):
            raise TritonUnavailableError(f"Triton at {self._server.address} is not back yet")
        try:
            if self._in_doubt:
                self._direct.load()
                verify(self._direct, self._model)
                self._in_doubt = False
        finally:
            self._recovering.release()


class _Direct:
    """Single calls, which raise InferenceServerException."""

    provider = "triton"

    def __init__(self, server: Triton, model: Model) -> None:
        self._server, self._name, self._version = server, f"{model.name}-field", model.version

    def load(self) -> None:
        if not self._server.is_ready(self._name, self._version):
            refusal = self._server.load(self._name)
            if not self._server.is_ready(self._name, self._version):
                cause = refusal or "it is not in the server's repository"
                message = f"version {self._version} of {self._name} is not loaded: {cause}"
                raise InferenceServerException(message, "StatusCode.NOT_FOUND")

    def run(self, thumbnails: np.ndarray) -> dict[str, np.ndarray]:
        tensor = triton.InferInput("thumbnail", list(thumbnails.shape), "FP32")
        tensor.set_data_from_numpy(thumbnails)
        result = self._server.client.infer(
            self._name, [tensor], str(self._version), client_timeout=self._server.deadline
        )
        return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}
