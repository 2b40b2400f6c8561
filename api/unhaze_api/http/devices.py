"""Routes for devices: the published repository, as it is, and their reports."""

import re
from contextlib import ExitStack, closing
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, Header, Path, Request, Response, Security
from pydantic import ValidationError

from unhaze.models.releases.manifest import MANIFEST_NAME
from unhaze_api.access import Caller
from unhaze_api.devices import DeviceReport, Devices
from unhaze_api.errors import RangeError
from unhaze_api.http.bodies import BINARY, Body, HeldResponse
from unhaze_api.http.context import ACCESS_PROBLEMS, Core, bearer, noted
from unhaze_api.http.problems import documented, invalid

MAX_REPORT_BYTES = 16 * 1024

_TYPE = "application/octet-stream"
_FILE: dict[int | str, dict[str, Any]] = {200: {"content": {_TYPE: {"schema": BINARY}}}}


async def _devices(request: Request) -> Devices:
    return request.app.state.gateway.devices


Fleet = Annotated[Devices, Depends(_devices)]


async def _device(request: Request, devices: Fleet, _: Annotated[object, Security(bearer)]) -> Caller:
    return noted(request, devices.authenticate(request.headers.get("Authorization")))


router = APIRouter(
    tags=["Devices"],
    dependencies=[Depends(_device)],
    responses=ACCESS_PROBLEMS
    | documented(
        {
            404: "There is no such file.",
            422: "A field or a hash is malformed.",
            503: "The repository or the storage is away.",
        }
    ),
)


@router.get(
    f"/v1/repository/{MANIFEST_NAME}",
    summary="The signed manifest",
    response_class=Response,
    responses={**_FILE},
)
def manifest(gateway: Core, devices: Fleet) -> Response:
    """As it was published: a device checks the signature itself, and does not trust the gateway."""
    devices.size_of(MANIFEST_NAME)
    # It has no length, since the next release may replace it at any moment.
    with ExitStack() as held:
        chunks = held.enter_context(closing(devices.source.read(MANIFEST_NAME)))
        return HeldResponse(
            chunks, _TYPE, {"Cache-Control": "no-store"}, held, gateway.settings.stall_seconds
        )


@router.get(
    "/v1/repository/blobs/{sha256}",
    summary="A file of a model",
    response_class=Response,
    responses={**_FILE, 206: _FILE[200], **documented({416: "The range starts past the end of the file."})},
)
def blob(
    gateway: Core,
    devices: Fleet,
    sha256: Annotated[str, Path(pattern="^[0-9a-f]{64}$")],
    wanted: Annotated[
        str, Header(alias="Range", description="`bytes=N-`. Other forms get the whole file.")
    ] = "",
) -> Response:
    name, rest = f"blobs/{sha256}", re.fullmatch(r"bytes=([0-9]{1,18})-", wanted)
    size, start = devices.size_of(name), int(rest[1]) if rest else 0
    headers = {"Accept-Ranges": "bytes", "ETag": f'"{sha256}"', "Content-Length": str(size - start)}
    if rest:
        if start >= size:
            raise RangeError(f"{name} has only {size:,} bytes")
        headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
    with ExitStack() as held:
        chunks = held.enter_context(closing(devices.source.read(name, start)))
        response = HeldResponse(chunks, _TYPE, headers, held, gateway.settings.stall_seconds)
    response.status_code = 206 if rest else 200
    return response


@router.put(
    "/v1/device",
    summary="Report what a device holds",
    status_code=204,
    responses=documented({413: "The report is too large."}),
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": DeviceReport.model_json_schema()}},
        }
    },
)
async def report(
    request: Request, gateway: Core, devices: Fleet, caller: Annotated[Caller, Depends(_device)]
) -> None:
    """The device is the one that its key names. `/metrics` shows the latest report of each."""
    body = Body(request, MAX_REPORT_BYTES, gateway.settings.stall_seconds)
    try:  # read here, as a device that stalls must not hold one of the threads that all routes share
        facts = DeviceReport.model_validate_json(await body.read())
    except ValidationError as error:
        raise invalid(error) from None
    await anyio.to_thread.run_sync(devices.record, caller.name, facts)
