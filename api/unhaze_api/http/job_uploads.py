"""Routes that make a job and bring its files in."""

import json
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import anyio
from fastapi import APIRouter, Header, Query, Request, Response

from unhaze.storage import Entry
from unhaze_api.access import Caller
from unhaze_api.errors import BadRequestError, InvalidRequestError
from unhaze_api.http.bodies import BINARY, Body
from unhaze_api.http.choices import with_fields
from unhaze_api.http.context import JOB_PROBLEMS, Core, Service, Who
from unhaze_api.http.job_schemas import Job, JobChoices, JobPlan, MissingUploads, NewJob, Upload
from unhaze_api.http.multipart import boundary_of, read_parts
from unhaze_api.http.problems import documented
from unhaze_api.jobs.service import File, Jobs
from unhaze_workers.jobs import Job as StoredJob

T = TypeVar("T")

MAX_JSON_BYTES = 8 * 1024**2

router = APIRouter(
    tags=["Jobs"],
    responses=JOB_PROBLEMS | documented({408: "The upload stalled.", 413: "Too many bytes or files."}),
)

_FORM = {"type": "object", "properties": {"files": {"type": "array", "items": BINARY}}, "required": ["files"]}
_BODIES = {
    "multipart/form-data": {"schema": _FORM},
    "application/json": {"schema": {"$ref": "#/components/schemas/JobPlan"}},
}

IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="Repeating a request with it gives the same job."),
]


@router.post(
    "/v1/jobs",
    summary="Make a job",
    status_code=202,
    openapi_extra={"requestBody": {"required": True, "content": _BODIES}},
    responses=documented(
        {
            400: "The body is malformed.",
            409: "The job was cancelled during its upload.",
            429: "You have too many unfinished jobs.",
        }
    ),
)
async def create_job(
    request: Request,
    response: Response,
    caller: Who,
    gateway: Core,
    jobs: Service,
    choices: Annotated[JobChoices, Query()],
    idempotency_key: IdempotencyKey = None,
) -> NewJob:
    """Send multipart `files`, each with its relative path as its file name; or JSON, with an S3 `source`
    or a list of `uploads` to come. The options may be in the query, the form or the JSON.
    """
    settings = gateway.settings
    boundary = boundary_of(request.headers.get("Content-Type"))
    body = Body(request, settings.max_upload_bytes if boundary else MAX_JSON_BYTES, settings.stall_seconds)

    def create() -> NewJob:
        if boundary:
            job = _from_form(jobs, caller, choices, idempotency_key, body, boundary)
        else:
            job = _from_json(jobs, caller, choices, idempotency_key, body)
        return NewJob(**dict(Job.of(job)), uploads=list(_missing(request, jobs, caller, job)))

    job = await _transfer(jobs, caller, create)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.post(
    "/v1/jobs/{job_id}/rerun",
    summary="Make a job on the files of another",
    status_code=202,
    responses=documented({409: "Its files were never uploaded.", 429: "You have too many unfinished jobs."}),
)
def rerun_job(
    response: Response,
    caller: Who,
    jobs: Service,
    job_id: str,
    choices: Annotated[JobChoices, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Nothing is uploaded again. It takes only the name of that job, and none of its options."""
    job = jobs.from_job(caller, job_id, choices.request(), idempotency_key)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return Job.of(job)


@router.get("/v1/jobs/{job_id}/uploads", summary="List the files that a job waits for")
def list_uploads(request: Request, caller: Who, jobs: Service, job_id: str) -> MissingUploads:
    return MissingUploads(uploads=list(_missing(request, jobs, caller, jobs.store.get(caller.name, job_id))))


@router.put(
    "/v1/jobs/{job_id}/files/{name:path}",
    summary="Upload one of a job's files",
    status_code=204,
    openapi_extra={"requestBody": {"content": {"application/octet-stream": {"schema": BINARY}}}},
    responses=documented({409: "The job has started or ended."}),
)
async def upload_file(
    request: Request,
    caller: Who,
    gateway: Core,
    jobs: Service,
    job_id: str,
    name: str,
    replace: Annotated[
        bool, Query(description="It may have another size, and may take the place of a file that failed.")
    ] = False,
) -> None:
    """For a file named in `uploads`. It works with any storage, so also in place of a presigned URL."""
    body = Body(request, gateway.settings.max_upload_bytes, gateway.settings.stall_seconds)
    new_size = body.declared if replace else None
    if replace:
        await anyio.to_thread.run_sync(jobs.store.get, caller.name, job_id)  # only its owner may close them
        gateway.previews.forget(job_id)
    await _transfer(jobs, caller, lambda: jobs.upload(caller, job_id, name, body.chunks(), new_size))


def _missing(request: Request, jobs: Jobs, caller: Caller, job: StoredJob) -> Iterator[Upload]:
    for entry in jobs.missing_uploads(caller, job):
        url = jobs.presign(job, entry)
        ours = f"{request.base_url}v1/jobs/{job.id}/files/{quote(entry.name)}"
        yield Upload(name=entry.name, size=entry.size, url=url or ours, presigned=bool(url))


async def _transfer(jobs: Jobs, caller: Caller, work: Callable[[], T]) -> T:
    """Runs `work` on a thread outside the shared pool, which slow uploads would otherwise use up."""
    with jobs.transfers.admit(caller.name):
        return await anyio.to_thread.run_sync(work, limiter=anyio.CapacityLimiter(1))


def _from_form(
    jobs: Jobs, caller: Caller, choices: JobChoices, key: str | None, body: Body, boundary: bytes
) -> StoredJob:
    def files() -> Iterator[File]:
        nonlocal choices
        for part in read_parts(body.chunks(), boundary):
            if part.field == "files" and part.filename:
                yield part.filename, part.chunks
            elif part.field == "files" or part.filename is not None:
                raise InvalidRequestError("send each file in a field named `files`, with a file name")
            else:
                choices = with_fields(choices, {part.field: part.text()})

    jobs.store.room.check(caller.name, choices.request().copies * body.declared)
    coming = files()
    first = list(islice(coming, 1))  # which also reads the fields before it
    return jobs.from_stream(caller, lambda: choices.request(), key, chain(first, coming), body.declared)


def _from_json(jobs: Jobs, caller: Caller, choices: JobChoices, key: str | None, body: Body) -> StoredJob:
    try:
        fields: Any = json.loads(b"".join(body.chunks()))
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise BadRequestError("the body must be multipart/form-data with `files`, or a JSON object")
    plan = with_fields(JobPlan.model_construct(**dict(choices)), fields)
    if plan.uploads is None:
        return jobs.from_prefix(caller, plan.request(plan.source), key)
    return jobs.from_listing(
        caller, plan.request(), key, (Entry(file.name, file.size) for file in plan.uploads)
    )
