"""Hands out files under leases. A lease that is not renewed runs out, and another runner takes the file."""

import secrets
from collections.abc import Callable, Collection, Sequence
from typing import Any

import sqlalchemy as sa

from unhaze.batch.estimates import Steadied
from unhaze.batch.names import folder_of
from unhaze.core.retry import backoff
from unhaze.errors import UnhazeError
from unhaze.tiles.tile import MANY
from unhaze_workers.jobs import recording, transitions
from unhaze_workers.jobs.database import Database
from unhaze_workers.jobs.leases import LOCK_JOB, UNLEASED, UPDATE_HELD, Lease
from unhaze_workers.jobs.recording import Done, Outcome
from unhaze_workers.jobs.records import UNFINISHED, Job
from unhaze_workers.jobs.schema import NOW, frames, items, jobs

LEASE_SECONDS = 10.0
PAUSE_SECONDS = 1.0
MAX_DELAY_SECONDS = 30

_raster = items.alias("raster")
_RASTER_IS_PENDING = sa.exists().where(
    _raster.c.job_id == items.c.job_id,
    _raster.c.name == items.c.follows,
    _raster.c.result.is_(None),
)
_IN_LINE = sa.and_(items.c.status == "queued", items.c.awaits_raster == sa.false())
_READY = sa.and_(_IN_LINE, items.c.not_before <= NOW)

# Owners take turns, and so do the jobs of each owner: whoever has waited longest is next. An owner's
# finished jobs count too, or a stream of one-file jobs would always seem never to have been served.
_sibling = jobs.alias("sibling")
_OWNER_SERVED_AT = sa.func.coalesce(
    sa.select(sa.func.max(_sibling.c.served_at)).where(_sibling.c.owner == jobs.c.owner).scalar_subquery(), 0
)
_NEXT_JOB = (
    sa.select(jobs.c.id, jobs.c.stage, jobs.c.request)
    .where(jobs.c.status.in_(UNFINISHED), jobs.c.stage != "receiving", jobs.c.paused_until <= NOW)
    .where(sa.exists().where(items.c.job_id == jobs.c.id, _READY))
    .order_by(_OWNER_SERVED_AT, sa.func.coalesce(jobs.c.served_at, jobs.c.queued_at), jobs.c.number)
)
# The statements that run for every file are built once, which halves their cost.
_THIS_JOB = jobs.c.id == sa.bindparam("job")
_IN_THIS_JOB = items.c.job_id == sa.bindparam("job")
_SERVE_JOB = (
    jobs.update()
    .where(_THIS_JOB, jobs.c.status != "cancelled", jobs.c.finished_at.is_(None))
    .values(status="running", served_at=NOW, started_at=sa.func.coalesce(jobs.c.started_at, NOW))
    .returning(jobs)
)
_FIRST_READY = (
    sa.select(items.c.position)
    .where(_IN_THIS_JOB, _READY)
    .order_by(items.c.position)
    .limit(sa.bindparam("count"))
)
_LEASE_ITEMS = (
    items.update()
    .where(_IN_THIS_JOB, items.c.position.in_(_FIRST_READY.correlate(None)))
    .where(~_RASTER_IS_PENDING)
    .values(status="running", lease=sa.bindparam("token"), lease_until=NOW + sa.bindparam("seconds"))
    .returning(items.c.position, items.c.name, items.c.suspect, items.c.deferrals, items.c.to_survey)
)
# An item that is locked is being finished or given back. Waiting for it, with others in hand, could deadlock.
_FREE_TO_RENEW = (
    sa.select(items.c.position)
    .where(_IN_THIS_JOB, items.c.position.in_(sa.bindparam("places", expanding=True)))
    .where(items.c.lease.in_(sa.bindparam("tokens", expanding=True)))
    .with_for_update(skip_locked=True)
)
_RENEW = (
    items.update()
    .where(_IN_THIS_JOB, items.c.position.in_(_FREE_TO_RENEW.correlate(None)))
    .values(lease_until=NOW + sa.bindparam("seconds"))
)
# Left in line, a flight's sidecars would all be looked at again for each frame that is estimated.
_SET_SIDECARS_ASIDE = (
    items.update().where(_IN_THIS_JOB, _IN_LINE, _RASTER_IS_PENDING).values(awaits_raster=True)
)
# During an upgrade, a raster may be ended by a gateway that sets nothing aside, and so puts nothing back.
_STRANDED_JOBS = sa.select(jobs.c.id).where(
    jobs.c.status.in_(UNFINISHED),
    jobs.c.stage == "processing",
    ~sa.exists().where(items.c.job_id == jobs.c.id, _IN_LINE),
    ~sa.exists().where(items.c.job_id == jobs.c.id, items.c.status == "running"),
)
_STEADIED = sa.select(frames.c.position, frames.c.fingerprint, frames.c.flight, frames.c.field).where(
    frames.c.job_id == sa.bindparam("job"),
    frames.c.position.in_(sa.bindparam("places", expanding=True)),
    frames.c.flight.is_not(None),
)
_IN_FOLDER = frames.c.job_id == sa.bindparam("job"), frames.c.folder == sa.bindparam("folder")
_AMONG = sa.select(sa.func.count()).select_from(
    sa.select(frames.c.position).where(*_IN_FOLDER).limit(MANY + 1).subquery()
)


class JobQueue:
    """Every call is safe to repeat after DatabaseUnavailableError. A lease that was lost changes nothing."""

    def __init__(
        self,
        database: Database,
        lease_seconds: float = LEASE_SECONDS,
        on_steadying: Callable[[], None] = lambda: None,
    ) -> None:
        self._database, self._on_steadying = database, on_steadying
        self.lease_seconds = lease_seconds

    def claim(self) -> Lease | None:
        """Lease the file whose turn it is; None if none is ready."""
        return next(iter(self.claim_some(1)), None)

    def claim_some(self, most: int) -> list[Lease]:
        """Lease the next files of the job whose turn it is; none if no file is ready."""
        while True:
            with self._database.read() as connection:
                job_id = transitions.first_understood(connection, _NEXT_JOB)
            if job_id is None:
                return []
            token = secrets.token_hex(16)
            with self._database.write() as connection:
                job = connection.execute(_SERVE_JOB, {"job": job_id}).first()
                if job is None:
                    continue
                terms = {"job": job_id, "token": token, "seconds": self.lease_seconds, "count": most}
                rows = connection.execute(_LEASE_ITEMS, terms).all()
                if not rows and connection.execute(_SET_SIDECARS_ASIDE, {"job": job_id}).rowcount:
                    rows = connection.execute(_LEASE_ITEMS, terms).all()
                if rows:
                    return _leases(connection, token, Job.from_row(job), sorted(rows))

    def renew(self, leases: Collection[Lease]) -> None:
        for job_id in {lease.job.id for lease in leases}:
            ours = [lease for lease in leases if lease.job.id == job_id]
            terms = {
                "places": [each.position for each in ours],
                "tokens": list({each.token for each in ours}),
            }
            with self._database.write() as connection:
                connection.execute(_RENEW, {"job": job_id, "seconds": self.lease_seconds, **terms})

    def recover(self) -> int:
        """Queue the files whose leases ran out, as suspects. Returns how many."""
        expired = items.c.lease_until < NOW
        with self._database.read() as connection:
            job_ids = connection.scalars(sa.select(items.c.job_id).where(expired)).all()
            stranded = connection.scalars(_STRANDED_JOBS).all()
        for job_id in stranded:
            with self._database.write() as connection:
                connection.execute(LOCK_JOB, {"job": job_id})
                aside = items.update().where(items.c.job_id == job_id, items.c.awaits_raster)
                connection.execute(aside.values(awaits_raster=False))
        count = 0
        for job_id in set(job_ids):
            with self._database.write() as connection:
                connection.execute(LOCK_JOB, {"job": job_id})
                requeue = items.update().where(items.c.job_id == job_id, expired)
                count += connection.execute(
                    requeue.values(status="queued", suspect=True, **UNLEASED)
                ).rowcount
        return count

    def complete(self, lease: Lease, outcome: Outcome) -> bool:
        """Record an estimate or a result, and move the job on after its last. False if the lease was lost."""
        return self.complete_all([(lease, outcome)])[0]

    def complete_all(self, done: Sequence[Done]) -> list[bool]:
        """`complete` for several files, in one transaction for each of their jobs."""
        held: set[int] = set()
        for job_id in {lease.job.id for lease, _ in done}:
            with self._database.write() as connection:
                job, leases = recording.record(connection, job_id, [d for d in done if d[0].job.id == job_id])
            held.update(map(id, leases))
            if job and job.stage == "steadying" and any(lease.to_survey for lease in leases):
                self._on_steadying()
        return [id(lease) in held for lease, _ in done]

    def release(self, lease: Lease, error: UnhazeError | None = None) -> None:
        """Give a file back without blame: at once or, after an outage that `error` describes, for later."""
        values: dict[str, Any] = {"status": "queued", **UNLEASED}
        if error:
            delay = backoff(lease.deferrals + 1, 1, MAX_DELAY_SECONDS)
            values |= {"deferrals": lease.deferrals + 1, "not_before": NOW + delay}
        with self._database.write() as connection:
            finished_at = connection.scalar(LOCK_JOB, {"job": lease.job.id})
            if (
                connection.execute(UPDATE_HELD.values(values), lease.key).rowcount
                and error
                and not finished_at
            ):
                # Its other files would most likely meet the same outage.
                pause = {"paused_until": NOW + PAUSE_SECONDS, **transitions.blame(error)}
                transitions.change(connection, lease.job.id, **pause)


def _leases(connection: sa.Connection, token: str, job: Job, rows: Sequence[Any]) -> list[Lease]:
    steadied: dict[int, Steadied] = {}
    if places := [row.position for row in rows if not row.to_survey]:
        found = connection.execute(_STEADIED, {"job": job.id, "places": places})
        steadied = {position: Steadied(*rest) for position, *rest in found}
    # The next page of a listing may bring the rest of a folder.
    least = 2 if job.stage == "listing" else 1
    among = {
        folder: max(connection.scalar(_AMONG, {"job": job.id, "folder": folder}) or 0, least)
        for folder in {folder_of(row.name) for row in rows if row.to_survey and not job.request.independent}
    }
    return [
        Lease(
            token,
            job,
            **row._asdict(),
            steadied=steadied.get(row.position),
            among=among.get(folder_of(row.name), 1),
        )
        for row in rows
    ]
