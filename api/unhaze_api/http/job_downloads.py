"""Routes that give a job's results."""

from contextlib import ExitStack, closing
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response, Security

from unhaze_api.access import Caller
from unhaze_api.http.bodies import BINARY, HeldResponse
from unhaze_api.http.context import JOB_PROBLEMS, Core, Service, Who, bearer, caller_of, noted
from unhaze_api.http.job_schemas import Link, camera_time
from unhaze_api.http.problems import documented
from unhaze_workers.jobs import Job

router = APIRouter(tags=["Jobs"], responses=JOB_PROBLEMS)

_BYTES = "application/octet-stream"
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
_UNFINISHED = documented({409: "The job has not ended."})


async def _key_or_link_holder(
    request: Request,
    gateway: Core,
    job_id: str,
    credentials: Annotated[object, Security(bearer)],
    token: Annotated[str | None, Query(description="From a link, in place of a key.")] = None,
) -> Caller:
    if not token:
        return await caller_of(request, gateway, credentials)
    return noted(request, gateway.keys.redeem(token, f"{job_id}/{request.url.path.rpartition('/')[2]}"))


def _link(request: Request, gateway: Core, caller: Caller, job_id: str, what: str) -> Link:
    token = gateway.keys.sign(caller, f"{job_id}/{what}")
    return Link(url=f"{request.base_url}v1/jobs/{job_id}/{what}?token={token}", token=token)


KeyOrLink = Annotated[Caller, Depends(_key_or_link_holder)]


@router.get(
    "/v1/jobs/{job_id}/archive",
    summary="Download a job's results as a zip",
    response_class=Response,
    responses={200: {"description": "The zip.", "content": {"application/zip": {"schema": BINARY}}}}
    | _UNFINISHED,
)
def download_archive(caller: KeyOrLink, gateway: Core, jobs: Service, job_id: str) -> Response:
    """It has the tree that was sent. If files failed or were never done, its name says "incomplete"."""
    with ExitStack() as held:
        held.enter_context(jobs.transfers.admit(caller.name))
        job, chunks = jobs.archive(caller, job_id)
        held.enter_context(closing(chunks))
        headers = _attachment(_archive_name(job))
        return HeldResponse(chunks, "application/zip", headers, held, gateway.settings.stall_seconds)


@router.post(
    "/v1/jobs/{job_id}/archive-link", summary="Get a link to the zip that needs no key", responses=_UNFINISHED
)
def link_archive(request: Request, caller: Who, gateway: Core, jobs: Service, job_id: str) -> Link:
    """For browsers, whose downloads cannot carry a header."""
    jobs.archive(caller, job_id)  # any refusal is better seen now than as a failed download
    return _link(request, gateway, caller, job_id, "archive")


@router.post("/v1/jobs/{job_id}/report-link", summary="Get a link to the report that needs no key")
def link_report(request: Request, caller: Who, gateway: Core, jobs: Service, job_id: str) -> Link:
    return _link(request, gateway, caller, jobs.reachable(caller, job_id).id, "report")


@router.get(
    "/v1/jobs/{job_id}/report",
    summary="Get a job's flight report",
    response_class=Response,
    responses={200: {"description": "One page.", "content": {"text/html": {"schema": {"type": "string"}}}}},
)
def download_report(caller: KeyOrLink, gateway: Core, jobs: Service, job_id: str) -> Response:
    """It describes the job as it is now, and loads nothing else."""
    with ExitStack() as held:
        held.enter_context(jobs.transfers.admit(caller.name))
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        chunks = jobs.report(caller, job_id)
        return HeldResponse(chunks, "text/html", headers, held, gateway.settings.stall_seconds)


@router.get(
    "/v1/jobs/{job_id}/files/{name:path}",
    summary="Download one result",
    response_class=Response,
    responses={200: {"description": "The file.", "content": {_BYTES: {"schema": BINARY}}}},
)
def download_file(caller: Who, gateway: Core, jobs: Service, job_id: str, name: str) -> Response:
    """Each is there as soon as it is done, before the job ends."""
    with ExitStack() as held:
        held.enter_context(jobs.transfers.admit(caller.name))
        reader = held.enter_context(jobs.result(caller, job_id, name))
        # Never under its own type: a sidecar that holds HTML must not run as one of our pages.
        headers = _attachment(name.rpartition("/")[2]) | {"Content-Length": str(reader.size)}
        return HeldResponse(iter(reader), _BYTES, headers, held, gateway.settings.stall_seconds)


def _archive_name(job: Job) -> str:
    """Cameras give every card the same name, and reruns share one, so the day and the id tell them apart."""
    day = (camera_time(job.captured) or "")[:10]
    state = "dehazed" if job.status == "succeeded" else f"incomplete-{job.done}-of-{job.total}"
    return "-".join(filter(None, (job.name, day, job.id[:6], state))) + ".zip"


def _attachment(filename: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename, safe='')}"}
