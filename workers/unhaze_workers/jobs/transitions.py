"""Changes of state that the store, the queue and the steps share. Each runs in the caller's transaction."""

import json
import secrets
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

import sqlalchemy as sa

from unhaze.batch.names import described_raster, folder_of, may_be_frame
from unhaze.errors import UnhazeError
from unhaze.storage import Entry
from unhaze_workers.jobs.errors import NoFilesError, TooManyFilesError
from unhaze_workers.jobs.records import ESTIMATED, Job, JobRequest, Status
from unhaze_workers.jobs.schema import NOW, deliveries, frames, items, jobs

_NAMES_PER_QUERY = 500


def change(connection: sa.Connection, job_id: str, **values: Any) -> Job:
    """Update a job, which locks its row until the transaction ends."""
    statement = jobs.update().where(jobs.c.id == job_id).values(**values).returning(jobs)
    return Job.from_row(connection.execute(statement).one())


def lock(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Job | None:
    row = connection.execute(jobs.select().where(*conditions).with_for_update()).first()
    return Job.from_row(row) if row else None


def first_understood(connection: sa.Connection, query: "sa.Select[Any, Any, Any]") -> str | None:
    """The first job that this release can work on. `query` gives the id, stage and request of each."""
    for rows in (query.limit(1), query):  # it is nearly always the very first
        found = connection.execute(rows).all()
        for job_id, stage, request in found:
            if stage == "deleting" or not JobRequest.from_stored(request)[1]:
                return job_id
        if not found:
            break
    return None


def blame(error: UnhazeError | None) -> dict[str, str | None]:
    """The columns that say why a job failed or is waiting."""
    return {"error_code": error.code if error else None, "error_message": str(error) if error else None}


def append_files(connection: sa.Connection, job: Job, entries: Sequence[Entry], max_files: int) -> Job:
    """Add those of `entries` that a locked job lacks. Raises TooManyFilesError."""
    sizes = {entry.name: entry.size for entry in entries}
    names = list(sizes)
    for start in range(0, len(names), _NAMES_PER_QUERY):
        among = items.c.name.in_(names[start : start + _NAMES_PER_QUERY])
        for known in connection.scalars(sa.select(items.c.name).where(items.c.job_id == job.id, among)):
            del sizes[known]
    if job.total + len(sizes) > max_files:
        raise TooManyFilesError(f"a job may have at most {max_files:,} files")
    rows = [
        {"job_id": job.id, "position": position, "name": name, "size": size}
        | {"to_survey": may_be_frame(name), "follows": described_raster(name)}
        for position, (name, size) in enumerate(sizes.items(), job.total)
    ]
    places = [
        {"job_id": job.id, "position": position, "folder": folder_of(name)}
        for position, (name, row) in enumerate(zip(sizes, rows, strict=True), job.total)
        if row["to_survey"]
    ]
    for table, values in ((items, rows), (frames, places)):
        if values:
            connection.execute(table.insert(), values)
    return change(connection, job.id, total=job.total + len(rows), to_survey=job.to_survey + len(places))


def settle(connection: sa.Connection, job: Job) -> Job:
    """Move a locked job on to its next stage, or end it, if nothing is left to do in this one."""
    if not job.finished and job.stage == "surveying" and job.to_survey == 0:
        if connection.scalar(
            sa.select(sa.exists().where(items.c.job_id == job.id, items.c.status == ESTIMATED))
        ):
            return change(connection, job.id, stage="steadying", chore_due=0)
        job = change(connection, job.id, stage="processing")
    if job.finished or job.stage != "processing" or job.done + job.failed < job.total:
        return job
    if job.total == 0:
        return end(connection, job, "failed", NoFilesError("the source holds no files"))
    if job.failed == 0:
        return end(connection, job, "succeeded")
    return end(connection, job, "completed_with_errors" if job.done else "failed")


def end(connection: sa.Connection, job: Job, status: Status, error: UnhazeError | None = None) -> Job:
    """Give a job its final status. Its webhook is queued in the same transaction, so cannot be lost."""
    job = change(connection, job.id, status=status, finished_at=NOW, chore_due=None, **blame(error))
    if job.request.webhook:
        facts = {key: getattr(job, key) for key in ("id", "status", "total", "done", "failed", "error_code")}
        timestamp = datetime.fromtimestamp(job.finished_at or 0, timezone.utc).isoformat()
        event = {"type": "job.finished", "timestamp": timestamp, "data": facts | {"name": job.name}}
        delivery = {
            "id": f"msg_{secrets.token_hex(16)}",
            "url": job.request.webhook,
            "body": json.dumps(event),
        }
        connection.execute(deliveries.insert(), delivery)
    return job


def condemn(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> int:
    """Hide jobs, stop their work and leave their deletion to a runner. Returns how many."""
    values = {"stage": "deleting", "status": "cancelled", "idempotency_key": None, "chore_due": 0}
    return connection.execute(
        jobs.update().where(jobs.c.stage != "deleting", *conditions).values(values)
    ).rowcount
