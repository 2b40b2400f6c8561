"""Accepts connections, and closes those that only take up room.

uvicorn waits for a request's headers for ever, and accepts until the process has no file descriptor left.
"""

import asyncio
import logging
import socket
import ssl
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from unhaze_api.listening import IDLE_SECONDS

log = logging.getLogger(__name__)

MAX_HEAD_BYTES = 64 * 1024


class Connection(HttpToolsProtocol):
    """A request's head must come within `patience` seconds. `arguments` are uvicorn's."""

    def __init__(self, everyone: dict["Connection", None], patience: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._everyone, self._patience = everyone, patience
        self._opening: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._head_bytes: int | None = None

    @property
    def caller(self) -> str | None:
        """The name whose request it is answering, once that request's key has been accepted."""
        return self.cycle.scope["state"].get("caller") if self._is_answering else None

    def open(self, accepted: socket.socket, tls: ssl.SSLContext | None) -> None:
        self._everyone[self] = None
        self._opening = self.loop.create_task(self._shake_hands(accepted, tls))

    def drop(self) -> None:
        self._everyone.pop(self, None)
        if self.transport:
            self.transport.abort()
        elif self._opening:
            self._opening.cancel()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._allow(self._patience)

    def connection_lost(self, exc: Exception | None) -> None:
        self._everyone.pop(self, None)
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        before = self._head_bytes
        super().data_received(data)
        if before is not None and self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response("The request's headers are too long.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0
        self._everyone[self] = self._everyone.pop(self, None)
        self._allow(self._patience)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        # uvicorn's own timer stops at any byte, such as those of a body that was refused.
        self._allow(IDLE_SECONDS)

    @property
    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _allow(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(seconds, self._drop_unless_answering)

    def _drop_unless_answering(self) -> None:
        if not self._is_answering:
            self.drop()

    async def _shake_hands(self, accepted: socket.socket, tls: ssl.SSLContext | None) -> None:
        try:
            await self.loop.connect_accepted_socket(
                lambda: self, accepted, ssl=tls, ssl_handshake_timeout=self._patience if tls else None
            )
        except OSError as error:
            self._everyone.pop(self, None)
            log.debug("a connection failed to open", extra={"cause": repr(error)})


async def accept_forever(
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    limit: int,
    connect: Callable[[dict[Connection, None]], Connection],
) -> None:
    """A newcomer is always let in, since it may be a health check. Past `limit`, others make way."""
    everyone: dict[Connection, None] = {}  # the one whose last request is oldest comes first
    listener.setblocking(False)
    while True:
        try:
            accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
        except OSError as error:
            log.warning("a connection could not be accepted", extra={"cause": str(error)})
            await asyncio.sleep(0.1)
            continue
        if len(everyone) >= limit:
            _make_way(list(everyone))
        with suppress(OSError):  # its caller may have left already
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connect(everyone).open(accepted, tls)
        await asyncio.sleep(0)  # while callers keep coming, accepting never waits


def _make_way(connections: list[Connection]) -> None:
    """Whoever holds the most loses the oldest. Those that are idle, or have shown no key, count as one."""
    ((greediest, count),) = Counter(each.caller for each in connections).most_common(1)
    oldest = [each for each in connections if each.caller == greediest][: count // 8 + 1]
    for each in oldest:
        each.drop()
    log.warning("too many connections", extra={"closed": len(oldest), "caller": greediest})
