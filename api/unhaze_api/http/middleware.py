"""What happens around every request: its id, the check of its site, errors, one log line and its metrics."""

import asyncio
import logging
import time
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unhaze.errors import TemporaryError, UnhazeError
from unhaze_api.access import is_loopback
from unhaze_api.errors import ForeignSiteError
from unhaze_api.gateway import Gateway
from unhaze_api.http.problems import respond_to
from unhaze_workers import logs

log = logging.getLogger("unhaze_api.requests")

HUNG_UP = 499  # nginx's status for a caller that left before its answer
_POLLED = {"GET /healthz", "GET /readyz", "GET /metrics"}
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}
_PAGES = {"/", "/docs"}


class Supervisor:
    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app = app
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began = time.perf_counter()
        headers = Headers(scope=scope)
        request_id = logs.begin_request(headers.get("X-Request-ID"))
        status: int | None = None
        code = None

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(
                    {"X-Request-ID": request_id, "X-Content-Type-Options": "nosniff"}
                )
            await send(message)

        try:
            if not self._gateway.keys.required:
                check_site(headers, scope["scheme"], scope["path"])
            await self._app(scope, receive, send_marked)
        except ClientDisconnect:
            status = HUNG_UP
        except asyncio.CancelledError:  # it outlasted a graceful stop, and another gateway could take it
            if status is None:
                await respond_to(TemporaryError("the server is stopping"))(scope, receive, send_marked)
        except Exception as error:
            problem = respond_to(error)
            code = problem.code
            self._gateway.metrics.record_failure("request", code)
            if problem.status_code == HTTPStatus.INTERNAL_SERVER_ERROR or status is not None:
                log.error("%s", error, exc_info=not isinstance(error, UnhazeError), extra={"code": code})
            # Once a body has begun, leaving it unfinished makes the server cut the connection.
            if status is None:
                await problem(scope, receive, send_marked)
        finally:
            self._record(scope, status or HUNG_UP, code, time.perf_counter() - began)

    def _record(self, scope: Scope, status: int, code: str | None, seconds: float) -> None:
        known = "route" in scope and scope["method"] in _METHODS
        route = f"{scope['method']} {scope['route'].path}" if known else "other"
        self._gateway.metrics.record_request("http", route, str(status), seconds)
        # The query is left out, because a download link's token is in it.
        facts = {"method": scope["method"], "path": scope["path"], "status": status, "code": code}
        facts |= {"seconds": round(seconds, 4), "caller": scope.get("state", {}).get("caller")}
        level = logging.DEBUG if route in _POLLED and code is None else logging.INFO
        log.log(level, "request", extra=facts)


def check_site(headers: Headers, scheme: str, path: str) -> None:
    """Without keys, any page that the user has open could call us. Raises ForeignSiteError if one did."""
    host = headers.get("Host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    # Another site's name can be made to resolve to this machine, and its pages then count as same-origin.
    if not is_loopback(name):
        raise ForeignSiteError(f"without keys this server answers only as localhost, not as {host!r}")
    # Images and scripts are fetched with no Origin. A link to one of our pages is harmless.
    embedded = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and path not in _PAGES
    if embedded or headers.get("Origin") not in (None, f"{scheme}://{host}"):
        raise ForeignSiteError("without keys this server refuses requests from other sites' pages")
