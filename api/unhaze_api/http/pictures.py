"""POST /v1/dehaze and POST /v1/preview."""

import asyncio
import json
from collections.abc import Awaitable
from contextlib import ExitStack
from functools import partial
from typing import Annotated, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from starlette.requests import ClientDisconnect

from unhaze.display import MAX_WIDTH
from unhaze.formats import FORMATS
from unhaze.pipeline import Report
from unhaze_api.access import Caller
from unhaze_api.errors import InvalidRequestError
from unhaze_api.gateway import Gateway
from unhaze_api.http.bodies import BINARY, Body, HeldResponse, in_chunks
from unhaze_api.http.choices import Choices, with_fields
from unhaze_api.http.context import ACCESS_PROBLEMS, Core, Who, authenticated
from unhaze_api.http.multipart import boundary_of, read_parts
from unhaze_api.http.problems import documented
from unhaze_api.http.shown import SHOWN, USUAL_WIDTH, Side, headers_of

router = APIRouter(tags=["Pictures"], dependencies=[authenticated], responses=ACCESS_PROBLEMS)

_FORM_OVERHEAD = 64 * 1024
_PICTURE = {format.media_type: {"schema": BINARY} for format in FORMATS}
_FORM = {"schema": {"type": "object", "properties": {"file": BINARY}, "required": ["file"]}}
_HEADERS = {
    "Unhaze-Model": "The model's name.",
    "Unhaze-Model-Version": "The model's version.",
    "Unhaze-Haze-Level": "The haze found, from 0 to 1. It is 0 where the model was not asked.",
    "Unhaze-Outcome": "`dehazed`, or `copied` if the body is the input, byte for byte.",
    "Unhaze-Reason": "If copied: why, as a stable code.",
    "Unhaze-Reason-Text": "If copied: why, for people.",
    "Unhaze-Confidence": "The chance that the verdict of haze or no haze is right, if the model gives one.",
    "Unhaze-Warnings": "If there are any: a JSON list of what was odd about the file, or could not be kept.",
}
_BODY = {"requestBody": {"required": True, "content": {"multipart/form-data": _FORM} | _PICTURE}}
_PROBLEMS = documented(
    {
        400: "The multipart body is malformed.",
        408: "The upload stalled.",
        413: "Too many bytes or pixels.",
        415: "Not a picture.",
        422: "The picture is empty or damaged, or an option is wrong.",
        503: "The queue is full.",
    }
)

C = TypeVar("C", bound=Choices)


class PreviewChoices(Choices):
    side: Side = "after"
    width: int = Field(USUAL_WIDTH, ge=1, le=MAX_WIDTH, description="The most pixels across.")


@router.post(
    "/v1/dehaze",
    summary="Dehaze one picture",
    response_class=Response,
    openapi_extra=_BODY,
    responses={
        200: {
            "description": "The picture, in its own format and with its own metadata.",
            "content": _PICTURE,
            "headers": {
                name: {"description": text, "schema": {"type": "string"}} for name, text in _HEADERS.items()
            },
        },
        **_PROBLEMS,
    },
)
async def dehaze(
    request: Request, caller: Who, gateway: Core, choices: Annotated[Choices, Query()]
) -> Response:
    """Send the picture as the body, under any content type, or as the multipart field `file`."""
    with ExitStack() as held:
        data, name, choices = await _receive(request, caller, gateway, choices, held)
        output, report = await _unless_hung_up(
            request, gateway.pictures.dehaze(data, name, choices.options())
        )
        return _answer(gateway, output, report.media_type, _describe(report), held)


@router.post(
    "/v1/preview",
    summary="Show one picture, before or after dehazing",
    response_class=Response,
    openapi_extra=_BODY,
    responses={200: SHOWN, **_PROBLEMS},
)
async def preview(
    request: Request, caller: Who, gateway: Core, choices: Annotated[PreviewChoices, Query()]
) -> Response:
    """For a picture that a browser cannot show. `after` has the headers of `/v1/dehaze` too."""
    with ExitStack() as held:
        original, name, choices = await _receive(request, caller, gateway, choices, held)
        data, headers, options = original, {}, choices.options()
        if choices.side == "after":
            data, report = await _unless_hung_up(request, gateway.pictures.dehaze(original, name, options))
            headers = _describe(report)
        show = partial(gateway.previews.of_bytes, data, name, options, choices.width, original)
        shown = await gateway.previews.run(show)
        return _answer(gateway, shown.data, shown.media_type, headers | headers_of(shown), held)


async def _receive(
    request: Request, caller: Caller, gateway: Gateway, choices: C, held: ExitStack
) -> tuple[bytes, str, C]:
    """The picture, its name, and the query's and the form's choices. `held` gets its place in the queue."""
    settings, queue = gateway.settings, gateway.pictures.queue
    boundary = boundary_of(request.headers.get("Content-Type"))
    body = Body(request, settings.max_bytes + (_FORM_OVERHEAD if boundary else 0), settings.stall_seconds)
    place = held.enter_context(queue.admit(caller.name, body.declared))
    data, name = await body.read(partial(queue.grow, place)), choices.name
    if boundary:
        data, name, choices = await asyncio.to_thread(_unpack, data, boundary, choices)
    return data, name or "the picture", choices


def _answer(gateway: Gateway, data: bytes, kind: str, headers: dict[str, str], held: ExitStack) -> Response:
    headers = headers | {"Content-Length": str(len(data))}
    return HeldResponse(in_chunks(data), kind, headers, held, gateway.settings.stall_seconds)


def _unpack(form: bytes, boundary: bytes, choices: C) -> tuple[bytes, str | None, C]:
    picture = None
    for part in read_parts([form], boundary):
        if part.field != "file" and part.filename is not None:
            raise InvalidRequestError(f"send the picture in a field named `file`, not {part.field!r}")
        if part.field != "file":
            choices = with_fields(choices, {part.field: part.text()})
        elif picture is None:
            picture = b"".join(part.chunks), part.filename or choices.name
        else:
            raise InvalidRequestError("this route takes one `file`: send several to /v1/jobs")
    if picture is None:
        raise InvalidRequestError("the form has no field named `file`")
    return *picture, choices


async def _unless_hung_up(request: Request, work: Awaitable[tuple[bytes, Report]]) -> tuple[bytes, Report]:
    """A picture that nobody waits for any more gives up its turn."""
    # With the body read, the only message still to come is the disconnection.
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        done, _ = await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        leaving.cancel()
    if working not in done:
        raise ClientDisconnect
    return working.result()


def _describe(report: Report) -> dict[str, str]:
    headers = {
        "Unhaze-Model": quote(report.model),
        "Unhaze-Model-Version": str(report.version),
        "Unhaze-Haze-Level": f"{report.haze_level or 0:.4f}",
        "Unhaze-Outcome": report.outcome,
    }
    if report.reason:
        headers |= {"Unhaze-Reason": report.reason.value, "Unhaze-Reason-Text": report.reason.text}
    if report.confidence is not None:
        headers["Unhaze-Confidence"] = f"{report.confidence:.3f}"
    if report.warnings:
        headers["Unhaze-Warnings"] = json.dumps(report.warnings)  # which leaves only printable ASCII
    return headers
