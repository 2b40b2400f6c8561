"""Hands out files under leases. A lease that is not renewed runs out, and another runner takes the file."""

import secrets
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from typing import Any

import sqlalchemy as sa

from unhaze.batch.estimates import EstimateResult, Steadied
from unhaze.core.file_result import FileResult
from unhaze.core.retry import backoff
from unhaze.errors import UnhazeError
from unhaze.tiles.tile import MANY, Tile
from unhaze_workers.jobs import transitions
from unhaze_workers.jobs.database import Database
from unhaze_workers.jobs.records import ESTIMATED, UNFINISHED, Job
from unhaze_workers.jobs.schema import NOW, frames, items, jobs

LEASE_SECONDS = 10.0
PAUSE_SECONDS = 1.0
MAX_DELAY_SECONDS = 30

_UNLEASED = {"lease": None, "lease_until": None}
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
_FIRST_READY = sa.select(items.c.position).where(_IN_THIS_JOB, _READY).order_by(items.c.position).limit(1)
_LEASE_ITEM = (
    items.update()
    .where(_IN_THIS_JOB, items.c.position == _FIRST_READY.correlate(None).scalar_subquery())
    .where(~_RASTER_IS_PENDING)
    .values(status="running", lease=sa.bindparam("token"), lease_until=NOW + sa.bindparam("seconds"))
    .returning(items.c.position, items.c.name, items.c.suspect, items.c.deferrals, items.c.to_survey)
)
# Left in line, a flight's sidecars would all be looked at again for each frame that is estimated.
_SET_SIDECARS_ASIDE = (
    items.update().where(_IN_THIS_JOB, _IN_LINE, _RASTER_IS_PENDING).values(awaits_raster=True)
)
_PUT_SIDECARS_BACK = (
    items.update().where(_IN_THIS_JOB, items.c.follows == sa.bindparam("raster")).values(awaits_raster=False)
)
# During an upgrade, a raster may be ended by a gateway that sets nothing aside, and so puts nothing back.
_STRANDED_JOBS = sa.select(jobs.c.id).where(
    jobs.c.status.in_(UNFINISHED),
    jobs.c.stage == "processing",
    ~sa.exists().where(items.c.job_id == jobs.c.id, _IN_LINE),
    ~sa.exists().where(items.c.job_id == jobs.c.id, items.c.status == "running"),
)
_THIS_FRAME = (frames.c.job_id == sa.bindparam("job"), frames.c.position == sa.bindparam("at"))
_STEADIED = sa.select(frames.c.fingerprint, frames.c.flight, frames.c.field).where(
    *_THIS_FRAME, frames.c.flight.is_not(None)
)
_beside = frames.alias("beside")
_IN_ITS_FOLDER = sa.and_(_beside.c.job_id == frames.c.job_id, _beside.c.folder == frames.c.folder)
_SOME_BESIDE = sa.select(_beside.c.position).join(frames, _IN_ITS_FOLDER).where(*_THIS_FRAME).limit(MANY + 1)
_AMONG = sa.select(sa.func.count()).select_from(_SOME_BESIDE.subquery())
_RECORD_FRAME = frames.update().where(*_THIS_FRAME)
_LOCK_JOB = sa.select(jobs.c.finished_at).where(_THIS_JOB).with_for_update()
_UPDATE_HELD = items.update().where(
    _IN_THIS_JOB, items.c.position == sa.bindparam("at"), items.c.lease == sa.bindparam("token")
)
_COUNT = (
    jobs.update()
    .where(_THIS_JOB)
    .values(done=jobs.c.done + sa.bindparam("good"), failed=jobs.c.failed + sa.bindparam("bad"))
    .values(to_survey=jobs.c.to_survey - sa.bindparam("estimated"))
    .values({name: jobs.c[name] + sa.bindparam(f"is_{name}") for name in ("hazy", "clear", "doubtful")})
    .returning(jobs)
)


@dataclass(frozen=True)
class Lease:
    """The right to estimate or write one file. `suspect` means that it was in a process that died."""

    token: str
    job: Job
    position: int
    name: str
    suspect: bool
    deferrals: int
    to_survey: bool
    steadied: Steadied | None
    among: int = 1
    """As in an EstimateTask."""

    @property
    def key(self) -> dict[str, Any]:
        return {"job": self.job.id, "at": self.position, "token": self.token}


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
        while True:
            with self._database.read() as connection:
                job_id = transitions.first_understood(connection, _NEXT_JOB)
            if job_id is None:
                return None
            token = secrets.token_hex(16)
            with self._database.write() as connection:
                job = connection.execute(_SERVE_JOB, {"job": job_id}).first()
                if job is None:
                    continue
                terms = {"job": job_id, "token": token, "seconds": self.lease_seconds}
                item = connection.execute(_LEASE_ITEM, terms).first()
                if item is None and connection.execute(_SET_SIDECARS_ASIDE, {"job": job_id}).rowcount:
                    item = connection.execute(_LEASE_ITEM, terms).first()
                if item:
                    place = {"job": job_id, "at": item.position}
                    frame = None if item.to_survey else connection.execute(_STEADIED, place).first()
                    steadied = Steadied(*frame) if frame else None
                    lease = Lease(token, Job.from_row(job), steadied=steadied, **item._asdict())
                    if not item.to_survey or lease.job.request.independent:
                        return lease
                    # The next page of a listing may bring the rest of its folder.
                    least = 2 if job.stage == "listing" else 1
                    return replace(lease, among=max(connection.scalar(_AMONG, place) or 0, least))

    def renew(self, leases: Collection[Lease]) -> None:
        if leases:
            with self._database.write() as connection:
                renewal = _UPDATE_HELD.values(lease_until=NOW + self.lease_seconds)
                connection.execute(renewal, [lease.key for lease in leases])

    def recover(self) -> int:
        """Queue the files whose leases ran out, as suspects. Returns how many."""
        expired = items.c.lease_until < NOW
        with self._database.read() as connection:
            job_ids = connection.scalars(sa.select(items.c.job_id).where(expired)).all()
            stranded = connection.scalars(_STRANDED_JOBS).all()
        for job_id in stranded:
            with self._database.write() as connection:
                connection.execute(_LOCK_JOB, {"job": job_id})
                aside = items.update().where(items.c.job_id == job_id, items.c.awaits_raster)
                connection.execute(aside.values(awaits_raster=False))
        count = 0
        for job_id in set(job_ids):
            with self._database.write() as connection:
                connection.execute(_LOCK_JOB, {"job": job_id})
                requeue = items.update().where(items.c.job_id == job_id, expired)
                count += connection.execute(
                    requeue.values(status="queued", suspect=True, **_UNLEASED)
                ).rowcount
        return count

    def complete(self, lease: Lease, outcome: FileResult | EstimateResult) -> bool:
        """Record an estimate or a result, and move the job on after its last. False if the lease was lost."""
        values: dict[str, Any]
        frame: dict[str, Any] | None = None
        if isinstance(outcome, FileResult):
            values = {"status": outcome.status, "result": outcome.to_dict()}
            counts = {"good": int(outcome.status != "failed"), "bad": int(outcome.status == "failed")}
        else:
            seen = outcome.estimate
            tile = Tile.unpack(outcome.tile) if outcome.tile else None
            waits = (seen or tile) and not lease.job.request.independent
            values = {"status": ESTIMATED if waits else "queued", "suspect": False}
            counts = {"good": 0, "bad": 0}
            frame = {"capture": None, "fingerprint": None, "sighting": None, "flight": None, "field": None}
            if seen:
                frame |= {
                    "capture": asdict(seen.capture),
                    "fingerprint": seen.fingerprint,
                    "sighting": seen.pack(),
                }
            elif tile:
                frame |= {"fingerprint": tile.fingerprint, "sighting": outcome.tile}
        with self._database.write() as connection:
            connection.execute(_LOCK_JOB, {"job": lease.job.id})
            if not connection.execute(
                _UPDATE_HELD, lease.key | values | _UNLEASED | {"to_survey": False}
            ).rowcount:
                return False
            if isinstance(outcome, FileResult):
                connection.execute(_PUT_SIDECARS_BACK, {"job": lease.job.id, "raster": lease.name})
            if frame:
                connection.execute(_RECORD_FRAME, {"job": lease.job.id, "at": lease.position, **frame})
            counts["estimated"] = int(lease.to_survey)
            counts |= _findings(outcome)
            job = Job.from_row(connection.execute(_COUNT, {"job": lease.job.id, **counts}).one())
            if firsts := _firsts(job, outcome):
                job = transitions.change(connection, job.id, **firsts)
            if job.error_code and not job.finished:  # whatever it was waiting for is back
                job = transitions.change(connection, job.id, **transitions.blame(None))
            job = transitions.settle(connection, job)
        if lease.to_survey and job.stage == "steadying":
            self._on_steadying()
        return True

    def release(self, lease: Lease, error: UnhazeError | None = None) -> None:
        """Give a file back without blame: at once or, after an outage that `error` describes, for later."""
        values: dict[str, Any] = {"status": "queued", **_UNLEASED}
        if error:
            delay = backoff(lease.deferrals + 1, 1, MAX_DELAY_SECONDS)
            values |= {"deferrals": lease.deferrals + 1, "not_before": NOW + delay}
        with self._database.write() as connection:
            finished_at = connection.scalar(_LOCK_JOB, {"job": lease.job.id})
            if (
                connection.execute(_UPDATE_HELD.values(values), lease.key).rowcount
                and error
                and not finished_at
            ):
                # Its other files would most likely meet the same outage.
                pause = {"paused_until": NOW + PAUSE_SECONDS, **transitions.blame(error)}
                transitions.change(connection, lease.job.id, **pause)


def _findings(outcome: FileResult | EstimateResult) -> dict[str, int]:
    """What a file adds to its job's verdict."""
    result = outcome if isinstance(outcome, FileResult) else FileResult("", "skipped")
    return {
        "is_hazy": int(result.status == "dehazed"),
        "is_clear": int(result.is_clear),
        "is_doubtful": int(result.is_doubtful),
    }


def _firsts(job: Job, outcome: FileResult | EstimateResult) -> dict[str, str]:
    """The job's cover or capture time, if this file comes before those that gave them."""
    if isinstance(outcome, FileResult):
        is_first = outcome.haze_level is not None and (job.cover is None or outcome.name < job.cover)
        return {"cover": outcome.name} if is_first else {}
    taken = outcome.estimate.capture.time if outcome.estimate else ""
    # A camera whose clock was never set writes zeros or blanks.
    return {"captured": taken} if "1" < taken < (job.captured or "3") else {}
