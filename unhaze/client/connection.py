"""Requests to the gateway: its key, its errors, and trying again while it is busy or away."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx

from unhaze.core.retry import retry
from unhaze.errors import InputError, InvalidOptionError, TemporaryError, UnhazeError

T = TypeVar("T")

_TIMEOUT = httpx.Timeout(300, connect=10)
_TEMPORARY_STATUSES = {408, 429, 502, 503, 504}


class ServerError(UnhazeError):
    """A call failed. `code` is the problem document's; `status` is None if there was no answer."""

    def __init__(self, message: str, code: str = "unreachable", status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


class RejectedError(ServerError, InputError):
    """The request is at fault, and would be refused again."""


class UnavailableError(ServerError, TemporaryError):
    """The server is busy or cannot be reached. It asked us to wait `retry_after` seconds."""


class Connection:
    def __init__(self, url: str, api_key: str | None, patience: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise InvalidOptionError(f"the server's URL must start with http:// or https://, not {url!r}")
        api_key = (api_key or "").strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise InvalidOptionError("an API key has only printable ASCII characters")
        try:
            self._http = httpx.Client(base_url=url, timeout=_TIMEOUT)
        except httpx.InvalidURL as error:
            raise InvalidOptionError(f"{url!r} is not a URL: {error}") from error
        self._key = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._patience = patience
        self._has_answered = False

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def open(
        self, method: str, url: str, headers: dict[str, str] | None = None, **request: Any
    ) -> Iterator[httpx.Response]:
        """One attempt, with a successful response's body still unread. Raises ServerError.

        A path goes to the gateway, with the key. A whole URL is a presigned one, and is sent no key.
        """
        key = self._key if url.startswith("/") else {}
        try:
            with self._http.stream(method, url, headers=key | (headers or {}), **request) as response:
                self._has_answered = True
                if not response.is_success:
                    response.read()
                    raise _error_of(response)
                yield response
        except httpx.TransportError as error:
            host = error.request.url.netloc.decode()
            raise UnavailableError(f"no answer from {host}: {str(error) or 'timed out'}") from error

    def persist(self, attempt: Callable[[], T], stopping: threading.Event | None = None) -> T:
        """Calls `attempt`, which must be safe to repeat, until it succeeds or patience runs out."""

        def hopeful(error: TemporaryError) -> bool:
            # A server that has never answered is more likely a wrong address than an outage.
            return self._has_answered and isinstance(error, UnavailableError)

        return retry(attempt, self._patience, stopping, hopeful)

    def call(self, method: str, path: str, **request: Any) -> httpx.Response:
        """A request that is safe to repeat, with its whole response. Raises ServerError."""

        def attempt() -> httpx.Response:
            with self.open(method, path, **request) as response:
                response.read()
            return response

        return self.persist(attempt)

    def json(self, method: str, path: str, **request: Any) -> Any:
        response = self.call(method, path, **request)
        try:
            return response.json()
        except ValueError as error:
            message = f"{self._http.base_url} does not answer as an unhaze server"
            raise ServerError(message, "bad_response", response.status_code) from error

    def pages(self, path: str, field: str, **query: Any) -> Iterator[dict[str, Any]]:
        """Every entry of a paged listing."""
        while True:
            page = self.json("GET", path, params=given(**query))
            yield from page[field]
            if page["next"] is None:
                return
            query["after"] = page["next"]


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _error_of(response: httpx.Response) -> ServerError:
    status = response.status_code
    message, code = f"{response.url.host} answered {status} {response.reason_phrase}", f"http_{status}"
    if response.headers.get("Content-Type") == "application/problem+json":  # a proxy's errors are not
        problem = response.json()
        message, code = problem.get("detail", message), problem.get("code", code)
    if status not in _TEMPORARY_STATUSES:
        return (RejectedError if response.is_client_error else ServerError)(message, code, status)
    error = UnavailableError(message, code, status)
    if (seconds := response.headers.get("Retry-After", "")).isdecimal():
        error.retry_after = float(seconds)
    return error
