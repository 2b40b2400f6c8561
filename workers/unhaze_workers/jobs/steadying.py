"""The step between a job's two passes. It reads no file, and asks a model only about mosaics."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any, TypeVar, cast

import sqlalchemy as sa

from unhaze.batch.budget import WAKE_SECONDS, Attempt
from unhaze.batch.estimates import Steadied, steady_flight
from unhaze.batch.mosaics import MosaicResult, MosaicTask, TileSet
from unhaze.batch.names import flights_of
from unhaze.batch.watchdog import start_daemon
from unhaze.core.file_result import FileResult
from unhaze.errors import TemporaryError, UnhazeError
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.tiles.tile import Tile
from unhaze_workers.jobs import transitions
from unhaze_workers.jobs.database import Database
from unhaze_workers.jobs.records import ESTIMATED, Job
from unhaze_workers.jobs.schema import NOW, frames, items, jobs
from unhaze_workers.processors import Processor

T = TypeVar("T")

ITEMS_WITH_FRAMES = items.join(
    frames, sa.and_(frames.c.job_id == items.c.job_id, frames.c.position == items.c.position)
)
_SIGHTING = sa.select(frames.c.sighting).where(
    frames.c.job_id == sa.bindparam("job"), frames.c.position == sa.bindparam("at")
)
_ROWS_AT_ONCE = 200


class _NotWantedError(Exception):
    """The job was cancelled, deleted or retried meanwhile."""


def steady_next_folder(
    database: Database, job: Job, lease_seconds: float, processor: Processor | None
) -> None:
    """Give the waiting frames of one flight their fields, and queue them. With none left, move the job on."""
    steadying = _Steadying(database, job, lease_seconds, processor)
    try:
        steadying.run()
    except _NotWantedError:
        return


class _Steadying:
    def __init__(
        self, database: Database, job: Job, lease_seconds: float, processor: Processor | None
    ) -> None:
        self._database, self._job, self._lease_seconds = database, job, lease_seconds
        self._processor = processor
        self._options = job.request.options
        self._wanted = (jobs.c.id == job.id, jobs.c.stage == "steadying", jobs.c.finished_at.is_(None))
        self._waiting = (items.c.job_id == job.id, items.c.status == ESTIMATED)
        self._renewed = time.monotonic()

    def run(self) -> None:
        rows = self._next_flight()
        try:
            steadied = self._steady(rows)
        except UnhazeError as error:  # the step is taken again when its lease runs out
            with self._database.write() as connection:
                self._renew(connection)
                transitions.change(connection, self._job.id, **transitions.blame(error))
            return
        # Two runners that both do this reach the same fields, so it need not be one transaction.
        for some in _pieces([row for row in rows if row.status == ESTIMATED]):
            with self._database.write() as connection:
                self._renew(connection)
                for row in some:
                    if each := steadied.get(row.name):
                        frame = frames.update().where(
                            frames.c.job_id == self._job.id, frames.c.position == row.position
                        )
                        connection.execute(frame.values(flight=each.flight, field=each.decision))
                released = items.update().where(
                    *self._waiting, items.c.position.in_(row.position for row in some)
                )
                connection.execute(released.values(status="queued"))
        with self._database.write() as connection:
            self._renew(connection)
            job = transitions.change(connection, self._job.id, stage="surveying", chore_due=None)
            transitions.settle(connection, job)

    def _next_flight(self) -> Sequence[Any]:
        """The name, position and status of each frame that is steadied with the first that waits."""
        first = sa.select(items.c.name, frames.c.folder).select_from(ITEMS_WITH_FRAMES).where(*self._waiting)
        folder = sa.select(items.c.name, items.c.position, items.c.status).select_from(ITEMS_WITH_FRAMES)
        with self._database.read() as connection:
            start = connection.execute(first.order_by(items.c.position).limit(1)).first()
            if start is None:
                return []
            query = folder.where(frames.c.job_id == self._job.id, frames.c.folder == start.folder)
            rows = {row.name: row for row in connection.execute(query)}
        return [rows[name] for name in next(names for names in flights_of(rows) if start.name in names)]

    def _steady(self, rows: Sequence[Any]) -> dict[str, Steadied]:
        positions = {row.name: row.position for row in rows}

        def load(name: str) -> bytes:
            """One at a time, as a tile's can be megabytes."""
            with self._database.read() as connection:
                return connection.scalar(_SIGHTING, {"job": self._job.id, "at": positions[name]}) or b""

        estimates, tiles = {}, {}
        for name in positions:
            self._keep_lease()
            if (data := load(name)) and (tile := Tile.unpack(data)):
                tiles[name] = tile
            elif data and (estimate := FrameEstimate.unpack(data)):
                estimates[name] = estimate
        tile_set = TileSet(tiles, load, self._estimate_mosaic)
        return dict(steady_flight(estimates, self._options, self._keep_lease, tile_set))

    def _estimate_mosaic(self, task: MosaicTask) -> MosaicResult | FileResult:
        if not self._processor:
            raise TemporaryError("a mosaic is waiting for a runner with a model")
        attempt = Attempt(self._job.owner)
        outcome = start_daemon("mosaic", partial(self._processor.process, task, alone=False, attempt=attempt))
        try:
            while not wait([outcome], WAKE_SECONDS).done:
                self._keep_lease()
        finally:
            attempt.stopping.set()
        return cast(MosaicResult | FileResult, outcome.result())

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
