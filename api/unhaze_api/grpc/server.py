"""Runs the gRPC server on a thread and event loop of its own, beside whatever serves HTTP."""

import asyncio
import socket
import threading
from concurrent.futures import Future

import grpc

from unhaze_api.errors import SettingsError
from unhaze_api.gateway import Gateway
from unhaze_api.grpc.calls import Calls
from unhaze_api.listening import IDLE_SECONDS, connections_per_port, greeting_seconds

_FRAMING_BYTES = 64 * 1024
_PROTOBUF_LIMIT = 2**31 - 1


class GrpcServer:
    """Takes over the address of `listener`, which it closes: gRPC cannot adopt a socket.

    Raises SettingsError.
    """

    def __init__(self, gateway: Gateway, listener: socket.socket) -> None:
        host, port = listener.getsockname()[:2]
        self.port: int = port
        listener.close()
        self._stop: Future[None] = Future()
        started: Future[None] = Future()
        serving = self._serve(gateway, f"[{host}]:{port}" if ":" in host else f"{host}:{port}", started)
        self._thread = threading.Thread(target=asyncio.run, args=[serving], name="unhaze-grpc", daemon=True)
        self._thread.start()
        started.result()

    def begin_stop(self) -> None:
        """Takes no more calls, and gives the open ones UNHAZE_STOP_SECONDS. Returns at once."""
        if not self._stop.done():
            self._stop.set_result(None)

    def close(self) -> None:
        self.begin_stop()
        self._thread.join()

    async def _serve(self, gateway: Gateway, address: str, started: "Future[None]") -> None:
        largest = min(gateway.settings.max_bytes + _FRAMING_BYTES, _PROTOBUF_LIMIT)
        options = {
            # By default a second server would share the port, and silently get half of the calls.
            "grpc.so_reuseport": 0,
            "grpc.max_receive_message_length": largest,
            # An idle stream holds a place, so callers that have vanished must be found.
            "grpc.keepalive_time_ms": 60_000,
            # Silent connections must neither stay, nor take the file descriptors that HTTP and jobs need.
            "grpc.server_handshake_timeout_ms": round(1000 * greeting_seconds(gateway.settings)),
            "grpc.max_connection_idle_ms": 1000 * IDLE_SECONDS,
            "grpc.max_allowed_incoming_connections": connections_per_port(),
        }
        try:
            server = grpc.aio.server(handlers=[Calls(gateway).handler()], options=list(options.items()))
            if pem := gateway.certificate:
                server.add_secure_port(address, grpc.ssl_server_credentials([(pem.key, pem.chain)]))
            else:
                server.add_insecure_port(address)
            await server.start()
        except Exception as error:  # noqa: BLE001 - it is raised in the thread that waits
            started.set_exception(SettingsError(f"cannot serve gRPC on {address}: {error}"))
            return
        started.set_result(None)
        await asyncio.wrap_future(self._stop)
        await server.stop(gateway.settings.stop_seconds)
