"""The step between a job's two passes. It reads no file, and leaves the heavy work to the processor."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any, TypeVar, cast

import sqlalchemy as sa

from unhaze.batch.budget import WAKE_SECONDS, Attempt
from unhaze.batch.estimates import Steadied, steady_flight
from unhaze.batch.flight_task import FlightResult, FlightTask
from unhaze.batch.mosaics import MosaicResult, MosaicTask, TileSet
from unhaze.batch.names import flights_of
from unhaze.batch.tasks import TaskResult
from unhaze.batch.watchdog import start_daemon
from unhaze.core.file_result import FileResult
from unhaze.errors import TemporaryError, UnhazeError
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.flights.order import MAX_FRAMES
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
_SETTLE_FRAME = frames.update().where(
    frames.c.job_id == sa.bindparam("job"), frames.c.position == sa.bindparam("at")
)
_ROWS_AT_ONCE = 200
# A longer flight is steadied here, since its estimates would make a message of over 100 MB.
_MOST_SENT = 2500


class _NotWantedError(Exception):
    """The job was cancelled, deleted or retried meanwhile."""


def steady_next_flights(
    database: Database, job: Job, lease_seconds: float, processor: Processor | None
) -> None:
    """Give the waiting frames of some flights their fields, and queue them. After the last, move on."""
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
        self._stopping = threading.Event()

    def run(self) -> None:
        flights = [start_daemon("flight", partial(self._settle, rows)) for rows in self._next_flights()]
        try:
            while wait(flights, WAKE_SECONDS).not_done:
                self._keep_lease()
            for flight in flights:
                flight.result()
        except UnhazeError as error:  # the step is taken again when its lease runs out
            with self._database.write() as connection:
                self._renew(connection)
                transitions.change(connection, self._job.id, **transitions.blame(error))
            return
        finally:
            self._stopping.set()
        with self._database.write() as connection:
            self._renew(connection)
            job = transitions.change(connection, self._job.id, stage="surveying", chore_due=None)
            transitions.settle(connection, job)

    def _next_flights(self) -> list[list[Any]]:
        """As many flights with a waiting frame as the processor takes at once, each as its frames' rows."""
        waiting = sa.select(frames.c.folder).select_from(ITEMS_WITH_FRAMES).where(*self._waiting)
        in_order = waiting.group_by(frames.c.folder).order_by(sa.func.min(items.c.position))
        is_tile = sa.and_(frames.c.capture.is_(None), frames.c.fingerprint.is_not(None)).label("is_tile")
        of_job = sa.select(items.c.name, items.c.position, items.c.status, is_tile)
        of_job = of_job.select_from(ITEMS_WITH_FRAMES).where(frames.c.job_id == self._job.id)
        flights: list[list[Any]] = []
        with self._database.read() as connection:
            most = self._processor.concurrency if self._processor else 1
            for folder in connection.scalars(in_order.limit(most)).all():
                rows = {row.name: row for row in connection.execute(of_job.where(frames.c.folder == folder))}
                for flight in ([rows[name] for name in names] for names in flights_of(rows)):
                    if flights and sum(map(len, flights)) + len(flight) > MAX_FRAMES:
                        return flights
                    if any(row.status == ESTIMATED for row in flight):
                        flights.append(flight)
        return flights

    def _settle(self, rows: Sequence[Any]) -> None:
        steadied = self._steady_elsewhere(rows) or self._steady_here(rows)
        # Two runners that both do this reach the same fields, so it need not be one transaction.
        for some in _pieces([row for row in rows if row.status == ESTIMATED]):
            settled = [
                {"job": self._job.id, "at": row.position, "flight": each.flight, "field": each.decision}
                for row in some
                if (each := steadied.get(row.name))
            ]
            released = items.update().where(
                *self._waiting, items.c.position.in_(row.position for row in some)
            )
            with self._database.write() as connection:
                self._renew(connection)
                if settled:
                    connection.execute(_SETTLE_FRAME, settled)
                connection.execute(released.values(status="queued"))

    def _steady_elsewhere(self, rows: Sequence[Any]) -> dict[str, Steadied]:
        """Nothing for a flight that cannot be sent, or that hung or crashed there."""
        if not self._processor or len(rows) > _MOST_SENT or any(row.is_tile for row in rows):
            return {}
        names = {row.position: row.name for row in rows}
        query = sa.select(frames.c.position, frames.c.sighting).where(
            frames.c.job_id == self._job.id, frames.c.position.in_(names)
        )
        with self._database.read() as connection:
            estimates = {names[position]: data for position, data in connection.execute(query) if data}
        result = self._perform(FlightTask(rows[0].name, estimates, self._options))
        return result.steadied if isinstance(result, FlightResult) else {}

    def _steady_here(self, rows: Sequence[Any]) -> dict[str, Steadied]:
        positions, check = {row.name: row.position for row in rows}, Attempt(stopping=self._stopping).check

        def load(name: str) -> bytes:
            """One at a time, as a tile's can be megabytes."""
            with self._database.read() as connection:
                return connection.scalar(_SIGHTING, {"job": self._job.id, "at": positions[name]}) or b""

        estimates, tiles = {}, {}
        for name in positions:
            check()
            if (data := load(name)) and (tile := Tile.unpack(data)):
                tiles[name] = tile
            elif data and (estimate := FrameEstimate.unpack(data)):
                estimates[name] = estimate
        tile_set = TileSet(tiles, load, lambda task: cast(MosaicResult | FileResult, self._perform(task)))
        return dict(steady_flight(estimates, self._options, check, tile_set))

    def _perform(self, task: MosaicTask | FlightTask) -> TaskResult:
        if not self._processor:
            raise TemporaryError("a mosaic is waiting for a runner with a model")
        return self._processor.process(task, alone=False, attempt=Attempt(self._job.owner, self._stopping))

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
