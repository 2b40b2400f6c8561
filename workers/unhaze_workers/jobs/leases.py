"""A runner's hold on one file."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from unhaze.batch.estimates import Steadied
from unhaze_workers.jobs.records import Job
from unhaze_workers.jobs.schema import items, jobs

UNLEASED = {"lease": None, "lease_until": None}
LOCK_JOB = sa.select(jobs.c.finished_at).where(jobs.c.id == sa.bindparam("job")).with_for_update()
UPDATE_HELD = items.update().where(
    items.c.job_id == sa.bindparam("job"),
    items.c.position == sa.bindparam("at"),
    items.c.lease == sa.bindparam("token"),
)


@dataclass(frozen=True)
class Lease:
    """The right to estimate or write one file. `suspect` means that it was in a process that died.

    Files that were claimed together share their `token`.
    """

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
