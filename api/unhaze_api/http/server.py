"""Listens, and stops gracefully."""

import asyncio
import signal
import socket
from collections.abc import Callable
from functools import partial

import uvicorn

from unhaze_api.errors import SettingsError
from unhaze_api.gateway import Gateway
from unhaze_api.http.app import create_app
from unhaze_api.http.connections import Connection, accept_forever
from unhaze_api.listening import IDLE_SECONDS, connections_per_port, greeting_seconds


def listen(host: str, port: int, option: str = "--port") -> socket.socket:
    """A listening socket; port 0 takes any free one. Raises SettingsError."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise SettingsError(
            f"cannot listen on {host} port {port}: {error.strerror} (see {option})"
        ) from error


def url_of(listener: socket.socket, gateway: Gateway) -> str:
    """Where a client on this machine reaches the socket."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if gateway.certificate else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


class Server(uvicorn.Server):
    """`run([listener])` serves until SIGTERM or SIGINT, then calls `on_stop` and ends its requests."""

    def __init__(self, gateway: Gateway, on_stop: Callable[[], None] = lambda: None) -> None:
        self._gateway, self._on_stop = gateway, on_stop
        self._accepting: list[asyncio.Task[None]] = []
        config = uvicorn.Config(
            create_app(gateway),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=gateway.settings.stop_seconds,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        shared = {"config": self.config, "server_state": self.server_state, "app_state": self.lifespan.state}
        connect = partial(Connection, patience=greeting_seconds(self._gateway.settings), **shared)
        tls = self._gateway.certificate.context if self._gateway.certificate else None
        self._accepting = [
            asyncio.create_task(accept_forever(listener, tls, connections_per_port(), connect))
            for listener in sockets or ()
        ]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        for task in self._accepting:
            task.cancel()
        await asyncio.gather(*self._accepting, return_exceptions=True)
        await super().shutdown(sockets)

    def stop_on_signals(self) -> None:
        """Uvicorn raises a signal again after it stops, which would end the process before the runner."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
