"""POST /v1/dehaze and GET /v1/models."""

import asyncio
import json
from collections.abc import Awaitable
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from unhaze.core.options import DEFAULT_MODEL
from unhaze.pipeline import Report
from unhaze_api.errors import InvalidRequestError
from unhaze_api.http.bodies import BINARY, Body, HeldResponse, in_chunks
from unhaze_api.http.choices import Choices, with_fields
from unhaze_api.http.context import ACCESS_PROBLEMS, Core, Who, authenticated
from unhaze_api.http.multipart import boundary_of, read_parts
from unhaze_api.http.problems import documented

router = APIRouter(tags=["Pictures"], dependencies=[authenticated], responses=ACCESS_PROBLEMS)

_FORM_OVERHEAD = 64 * 1024
_PICTURE = {
    kind: {"schema": BINARY}
    for kind in ("image/jpeg", "image/png", "image/webp", "image/tiff", "application/octet-stream")
}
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


class ModelSummary(BaseModel):
    name: str
    version: int = Field(description="The version used unless another is asked for.")
    description: str | None
    parameters: int | None
    size: int = Field(description="The side of the thumbnail that the network sees.")
    scores: dict[str, Any] | None
    provider: str | None = Field(description="cpu, cuda, tensorrt or triton; null until it is first used.")


class Models(BaseModel):
    models: list[ModelSummary]
    default: str
    jobs: bool = Field(description="Whether this server takes jobs.")


@router.get("/v1/models", summary="List the models")
def list_models(gateway: Core) -> Models:
    providers = gateway.backend.providers()
    models = [
        ModelSummary(**model.summary(), provider=providers.get((model.name, model.version)))
        for model in gateway.models.defaults()
    ]
    return Models(models=models, default=DEFAULT_MODEL, jobs=gateway.jobs is not None)


@router.post(
    "/v1/dehaze",
    summary="Dehaze one picture",
    response_class=Response,
    openapi_extra={"requestBody": {"required": True, "content": {"multipart/form-data": _FORM} | _PICTURE}},
    responses={
        200: {
            "description": "The picture, in its own format and with its own metadata.",
            "content": _PICTURE,
            "headers": {
                name: {"description": text, "schema": {"type": "string"}} for name, text in _HEADERS.items()
            },
        },
        **documented(
            {
                400: "The multipart body is malformed.",
                408: "The upload stalled.",
                413: "Too many bytes or pixels.",
                415: "Not a picture.",
                422: "The picture is empty or damaged, or an option is wrong.",
                503: "The queue is full.",
            }
        ),
    },
)
async def dehaze(
    request: Request, caller: Who, gateway: Core, choices: Annotated[Choices, Query()]
) -> Response:
    """Send the picture as the body, under any content type, or as the multipart field `file`."""
    settings, queue = gateway.settings, gateway.pictures.queue
    boundary = boundary_of(request.headers.get("Content-Type"))
    body = Body(request, settings.max_bytes + (_FORM_OVERHEAD if boundary else 0), settings.stall_seconds)
    with ExitStack() as held:
        place = held.enter_context(queue.admit(caller.name, body.declared))
        data = await body.read(partial(queue.grow, place))
        name = choices.name
        if boundary:
            data, name, choices = await asyncio.to_thread(_unpack, data, boundary, choices)
        output, report = await _unless_hung_up(
            request, gateway.pictures.dehaze(data, name or "the picture", choices.options())
        )
        headers = _describe(report) | {"Content-Length": str(len(output))}
        return HeldResponse(in_chunks(output), report.media_type, headers, held, settings.stall_seconds)


def _unpack(form: bytes, boundary: bytes, choices: Choices) -> tuple[bytes, str | None, Choices]:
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
