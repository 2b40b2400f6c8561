"""Calls and replies between gateways and replicas: `messages`, signed with the token that both hold.

A call's signature is in a header, and covers the body's hash and not the body, so that a stranger is refused
before any of it is read. A reply's follows its body, which may be led by heartbeats. The token is never sent.
"""

import hashlib
import hmac
from dataclasses import dataclass

import numpy as np

from unhaze.batch.tasks import Task
from unhaze.core.options import Options
from unhaze.core.report import Report
from unhaze.errors import InvalidOptionError, TemporaryError
from unhaze_workers.messages import Buffers
from unhaze_workers.settings import WorkerSettings

HEADER = "Unhaze-Signature"
MEDIA_TYPE = "application/x-unhaze-reply"
HEARTBEAT = b"\n"
"""Says that a file is at a point where it can be stopped, which a gateway does by closing the connection."""
MIN_TOKEN_LENGTH = 16
# Raise this when calls change so that the last release would misread them.
PROTOCOL = 2


class SignatureError(TemporaryError):
    """Temporary, because that is how it looks while a token is being replaced."""

    code = "replicas_refused"

    def __init__(self) -> None:
        super().__init__("the gateway and the replicas differ in UNHAZE_RAY_TOKEN, or in their release")


@dataclass(frozen=True)
class PictureCall:
    """The arguments of `Backend.dehaze`."""

    picture: bytes | np.ndarray
    name: str
    options: Options
    pixels: int
    patience: float


@dataclass(frozen=True)
class PictureReply:
    picture: bytes | np.ndarray
    report: Report


@dataclass(frozen=True)
class FileCall:
    """The arguments of `Processor.process`. The reply is the task's result."""

    task: Task
    alone: bool
    owner: str


@dataclass(frozen=True)
class ProvidersCall:
    pass


@dataclass(frozen=True)
class ProvidersReply:
    """Each loaded model's name and version, and what runs it."""

    providers: list[tuple[tuple[str, int], str]]


Call = PictureCall | FileCall | ProvidersCall


@dataclass(frozen=True, repr=False)
class Signer:
    token: str

    @classmethod
    def of(cls, settings: WorkerSettings) -> "Signer":
        """Raises InvalidOptionError."""
        token = settings.ray_token.get_secret_value().strip() if settings.ray_token else ""
        if len(token) < MIN_TOKEN_LENGTH:
            raise InvalidOptionError(
                "gateways and replicas need the same UNHAZE_RAY_TOKEN, "
                f"of {MIN_TOKEN_LENGTH} or more characters"
            )
        return cls(token)

    def sign_call(self, body: Buffers) -> str:
        """Its HEADER."""
        return self._call_header(_digest(body), sum(map(len, body)))

    def check_header(self, header: str, length: int) -> None:
        """Raises SignatureError unless a holder of the token made `header` for a body of this length."""
        _compare(header.encode(), self._call_header(header.partition(".")[0], length).encode())

    def check_call(self, header: str, body: bytes) -> None:
        """Raises SignatureError."""
        _compare(header.encode(), self.sign_call([body]).encode())

    def sign_reply(self, call_header: str, body: Buffers) -> bytes:
        """What follows the body. It fits no other call."""
        return self._sign(f"reply {call_header} {_digest(body)}")

    def check_reply(self, call_header: str, signed: bytes) -> None:
        """Raises SignatureError."""
        end = -hashlib.sha256().digest_size
        _compare(signed[end:], self.sign_reply(call_header, [memoryview(signed)[:end]]))

    def _call_header(self, digest: str, length: int) -> str:
        return f"{digest}.{self._sign(f'call {length} {digest}').hex()}"

    def _sign(self, text: str) -> bytes:
        return hmac.digest(self.token.encode(), f"{PROTOCOL} {text}".encode(), "sha256")


def _digest(body: Buffers) -> str:
    digest = hashlib.sha256()
    for part in body:
        digest.update(part)
    return digest.hexdigest()


def _compare(given: bytes, genuine: bytes) -> None:
    if not hmac.compare_digest(given, genuine):
        raise SignatureError
