"""Work on whole jobs: listing a prefix, steadying, deleting, expiring. Any runner may do a step of it."""

import logging
from collections.abc import Collection
from itertools import islice
from typing import Any

import sqlalchemy as sa

from unhaze.errors import TemporaryError, UnhazeError
from unhaze.storage import Entry
from unhaze_workers.jobs import transitions
from unhaze_workers.jobs.errors import DiskFullError, TooManyFilesError
from unhaze_workers.jobs.records import Job, Stage
from unhaze_workers.jobs.schema import NOW, frames, items, jobs
from unhaze_workers.jobs.steadying import steady_next_flights
from unhaze_workers.jobs.store import JobStore
from unhaze_workers.processors import Processor

log = logging.getLogger(__name__)

FILES_PER_STEP = 1000
RETRY_SECONDS = 1.0
# Deleting a frame's row can write as much to the database's log as the row holds.
ROWS_PER_DELETE = 100
STEP_STAGES: tuple[Stage, ...] = ("listing", "steadying", "deleting")


def take_step(
    store: JobStore,
    lease_seconds: float,
    stages: Collection[Stage] = STEP_STAGES,
    processor: Processor | None = None,
) -> bool:
    """Take the step that has waited longest, of a job in one of `stages`. False if none is due.

    Only a mosaic needs the `processor`. Without one, its job waits for a runner that has one.
    """
    try:
        return _take_step(store, lease_seconds, stages, processor)
    except DiskFullError:
        # Nothing can be recorded, not even that a file in progress has ended, until some room is freed.
        with store.database.read() as connection:
            job_ids = connection.scalars(sa.select(jobs.c.id).where(jobs.c.stage == "deleting")).all()
        for job_id in job_ids:
            store.clear_files(job_id)
        raise


def _take_step(
    store: JobStore, lease_seconds: float, stages: Collection[Stage], processor: Processor | None
) -> bool:
    due = sa.and_(jobs.c.chore_due <= NOW, jobs.c.stage.in_(stages))
    waiting = sa.select(jobs.c.id, jobs.c.stage, jobs.c.request).where(due).order_by(jobs.c.chore_due)
    with store.database.read() as connection:
        job_id = transitions.first_understood(connection, waiting)
    if job_id is None:
        return False
    with store.database.write() as connection:
        lease = jobs.update().where(jobs.c.id == job_id, due).values(chore_due=NOW + lease_seconds)
        row = connection.execute(lease.returning(jobs)).first()
    if row is not None and row.stage == "listing":
        _list_page(store, Job.from_row(row), row.listed_to)
    elif row is not None and row.stage == "steadying":
        steady_next_flights(store.database, Job.from_row(row), lease_seconds, processor)
    elif row is not None:
        _purge(store, row.id, row.total)
    return True


def expire(store: JobStore, seconds: float) -> int:
    """Delete jobs that ended, or were created and never started, that long ago. Returns how many."""
    abandoned = sa.and_(jobs.c.stage == "receiving", jobs.c.created_at < NOW - seconds)

    def hide() -> int:
        with store.database.write() as connection:
            return transitions.condemn(connection, sa.or_(jobs.c.finished_at < NOW - seconds, abandoned))

    return store.database.even_if_full(hide)


def _list_page(store: JobStore, job: Job, after: str) -> None:
    entries: list[Entry] = []
    failure: UnhazeError | None = None
    try:
        page = list(islice(store.inputs(job).list(after), FILES_PER_STEP))
        if job.request.copies:
            earlier = sa.select(sa.func.sum(items.c.size)).where(items.c.job_id == job.id)
            with store.database.read() as connection:
                size = int(connection.scalar(earlier.where(items.c.position < job.total)) or 0)
            store.room.claim(job, size + sum(entry.size for entry in page))
        entries = page
    except UnhazeError as error:
        failure = error

    # A slow listing can outlast its lease. The cursor says whether another runner has done this page.
    unchanged = (jobs.c.stage == "listing", jobs.c.listed_to == after, jobs.c.finished_at.is_(None))
    with store.database.write() as connection:
        locked = transitions.lock(connection, jobs.c.id == job.id, *unchanged)
        if locked is None:
            return
        try:
            transitions.append_files(connection, locked, entries, store.max_files)
        except TooManyFilesError as error:
            failure = error
        progress: dict[str, Any]
        if isinstance(failure, TemporaryError):
            progress = {"chore_due": NOW + RETRY_SECONDS}
        elif failure:
            transitions.end(connection, locked, "failed", failure)
            return
        elif len(entries) == FILES_PER_STEP:
            progress = {"listed_to": entries[-1].name, "chore_due": NOW}
        else:
            progress = {"stage": "surveying", "chore_due": None}
        job = transitions.change(connection, job.id, **progress, **transitions.blame(failure))
        transitions.settle(connection, job)


def _purge(store: JobStore, job_id: str, total: int) -> None:
    with store.database.write() as connection:
        # A file in progress would write its output after the rest had gone.
        if connection.scalar(
            sa.select(sa.exists().where(items.c.job_id == job_id, items.c.status == "running"))
        ):
            transitions.change(connection, job_id, chore_due=NOW + RETRY_SECONDS)
            return
    store.clear_files(job_id)
    for start in range(0, total, ROWS_PER_DELETE):
        with store.database.write() as connection:
            for table in (items, frames):
                some = table.c.position.between(start, start + ROWS_PER_DELETE - 1)
                connection.execute(table.delete().where(table.c.job_id == job_id, some))
    with store.database.write() as connection:
        connection.execute(jobs.delete().where(jobs.c.id == job_id))
    store.database.refill_ballast()
    log.info("job deleted", extra={"job": job_id})
