"""Room in the server's storage. A job claims what its uploads and results need, before they arrive."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import sqlalchemy as sa

from unhaze.storage import LocalStorage, Storage
from unhaze.storage.errors import from_os_errors
from unhaze_workers.jobs.database import Database
from unhaze_workers.jobs.errors import NoRoomError, OverQuotaError
from unhaze_workers.jobs.records import UNFINISHED, Job
from unhaze_workers.jobs.schema import jobs

LARGEST_DEFAULT_RESERVE = 1024**3


@dataclass(frozen=True)
class RoomLimits:
    """`reserve` is the bytes of a disk that stay free: by default a twentieth of it, and at most 1 GiB.

    `quota` is the bytes that one owner's jobs may claim. Without it, an owner may claim half of the room on
    a disk that is `shared` with other owners, and otherwise all of it.
    """

    reserve: int | None = None
    quota: int | None = None
    shared: bool = False


class Room:
    """`storage` has a folder for each job. Each check raises NoRoomError, or its subclass OverQuotaError."""

    def __init__(self, database: Database, storage: Storage, limits: RoomLimits) -> None:
        self._database, self._storage, self._limits = database, storage, limits

    def claim(self, job: Job, size: int) -> Job:
        """Set a job's claim to `size` bytes in all. It counts until the job is deleted."""
        if size == job.claimed_bytes:
            return job
        if size < job.claimed_bytes:
            return self._record(job, size)
        self.check(job.owner, size, job)
        claimed = self._record(job, size)
        try:  # of two claims that were made together, at least one now sees the other
            self.check(job.owner, size, job)
        except NoRoomError:
            self._record(job, job.claimed_bytes)
            raise
        return claimed

    def check(self, owner: str, size: int, job: Job | None = None) -> None:
        """Whether `job`, or a new one, could claim `size` bytes in all."""
        if size == 0:
            return
        others = (jobs.c.stage != "deleting", jobs.c.id != (job.id if job else ""))
        by_owner = sa.select(jobs.c.owner, sa.func.sum(jobs.c.claimed_bytes)).group_by(jobs.c.owner)
        unfinished = sa.select(jobs.c.id, jobs.c.claimed_bytes).where(jobs.c.status.in_(UNFINISHED))
        with self._database.read() as connection:
            kept = {name: int(total) for name, total in connection.execute(by_owner.where(*others))}
            promised = {row.id: row.claimed_bytes for row in connection.execute(unfinished.where(*others))}

        def judge(written: dict[str, int]) -> None:
            owed = sum(max(claim - written.get(job_id, 0), 0) for job_id, claim in promised.items())
            room = self._spare() - owed + (written.get(job.id, 0) if job else 0)
            if size > room:
                raise _no_room("the job's files and results need", size, room)
            if job is None or size > job.claimed_bytes:  # a job keeps what it has when a quota is lowered
                self._check_quota(kept.get(owner, 0), size, room + sum(kept.values()))

        try:
            judge({})
        except NoRoomError:
            if not isinstance(self._storage, LocalStorage):
                raise
            # What unfinished jobs have already written was counted twice, as it takes long to add up.
            job_ids = [*promised, job.id] if job else promised
            judge({each: sum(file.size for file in self._storage.child(each).list()) for each in job_ids})

    def check_reserve(self, size: int) -> None:
        """Whether `size` bytes can be written now. Another program may have taken the claimed room."""
        if size > (spare := self._spare()):
            raise _no_room("the upload needs another", size, spare)

    def _check_quota(self, kept: int, size: int, room_for_all: float) -> None:
        quota = self._limits.quota or (room_for_all / 2 if self._limits.shared else math.inf)
        if kept + size > quota:
            raise OverQuotaError(
                f"the job's files and results need {size:,} bytes, and your other jobs take {kept:,} of "
                f"your quota of {quota:,.0f}: delete the jobs whose results you have downloaded"
            )

    def _spare(self) -> float:
        """The bytes that are free above the reserve."""
        if not isinstance(self._storage, LocalStorage):
            return math.inf
        with from_os_errors("the server's storage"):
            root = self._storage.root
            disk = shutil.disk_usage(next(filter(Path.exists, (root, *root.parents))))
        reserve = self._limits.reserve
        return disk.free - (min(disk.total // 20, LARGEST_DEFAULT_RESERVE) if reserve is None else reserve)

    def _record(self, job: Job, size: int) -> Job:
        with self._database.write() as connection:
            connection.execute(jobs.update().where(jobs.c.id == job.id).values(claimed_bytes=size))
        return replace(job, claimed_bytes=size)


def _no_room(what: str, size: int, room: float) -> NoRoomError:
    return NoRoomError(
        f"{what} {size:,} bytes, and the server's disk has room for {max(room, 0):,.0f}: "
        "delete the jobs whose results you have downloaded"
    )
