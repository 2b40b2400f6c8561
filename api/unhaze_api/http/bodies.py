"""Bodies in and out, with a limit on their size and on how long a caller may stall."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager

import anyio
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from unhaze_api.errors import RequestTooLargeError, StalledError

CHUNK_BYTES = 1024**2
BINARY = {"type": "string", "format": "binary"}
"""A file, in OpenAPI."""


@contextmanager
def _patience(seconds: float) -> Iterator[None]:
    with anyio.move_on_after(seconds) as wait:
        yield
    if wait.cancelled_caught:
        raise StalledError(f"the transfer stalled for {seconds:g} s")


class Body:
    """A request's body. Raises RequestTooLargeError at once if its declared length is over `limit` bytes.

    Reading raises RequestTooLargeError, StalledError or Starlette's ClientDisconnect.
    """

    def __init__(self, request: Request, limit: int, patience: float) -> None:
        self.declared = int(request.headers.get("Content-Length", 0))
        self._stream = request.stream()
        self._limit = limit
        self._patience = patience
        self._received = 0
        self._check(self.declared)

    async def read(self, count: Callable[[int], None] = lambda _: None) -> bytes:
        """All of it. `count` is told how many bytes have come so far, and may raise to refuse them."""
        chunks = []
        while chunk := await self._next():
            count(self._received)
            chunks.append(chunk)
        return b"".join(chunks)

    def chunks(self) -> Iterator[bytes]:
        """For a worker thread, which then sets the pace: nothing is read ahead of it."""
        return iter(lambda: anyio.from_thread.run(self._next), b"")

    async def _next(self) -> bytes:
        """64 KB or more, and nothing at the end. A trickle counts as a stall: it holds a place as long."""
        pieces, goal = [], self._received + CHUNK_BYTES // 16
        with _patience(self._patience):
            while self._received < goal and (piece := await anext(self._stream, b"")):
                self._received += len(piece)
                self._check(self._received)
                pieces.append(piece)
        return b"".join(pieces)

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise RequestTooLargeError(f"the body is over the limit of {self._limit:,} bytes")


class HeldResponse(StreamingResponse):
    """Keeps what is in `held`, such as a place in a queue, until it has been sent or the caller is gone."""

    def __init__(
        self,
        content: Iterator[bytes] | AsyncIterator[memoryview],
        media_type: str,
        headers: dict[str, str],
        held: ExitStack,
        patience: float,
    ) -> None:
        super().__init__(content, media_type=media_type, headers=headers)
        self._held = held.pop_all()
        self._patience = patience

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_promptly(message: Message) -> None:
            with _patience(self._patience):
                await send(message)

        with self._held:
            await super().__call__(scope, receive, send_promptly)


async def in_chunks(data: bytes) -> AsyncIterator[memoryview]:
    """Written whole, a picture would sit in the socket's buffer, uncounted, for as long as a caller liked."""
    for start in range(0, len(data), CHUNK_BYTES):
        yield memoryview(data)[start : start + CHUNK_BYTES]
