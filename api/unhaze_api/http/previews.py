"""Routes that show a job's pictures: whole and small, or tile by tile."""

from collections.abc import Callable
from typing import Annotated

import xxhash
from fastapi import APIRouter, Query, Request, Response

from unhaze.display import TILE, Shown
from unhaze_api.access import Caller
from unhaze_api.gateway import Gateway
from unhaze_api.http.context import JOB_PROBLEMS, Core, Service, Who
from unhaze_api.http.problems import documented
from unhaze_api.http.shown import SHOWN, USUAL_WIDTH, Side, Width, headers_of
from unhaze_api.jobs.service import Jobs
from unhaze_api.previews import Stored

router = APIRouter(
    tags=["Jobs"],
    responses=JOB_PROBLEMS
    | {200: SHOWN, 304: {"description": "It has not changed since the `If-None-Match` that you sent."}}
    | documented({413: "The picture is too large.", 415: "Not a picture."}),
)


@router.get("/v1/jobs/{job_id}/previews/{name:path}", summary="Show a picture", response_class=Response)
async def show_preview(
    request: Request,
    caller: Who,
    gateway: Core,
    jobs: Service,
    job_id: str,
    name: str,
    side: Side = "after",
    width: Width = USUAL_WIDTH,
) -> Response:
    """For display only. Both sides are on one scale of brightness, and a video shows its first frame."""
    return await _respond(
        request, caller, gateway, jobs, (job_id, name, side), lambda it: gateway.previews.preview(it, width)
    )


@router.get(
    "/v1/jobs/{job_id}/tiles/{name:path}",
    summary="Show part of a picture",
    description=f"Tiles are {TILE} pixels square, and smaller at the right and the bottom.",
    response_class=Response,
)
async def show_tile(
    request: Request,
    caller: Who,
    gateway: Core,
    jobs: Service,
    job_id: str,
    name: str,
    level: Annotated[int, Query(ge=0, le=20, description="0 is full size, and each level halves it.")],
    x: Annotated[int, Query(ge=0, description="The column, from the left.")],
    y: Annotated[int, Query(ge=0, description="The row, from the top.")],
    side: Side = "after",
) -> Response:
    return await _respond(
        request,
        caller,
        gateway,
        jobs,
        (job_id, name, side),
        lambda it: gateway.previews.tile(it, level, x, y),
    )


async def _respond(
    request: Request,
    caller: Caller,
    gateway: Gateway,
    jobs: Jobs,
    which: tuple[str, str, Side],
    show: Callable[[Stored], Shown],
) -> Response:
    def respond() -> Response:
        picture = jobs.picture(caller, *which)
        # A browser may keep it, but must ask each time, so that keys are checked and a mended file is seen.
        tag = xxhash.xxh3_128_hexdigest(ascii(picture).encode())
        caching = {"ETag": f'"{tag}"', "Cache-Control": "private, no-cache"}
        if request.headers.get("If-None-Match") == caching["ETag"]:
            return Response(status_code=304, headers=caching)
        shown = show(picture)
        return Response(shown.data, headers=headers_of(shown) | caching, media_type=shown.media_type)

    with gateway.previews.queue.admit(caller.name):
        return await gateway.previews.run(respond)
