"""Routes that follow and steer a job."""

from typing import Annotated

from fastapi import APIRouter, Query

from unhaze_api.http.context import JOB_PROBLEMS, Core, Service, Who
from unhaze_api.http.job_schemas import Item, ItemPage, Job, JobPage, Renaming
from unhaze_api.http.problems import documented
from unhaze_workers.jobs.records import ItemStatus
from unhaze_workers.jobs.store import MAX_PAGE

router = APIRouter(tags=["Jobs"], responses=JOB_PROBLEMS)

After = Annotated[str | None, Query(description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]


@router.get("/v1/jobs", summary="List your jobs, newest first")
def list_jobs(caller: Who, jobs: Service, after: After = None, limit: Limit = 100) -> JobPage:
    page = jobs.store.list(caller.name, after, limit)
    return JobPage(jobs=list(map(Job.of, page.items)), next=page.next_cursor)


@router.get("/v1/jobs/{job_id}", summary="Get a job")
def get_job(caller: Who, jobs: Service, job_id: str) -> Job:
    return Job.of(jobs.store.get(caller.name, job_id))


@router.patch("/v1/jobs/{job_id}", summary="Rename a job")
def rename_job(caller: Who, jobs: Service, job_id: str, renaming: Annotated[Renaming, Query()]) -> Job:
    return Job.of(jobs.store.rename(caller.name, job_id, renaming.name))


@router.get("/v1/jobs/{job_id}/items", summary="List a job's files")
def list_items(
    caller: Who,
    jobs: Service,
    job_id: str,
    status: ItemStatus | None = None,
    after: After = None,
    limit: Limit = 100,
) -> ItemPage:
    page = jobs.store.items(caller.name, job_id, after, limit, status)
    return ItemPage(items=list(map(Item.of, page.items)), next=page.next_cursor)


@router.post(
    "/v1/jobs/{job_id}/start",
    summary="Start a job whose files are uploaded",
    status_code=202,
    responses=documented({409: "Files are missing, or the job is cancelled."}),
)
def start_job(
    caller: Who,
    jobs: Service,
    job_id: str,
    partial: Annotated[bool, Query(description="Start without the missing files, which then fail.")] = False,
) -> Job:
    """Starting it again is harmless."""
    return Job.of(jobs.start(caller, job_id, partial))


@router.post(
    "/v1/jobs/{job_id}/cancel", summary="Cancel a job", responses=documented({409: "It has already ended."})
)
def cancel_job(caller: Who, jobs: Service, job_id: str) -> Job:
    """Files in progress finish, and the results so far are kept."""
    return Job.of(jobs.store.cancel(caller.name, job_id))


@router.post(
    "/v1/jobs/{job_id}/retry",
    summary="Retry a job's failed and unfinished files",
    status_code=202,
    responses=documented({409: "It succeeded.", 429: "You have too many unfinished jobs."}),
)
def retry_job(caller: Who, jobs: Service, job_id: str) -> Job:
    return Job.of(jobs.retry(caller, job_id))


@router.delete("/v1/jobs/{job_id}", summary="Delete a job", status_code=204)
def delete_job(caller: Who, gateway: Core, jobs: Service, job_id: str) -> None:
    """The results that the server keeps go with it, and its uploads unless a rerun reads them."""
    jobs.store.delete(caller.name, job_id)
    gateway.previews.forget(job_id)
