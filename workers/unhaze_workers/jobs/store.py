"""Jobs as their owners see them. Nothing is kept in memory, so many gateways may share a database."""

import hashlib
import json
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from unhaze.errors import InvalidOptionError
from unhaze.storage import (
    Entry,
    InvalidNameError,
    LocalStorage,
    Storage,
    check_portable_name,
    is_s3,
    open_storage,
    overlap,
    split_s3,
)
from unhaze_workers.jobs import transitions
from unhaze_workers.jobs.database import Database
from unhaze_workers.jobs.errors import (
    DiskFullError,
    IdempotencyError,
    JobNotFoundError,
    JobStateError,
    WebhookNotAllowedError,
)
from unhaze_workers.jobs.records import (
    ESTIMATED,
    ITEM_STATUSES,
    UNFINISHED,
    Item,
    Job,
    JobRequest,
    Page,
    QueueStats,
)
from unhaze_workers.jobs.room import Room, RoomLimits
from unhaze_workers.jobs.schema import NOW, frames, items, jobs
from unhaze_workers.jobs.webhooks import Webhooks

MAX_FILES = 200_000
MAX_NAME = 200
MAX_PAGE = 1000

_ID = re.compile(r"[0-9a-f]{32}")
_CURSOR = re.compile(r"[0-9]{1,9}")
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")
_ITS_FRAME = sa.and_(frames.c.job_id == items.c.job_id, frames.c.position == items.c.position)
_ITEMS = sa.select(items, frames.c.capture).select_from(items.outerjoin(frames, _ITS_FRAME))


class JobStore:
    """Jobs in the database at `url`, their uploads and results under `jobs/` in `storage`.

    `owner` is any stable name for a caller; another owner's job raises JobNotFoundError, like a missing one.
    Every method may raise DatabaseUnavailableError, and all are safe to call from threads.
    """

    def __init__(
        self,
        url: str,
        storage: Storage,
        *,
        webhooks: Webhooks | None = None,
        max_files: int = MAX_FILES,
        room: RoomLimits | None = None,
    ) -> None:
        self.database = Database(url)
        self.storage = (
            LocalStorage(storage.root, durable=True) if isinstance(storage, LocalStorage) else storage
        )
        self.room = Room(self.database, self.storage.child("jobs"), room or RoomLimits())
        self.webhooks = webhooks
        self.max_files = max_files
        self.listeners: list[Callable[[], None]] = []
        """Called after each change made here, so that a runner in this process need not wait to poll."""

    def check(self) -> None:
        """Raise unless the database answers. The first call creates or migrates its tables."""
        with self.database.read() as connection:
            connection.execute(sa.select(1))

    def close(self) -> None:
        self.database.close()

    def create(
        self,
        owner: str,
        request: JobRequest,
        idempotency_key: str | None = None,
        fingerprint: str = "",
        rerun_of: str | None = None,
    ) -> tuple[Job, bool]:
        """The job, and whether it is new. One with a source starts by itself; others wait for `start`.
        With `rerun_of`, it reads the uploads of that job.

        A key that this owner has used gives that job again, if the request and the caller's `fingerprint`
        of anything else in it are the same, and raises IdempotencyError if not. Raises InputError.
        """
        terms = self._terms(request, idempotency_key, fingerprint)
        values = {
            "id": secrets.token_hex(16),
            "owner": owner,
            "status": "queued",
            "stage": "receiving",
            **terms,
        }
        if request.source:
            values |= {"stage": "listing", "chore_due": 0, "queued_at": NOW}
        with suppress(sa.exc.IntegrityError), self._changing() as connection:
            if rerun_of:  # while that job is locked it cannot be deleted, and take the uploads with it
                values["uploads_of"] = _lock(connection, owner, rerun_of).uploads_id
            return Job.from_row(connection.execute(jobs.insert().values(values).returning(jobs)).one()), True
        return self._holder_of_key(owner, request, idempotency_key, fingerprint), False

    def amend(
        self,
        owner: str,
        job_id: str,
        request: JobRequest,
        idempotency_key: str | None = None,
        fingerprint: str = "",
    ) -> tuple[Job, bool]:
        """Replace the request of a job that waits for uploads, for one that is known only after them.

        If another job has the key, this one is left alone, and the outcome is that of `create`.
        """
        if request.source:
            raise InvalidOptionError("a job of uploads cannot have a source too")
        terms = self._terms(request, idempotency_key, fingerprint)
        with suppress(sa.exc.IntegrityError), self._owned(owner, job_id) as (connection, job):
            _require_receiving(job)
            return transitions.change(connection, job.id, **terms), True
        return self._holder_of_key(owner, request, idempotency_key, fingerprint), False

    def inputs(self, job: Job) -> Storage:
        """Where the job reads, and so where its uploads go. Check their names with `check_portable_name`."""
        source = job.request.source
        return open_storage(source) if source else self.files_of(job.uploads_id).child("in")

    def outputs(self, job: Job) -> Storage:
        destination = job.request.destination
        return open_storage(destination) if destination else self.files_of(job.id).child("out")

    def files_of(self, job_id: str) -> Storage:
        """All that the store holds for a job."""
        return self.storage.child(f"jobs/{job_id}")

    def clear_files(self, job_id: str) -> None:
        """Delete a job's results, and its uploads unless another job still reads them."""
        with self.database.read() as connection:
            holder = connection.scalar(sa.select(jobs.c.uploads_of).where(jobs.c.id == job_id)) or job_id
            shared = connection.scalar(sa.select(sa.exists().where(_reads(holder), jobs.c.id != job_id)))
        if not shared:
            self.files_of(holder).clear()
        if holder != job_id:
            self.files_of(job_id).clear()
        elif shared:
            self.files_of(job_id).child("out").clear()

    def rename(self, owner: str, job_id: str, name: str) -> Job:
        _check_text("name", name, MAX_NAME)
        with self._owned(owner, job_id) as (connection, job):
            return transitions.change(connection, job.id, renamed=name)

    def is_in_use(self, job: Job, name: str) -> bool:
        """Whether this job, or one that shares its uploads, has taken a file up and not failed on it."""
        taken_up = sa.exists().where(_shared_item(job, name), items.c.status.not_in(["queued", "failed"]))
        with self.database.read() as connection:
            return bool(connection.scalar(sa.select(taken_up)))

    def resize(self, job: Job, entry: Entry) -> None:
        """Record that an upload was replaced by one of another size."""
        with self._changing() as connection:
            connection.execute(items.update().where(_shared_item(job, entry.name)).values(size=entry.size))

    def add_files(self, owner: str, job_id: str, entries: Sequence[Entry]) -> Job:
        """Name files that are, or will be, in `inputs`. A name that an earlier call gave is ignored.

        Raises InvalidNameError, TooManyFilesError, or JobStateError once the job has started.
        """
        names = {check_portable_name(entry.name) for entry in entries}
        if len(names) < len(entries):
            raise InvalidNameError("two files have the same name")
        with self._owned(owner, job_id) as (connection, job):
            _require_receiving(job)
            return transitions.append_files(connection, job, entries, self.max_files)

    def start(self, owner: str, job_id: str) -> Job:
        """Start a job that waits for uploads; again is harmless. A file that never came fails by name."""
        with self._owned(owner, job_id) as (connection, job):
            if job.stage != "receiving":
                return job
            if job.finished or job.total == 0:
                raise JobStateError("the job is cancelled" if job.finished else "the job has no files")
            job = transitions.change(connection, job.id, stage="surveying", queued_at=NOW)
            return transitions.settle(connection, job)

    def get(self, owner: str, job_id: str) -> Job:
        with self.database.read() as connection:
            row = connection.execute(jobs.select().where(_visible(owner, job_id))).first()
        if row is None:
            raise JobNotFoundError("there is no such job")
        return Job.from_row(row)

    def list(self, owner: str, cursor: str | None = None, limit: int = 100) -> Page[Job]:
        """Newest first."""
        query = jobs.select().where(jobs.c.owner == owner, jobs.c.stage != "deleting")
        if cursor is not None:
            query = query.where(jobs.c.number < _position(cursor))
        return self._page(query.order_by(jobs.c.number.desc()), "number", limit, Job.from_row)

    def items(
        self, owner: str, job_id: str, cursor: str | None = None, limit: int = 100, status: str | None = None
    ) -> Page[Item]:
        """A job's files in the order that they were added, or only those with one of ITEM_STATUSES."""
        query = _ITEMS.where(items.c.job_id == self.get(owner, job_id).id)
        if cursor is not None:
            query = query.where(items.c.position > _position(cursor))
        if status is not None:
            if status not in ITEM_STATUSES:
                raise InvalidOptionError(f"status must be one of {', '.join(ITEM_STATUSES)}")
            query = query.where(items.c.status.in_([status, ESTIMATED] if status == "queued" else [status]))
        return self._page(query.order_by(items.c.position), "position", limit, Item.from_row)

    def item(self, owner: str, job_id: str, name: str) -> Item | None:
        query = _ITEMS.where(items.c.job_id == self.get(owner, job_id).id, items.c.name == name)
        with self.database.read() as connection:
            row = None if _UNSTORABLE.search(name) else connection.execute(query).first()
        return Item.from_row(row) if row else None

    def all_items(self, owner: str, job_id: str) -> Iterator[Item]:
        """Every file of a job, holding one page in memory and no connection."""
        cursor = None
        while True:
            page = self.items(owner, job_id, cursor, MAX_PAGE)
            yield from page.items
            if (cursor := page.next_cursor) is None:
                return

    def cancel(self, owner: str, job_id: str) -> Job:
        """Start no more files; those in progress finish. Raises JobStateError if the job ended otherwise."""

        def end() -> Job:
            with self._owned(owner, job_id) as (connection, job):
                if job.status == "cancelled":
                    return job
                if job.finished:
                    raise JobStateError(f"the job has already ended: {job.status}")
                return transitions.end(connection, job, "cancelled")

        return self.database.even_if_full(end)

    def retry(self, owner: str, job_id: str) -> Job:
        """Queue the failed files again, and go on with whatever a cancel or a failed listing left undone."""
        with self._owned(owner, job_id) as (connection, job):
            if job.status == "succeeded":
                raise JobStateError("the job succeeded: there is nothing to retry")
            # A frame that failed may have been mended or uploaded since, so it is estimated again.
            is_frame = sa.exists().where(frames.c.job_id == job.id, frames.c.position == items.c.position)
            failed = items.update().where(items.c.job_id == job.id, items.c.status == "failed")
            again = failed.values(status="queued", result=None, deferrals=0, not_before=0, to_survey=is_frame)
            to_survey = job.to_survey + sum(connection.scalars(again.returning(items.c.to_survey)))
            values: dict[str, Any] = {"failed": 0, "to_survey": to_survey}
            if job.stage in ("steadying", "processing") and (job.finished or to_survey):
                values |= {"stage": "surveying", "chore_due": None}
            if job.finished:
                values |= {"status": "queued", "finished_at": None, **transitions.blame(None)}
                if job.stage == "listing" or (job.request.source and job.total == 0):
                    values |= {"stage": "listing", "chore_due": 0}
                if job.stage != "receiving":
                    values |= {"queued_at": NOW}
            return transitions.settle(connection, transitions.change(connection, job.id, **values))

    def delete(self, owner: str, job_id: str) -> None:
        """Hide a job at once. A runner then deletes its files, never a source or a destination."""

        def hide() -> None:
            with self._changing() as connection:
                if not transitions.condemn(connection, _visible(owner, job_id)):
                    raise JobNotFoundError("there is no such job")

        try:
            self.database.even_if_full(hide)
        except DiskFullError:  # the job's own files are the only room left
            self.clear_files(self.get(owner, job_id).id)
            hide()

    def queue_stats(self, owner: str | None = None) -> QueueStats:
        """For one owner, or for all."""
        left = sa.case((jobs.c.stage == "receiving", 0), else_=jobs.c.total - jobs.c.done - jobs.c.failed)
        query = sa.select(sa.func.count(), sa.func.sum(left), NOW - sa.func.min(jobs.c.queued_at))
        query = query.where(
            jobs.c.status.in_(UNFINISHED), sa.true() if owner is None else jobs.c.owner == owner
        )
        with self.database.read() as connection:
            count, files, age = connection.execute(query).one()
        return QueueStats(count, files or 0, age or 0.0)

    def versions_in_use(self) -> set[tuple[str, int]]:
        """The models and versions that unfinished jobs name, which must stay available."""
        with self.database.read() as connection:
            requests = connection.scalars(sa.select(jobs.c.request).where(jobs.c.status.in_(UNFINISHED)))
            return {(request["options"]["model"], request["options"]["version"]) for request in requests}

    def _terms(self, request: JobRequest, idempotency_key: str | None, fingerprint: str) -> dict[str, Any]:
        self._validate(request, idempotency_key)
        stored = request.to_stored()
        return {
            "request": stored,
            "request_hash": _hash(stored, fingerprint),
            "idempotency_key": idempotency_key,
        }

    def _holder_of_key(self, owner: str, request: JobRequest, key: str | None, fingerprint: str) -> Job:
        query = jobs.select().where(jobs.c.owner == owner, jobs.c.idempotency_key == key)
        with self.database.read() as connection:
            row = connection.execute(query).first()
        # The hash only vouches for the fingerprint. Requests are compared by what they mean, since how one
        # is written down changes with the options that a release has.
        if row and row.request_hash == _hash(row.request, fingerprint):
            job = Job.from_row(row)
            # The default version may have moved on since the first attempt, which is still the same request.
            options = request.options.with_versions_of(job.request.options)
            if job.request == replace(request, options=options) and not job.unknown_options:
                return job
        raise IdempotencyError("this idempotency key was used for a different request")

    def _validate(self, request: JobRequest, idempotency_key: str | None) -> None:
        if request.options.version is None:
            raise InvalidOptionError("a job needs a model version")
        texts = {"name": (request.name, MAX_NAME), "idempotency key": (idempotency_key, 255)}
        texts |= {key: (getattr(request, key), 1024) for key in ("source", "destination", "webhook")}
        for what, (text, limit) in texts.items():
            _check_text(what, text, limit)
        for prefix in filter(None, (request.source, request.destination)):
            split_s3(prefix)
            if is_s3(self.storage.location) and overlap(prefix, f"{self.storage.location}/jobs"):
                raise InvalidOptionError(f"{prefix} overlaps the place where the service keeps its own files")
        if request.source and request.destination and overlap(request.source, request.destination):
            raise InvalidOptionError("the source and the destination overlap: one would be written over")
        if request.webhook:
            if self.webhooks is None:
                raise WebhookNotAllowedError("this service sends no webhooks")
            self.webhooks.check(request.webhook)

    @contextmanager
    def _changing(self) -> Iterator[sa.Connection]:
        with self.database.write() as connection:
            yield connection
        for listener in self.listeners:
            listener()

    @contextmanager
    def _owned(self, owner: str, job_id: str) -> Iterator[tuple[sa.Connection, Job]]:
        with self._changing() as connection:
            yield connection, _lock(connection, owner, job_id)

    def _page(self, query: sa.Select[Any], key: str, limit: int, build: Callable[[Any], Any]) -> Page[Any]:
        if not 1 <= limit <= MAX_PAGE:
            raise InvalidOptionError(f"limit must be from 1 to {MAX_PAGE}")
        with self.database.read() as connection:
            rows = connection.execute(query.limit(limit + 1)).all()
        cursor = str(getattr(rows[limit - 1], key)) if len(rows) > limit else None
        return Page([build(row) for row in rows[:limit]], cursor)


def _visible(owner: str, job_id: str) -> sa.ColumnElement[bool]:
    if not _ID.fullmatch(job_id):
        return sa.false()
    return sa.and_(jobs.c.id == job_id, jobs.c.owner == owner, jobs.c.stage != "deleting")


def _lock(connection: sa.Connection, owner: str, job_id: str) -> Job:
    job = transitions.lock(connection, _visible(owner, job_id))
    if job is None:
        raise JobNotFoundError("there is no such job")
    return job


def _reads(uploads_id: str) -> sa.ColumnElement[bool]:
    """The jobs that need the uploads in that job's folder."""
    return sa.and_(
        sa.or_(jobs.c.id == uploads_id, jobs.c.uploads_of == uploads_id), jobs.c.stage != "deleting"
    )


def _shared_item(job: Job, name: str) -> sa.ColumnElement[bool]:
    return sa.and_(
        items.c.job_id.in_(sa.select(jobs.c.id).where(_reads(job.uploads_id))), items.c.name == name
    )


def _check_text(what: str, text: str | None, limit: int) -> None:
    if text is not None and (not 0 < len(text) <= limit or _UNSTORABLE.search(text)):
        raise InvalidOptionError(f"the {what} must be text of 1 to {limit} characters")


def _hash(stored: Mapping[str, Any], fingerprint: str) -> str:
    unpinned = {**stored, "options": {**stored["options"], "version": None}}
    return hashlib.sha256(json.dumps([unpinned, fingerprint]).encode()).hexdigest()


def _require_receiving(job: Job) -> None:
    if job.stage != "receiving" or job.finished:
        raise JobStateError("the job no longer takes uploads: it was started or cancelled")


def _position(cursor: str) -> int:
    if not _CURSOR.fullmatch(cursor):
        raise InvalidOptionError("the cursor is not one that a page gave")
    return int(cursor)
