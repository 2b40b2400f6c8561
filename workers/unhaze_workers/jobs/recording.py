"""What finished files add to their job. It takes the same few statements however many they are."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from unhaze.batch.estimates import EstimateResult
from unhaze.core.file_result import FileResult
from unhaze.tiles.tile import Tile
from unhaze_workers.jobs import transitions
from unhaze_workers.jobs.leases import LOCK_JOB, UNLEASED, UPDATE_HELD, Lease
from unhaze_workers.jobs.records import ESTIMATED, Job
from unhaze_workers.jobs.schema import frames, items, jobs

Outcome = EstimateResult | FileResult
Done = tuple[Lease, Outcome]

_IN_THIS_JOB = items.c.job_id == sa.bindparam("job")
_HOLDERS = sa.select(items.c.position, items.c.lease).where(
    _IN_THIS_JOB, items.c.position.in_(sa.bindparam("places", expanding=True))
)
_PUT_SIDECARS_BACK = (
    items.update()
    .where(_IN_THIS_JOB, items.c.follows.in_(sa.bindparam("rasters", expanding=True)))
    .values(awaits_raster=False)
)
_RECORD_FRAME = frames.update().where(
    frames.c.job_id == sa.bindparam("job"), frames.c.position == sa.bindparam("at")
)
_COUNTS = ("done", "failed", "to_survey", "hazy", "clear", "doubtful")
_COUNT = (
    jobs.update()
    .where(jobs.c.id == sa.bindparam("job"))
    .values({name: jobs.c[name] + sa.bindparam(f"more_{name}") for name in _COUNTS})
    .returning(jobs)
)


def record(connection: sa.Connection, job_id: str, done: Sequence[Done]) -> tuple[Job | None, list[Lease]]:
    """Gives the job as it is afterwards, and the leases that still held. The others change nothing."""
    this = {"job": job_id}
    # Made before the job is locked, since all its other files wait meanwhile.
    rows = [(lease, outcome, *_rows(lease, outcome)) for lease, outcome in done]
    connection.execute(LOCK_JOB, this)
    holders = connection.execute(_HOLDERS, this | {"places": [lease.position for lease, _ in done]})
    held = set(map(tuple, holders))
    rows = [row for row in rows if (row[0].position, row[0].token) in held]
    if not rows:
        return None, []
    leases, outcomes, of_items, of_frames = map(list, zip(*rows, strict=True))
    connection.execute(UPDATE_HELD, of_items)
    if of_frames := list(filter(None, of_frames)):
        connection.execute(_RECORD_FRAME, of_frames)
    if results := [each for each in outcomes if isinstance(each, FileResult)]:
        ended = [lease.name for lease, outcome, *_ in rows if isinstance(outcome, FileResult)]
        connection.execute(_PUT_SIDECARS_BACK, this | {"rasters": ended})
    job = Job.from_row(connection.execute(_COUNT, this | _counts(leases, results)).one())
    if firsts := _firsts(job, outcomes):
        job = transitions.change(connection, job.id, **firsts)
    if job.error_code and not job.finished:  # whatever it was waiting for is back
        job = transitions.change(connection, job.id, **transitions.blame(None))
    return transitions.settle(connection, job), leases


def _rows(lease: Lease, outcome: Outcome) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The new values of the file's item, and of its frame if it was estimated."""
    item = lease.key | UNLEASED | {"to_survey": False}
    if isinstance(outcome, FileResult):
        return item | {"status": outcome.status, "result": outcome.to_dict(), "suspect": lease.suspect}, None
    frame: dict[str, Any] = dict.fromkeys(("capture", "fingerprint", "sighting", "flight", "field"))
    if seen := outcome.estimate:
        frame |= {"capture": asdict(seen.capture), "fingerprint": seen.fingerprint, "sighting": seen.pack()}
    elif outcome.tile and (tile := Tile.unpack(outcome.tile)):
        frame |= {"fingerprint": tile.fingerprint, "sighting": outcome.tile}
    status = ESTIMATED if frame["sighting"] and not lease.job.request.independent else "queued"
    item |= {"status": status, "result": None, "suspect": False}
    return item, frame | {"job": lease.job.id, "at": lease.position}


def _counts(leases: Sequence[Lease], results: Sequence[FileResult]) -> dict[str, int]:
    failed = sum(each.status == "failed" for each in results)
    return {
        "more_done": len(results) - failed,
        "more_failed": failed,
        "more_to_survey": -sum(lease.to_survey for lease in leases),
        "more_hazy": sum(each.status == "dehazed" for each in results),
        "more_clear": sum(each.is_clear for each in results),
        "more_doubtful": sum(each.is_doubtful for each in results),
    }


def _firsts(job: Job, outcomes: Sequence[Outcome]) -> dict[str, str]:
    """The job's cover and capture time, where these files come before those that gave them."""
    judged = [each.name for each in outcomes if isinstance(each, FileResult) and each.haze_level is not None]
    seen = [each.estimate for each in outcomes if isinstance(each, EstimateResult) and each.estimate]
    # A camera whose clock was never set writes zeros or blanks.
    taken = [each.capture.time for each in seen if "1" < each.capture.time < "3"]
    firsts = {
        "cover": (min(judged, default=""), job.cover),
        "captured": (min(taken, default=""), job.captured),
    }
    return {name: new for name, (new, old) in firsts.items() if new and (old is None or new < old)}
