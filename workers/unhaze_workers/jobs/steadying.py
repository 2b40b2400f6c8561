"""The step between a job's two passes. It needs no pixels and no model: only the stored estimates."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

from unhaze.batch.estimates import Steadied, steady_flight
from unhaze.batch.names import flights_of
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze_workers.jobs import transitions
from unhaze_workers.jobs.database import Database
from unhaze_workers.jobs.records import ESTIMATED, Job
from unhaze_workers.jobs.schema import NOW, frames, items, jobs

T = TypeVar("T")

ITEMS_WITH_FRAMES = items.join(
    frames, sa.and_(frames.c.job_id == items.c.job_id, frames.c.position == items.c.position)
)
_ROWS_AT_ONCE = 200


class _NotWantedError(Exception):
    """The job was cancelled, deleted or retried meanwhile."""


def steady_next_folder(database: Database, job: Job, lease_seconds: float) -> None:
    """Give the waiting frames of one flight their fields, and queue them. With none left, move the job on."""
    steadying = _Steadying(database, job, lease_seconds)
    try:
        steadying.run()
    except _NotWantedError:
        return


class _Steadying:
    def __init__(self, database: Database, job: Job, lease_seconds: float) -> None:
        self._database, self._job_id, self._lease_seconds = database, job.id, lease_seconds
        self._options = job.request.options
        self._wanted = (jobs.c.id == job.id, jobs.c.stage == "steadying", jobs.c.finished_at.is_(None))
        self._waiting = (items.c.job_id == job.id, items.c.status == ESTIMATED)
        self._renewed = time.monotonic()

    def run(self) -> None:
        rows = self._next_flight()
        steadied = self._steady(rows)
        # Two runners that both do this reach the same fields, so it need not be one transaction.
        for some in _pieces([row for row in rows if row.status == ESTIMATED]):
            with self._database.write() as connection:
                self._renew(connection)
                for row in some:
                    if each := steadied.get(row.name):
                        frame = frames.update().where(
                            frames.c.job_id == self._job_id, frames.c.position == row.position
                        )
                        connection.execute(frame.values(flight=each.flight, field=each.decision))
                released = items.update().where(
                    *self._waiting, items.c.position.in_(row.position for row in some)
                )
                connection.execute(released.values(status="queued"))
        with self._database.write() as connection:
            self._renew(connection)
            job = transitions.change(connection, self._job_id, stage="surveying", chore_due=None)
            transitions.settle(connection, job)

    def _next_flight(self) -> Sequence[Any]:
        """The name, position and status of each frame that is steadied with the first that waits."""
        first = sa.select(items.c.name, frames.c.folder).select_from(ITEMS_WITH_FRAMES).where(*self._waiting)
        folder = sa.select(items.c.name, items.c.position, items.c.status).select_from(ITEMS_WITH_FRAMES)
        with self._database.read() as connection:
            start = connection.execute(first.order_by(items.c.position).limit(1)).first()
            if start is None:
                return []
            query = folder.where(frames.c.job_id == self._job_id, frames.c.folder == start.folder)
            rows = {row.name: row for row in connection.execute(query)}
        return [rows[name] for name in next(names for names in flights_of(rows) if start.name in names)]

    def _steady(self, rows: Sequence[Any]) -> dict[str, Steadied]:
        names = {row.position: row.name for row in rows}
        stored = sa.select(frames.c.position, frames.c.sighting).where(frames.c.job_id == self._job_id)
        estimates = {}
        for some in _pieces(list(names)):
            self._keep_lease()
            with self._database.read() as connection:
                for position, data in connection.execute(stored.where(frames.c.position.in_(some))):
                    if data and (estimate := FrameEstimate.unpack(data)):
                        estimates[names[position]] = estimate
        return dict(steady_flight(estimates, self._options, self._keep_lease))

    def _keep_lease(self) -> None:
        if time.monotonic() - self._renewed > self._lease_seconds / 4:
            with self._database.write() as connection:
                self._renew(connection)

    def _renew(self, connection: sa.Connection) -> None:
        """Also locks the job's row."""
        self._renewed = time.monotonic()
        renewal = jobs.update().where(*self._wanted).values(chore_due=NOW + self._lease_seconds)
        if not connection.execute(renewal).rowcount:
            raise _NotWantedError


def _pieces(values: Sequence[T]) -> Iterator[Sequence[T]]:
    return (values[start : start + _ROWS_AT_ONCE] for start in range(0, len(values), _ROWS_AT_ONCE))
