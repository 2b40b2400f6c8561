"""A gateway, as a device sees it: a source of models, and where it reports what it runs."""

import re
from collections.abc import Generator
from http import HTTPStatus
from typing import Any

from unhaze.client.connection import Connection, ServerError, UnavailableError
from unhaze.errors import InvalidOptionError
from unhaze.storage import MissingFileError, StorageDeniedError, StorageError, StorageUnavailableError

STALL_SECONDS = 30.0

_ERRORS: dict[int | None, type[StorageError]] = {
    HTTPStatus.NOT_FOUND: MissingFileError,
    HTTPStatus.UNAUTHORIZED: StorageDeniedError,
    HTTPStatus.FORBIDDEN: StorageDeniedError,
}


class BaseStation:
    """A `Origin`, so it need not be trusted. Raises InvalidOptionError for a wrong URL or key."""

    def __init__(self, url: str, api_key: str | None, stall_seconds: float = STALL_SECONDS) -> None:
        if re.match(r"\w+://[^/]*@", url):  # it would be printed, and would replace the key
            raise InvalidOptionError("a gateway's URL takes no password: set UNHAZE_API_KEY")
        self.location = url
        self._connection = Connection(url, api_key, patience=0)
        self._timeout = stall_seconds

    def read(self, name: str, start: int = 0) -> Generator[bytes, None, None]:
        # Ranges count the bytes as they are stored, so no proxy may compress them.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        try:
            with self._connection.open(
                "GET", f"/v1/repository/{name}", headers, timeout=self._timeout
            ) as response:
                unwanted = 0 if response.status_code == HTTPStatus.PARTIAL_CONTENT else start
                for chunk in response.iter_raw():
                    if rest := chunk[unwanted:]:  # a proxy may ignore the range
                        yield rest
                    unwanted = max(unwanted - len(chunk), 0)
        except UnavailableError as error:
            raise StorageUnavailableError(str(error)) from error
        except ServerError as error:
            if error.status != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise _ERRORS.get(error.status, StorageError)(f"{self.location}: {error}") from error

    def report(self, facts: dict[str, Any]) -> None:
        """Raises ServerError."""
        self._connection.call("PUT", "/v1/device", json=facts, timeout=self._timeout)
