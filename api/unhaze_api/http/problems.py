"""The one place where an error becomes an HTTP status and an RFC 9457 problem document."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from unhaze.errors import InputError, TemporaryError, UnhazeError
from unhaze_api.errors import InvalidRequestError
from unhaze_workers.logs import request_id

MEDIA_TYPE = "application/problem+json"

# Other codes go by their kind: 422 for bad input, 503 for a temporary failure, and otherwise 500.
_STATUSES = {
    "bad_request": 400,
    "unauthorized": 401,
    "foreign_site": 403,
    "prefix_forbidden": 403,
    "job_not_found": 404,
    "file_not_found": 404,
    "stalled": 408,
    "job_state": 409,
    "uploads_missing": 409,
    "too_many_files": 413,
    "too_large": 413,
    "unknown_format": 415,
    "bad_range": 416,
    "too_many_jobs": 429,
    "no_room": 507,
    "over_quota": 507,
    "disk_full": 507,
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "10"},
    503: {"Retry-After": "1"},
}


class Problem(BaseModel):
    """An error, as RFC 9457 lays it out."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable, for programs.", examples=["truncated_file"])
    detail: str = Field(description="For people.")
    request_id: str | None = Field(description="Finds this request in the server's log.")


class ProblemResponse(Response):
    def __init__(self, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None) -> None:
        title = HTTPStatus(status).phrase
        problem = Problem(title=title, status=status, code=code, detail=detail, request_id=request_id.get())
        # The json module escapes what UTF-8 cannot hold, such as half a surrogate pair quoted from a request.
        super().__init__(json.dumps(dict(problem)), status, headers or _HEADERS.get(status), MEDIA_TYPE)
        self.code = code


def respond_to(error: Exception) -> ProblemResponse:
    """An error that was not raised on purpose says nothing of itself: its traceback is for the log."""
    if isinstance(error, RequestValidationError):
        error = invalid(error)
    if isinstance(error, HTTPException):  # the router's own 404 and 405
        code = HTTPStatus(error.status_code).name.lower()
        return ProblemResponse(error.status_code, code, error.detail, error.headers)
    if not isinstance(error, UnhazeError):
        return ProblemResponse(500, "internal_error", "the server failed: its log has the cause")
    usual = 422 if isinstance(error, InputError) else 503 if isinstance(error, TemporaryError) else 500
    return ProblemResponse(_STATUSES.get(error.code, usual), error.code, str(error))


def invalid(error: ValidationError | RequestValidationError) -> InvalidRequestError:
    """Names the first few fields at fault."""
    faults = (
        (".".join(map(str, fault["loc"])) or "body", fault["msg"].removeprefix("Value error, "))
        for fault in error.errors()[:5]
    )
    return InvalidRequestError("; ".join(f"{field}: {message}" for field, message in faults))


def documented(meanings: Mapping[int, str]) -> dict[int | str, dict[str, Any]]:
    """OpenAPI responses for these error statuses."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    wait = {"Retry-After": {"description": "Seconds to wait.", "schema": {"type": "integer"}}}
    return {
        status: {"description": meaning, "content": content}
        | ({"headers": wait} if status in (429, 503) else {})
        for status, meaning in meanings.items()
    }
