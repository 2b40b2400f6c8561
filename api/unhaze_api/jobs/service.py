"""What a caller can do with jobs. Every method blocks, and may raise a TemporaryError."""

import json
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import xxhash

from unhaze.batch.file_task import is_system_file
from unhaze.errors import UnhazeError
from unhaze.storage import Entry, MissingFileError, Reader, Storage, split_s3
from unhaze_api.access import Caller, Keys
from unhaze_api.admission import Queue
from unhaze_api.errors import InvalidRequestError, NoSuchFileError, TooManyJobsError, UploadsMissingError
from unhaze_api.jobs.archive import Member, stream_zip
from unhaze_api.jobs.upload_list import UploadList
from unhaze_api.models import Models
from unhaze_api.previews import Stored
from unhaze_api.settings import Settings
from unhaze_workers.jobs import Job, JobNotFoundError, JobRequest, JobStateError, JobStore, NoRoomError
from unhaze_workers.jobs.report import job_report

PRESIGN_SECONDS = 6 * 3600
# A form of unknown length claims room as it comes, a little ahead so as not to ask for every chunk.
_CLAIM_AHEAD_BYTES = 64 * 1024**2

File = tuple[str, Iterable[bytes]]
"""A name, and the content as it arrives."""


class Jobs:
    """What needs no more than the owner's name (get, list, items, cancel, delete) is on `store`.

    A transport holds a place in `transfers` for as long as it moves a job's files in or out.
    """

    def __init__(self, store: JobStore, models: Models, settings: Settings, keys: Keys) -> None:
        self.store = store
        self.transfers = Queue("transfers", len(keys.names), settings.max_transfers)
        self._models = models
        self._settings = settings

    def depth_and_age(self) -> tuple[int, float]:
        stats = self.store.queue_stats()
        return stats.files, stats.oldest_seconds

    def from_prefix(self, caller: Caller, request: JobRequest, key: str | None) -> Job:
        """A job on `request.source`, which is listed after this has returned."""
        return self._create(caller, request, key)[0]

    def from_listing(
        self,
        caller: Caller,
        request: JobRequest,
        key: str | None,
        files: Iterable[Entry],
        rerun_of: str | None = None,
    ) -> Job:
        """A job that waits for these files, and then for `start`."""
        uploads = self._upload_list()
        for entry in files:
            uploads.add(entry)
        listing = json.dumps(sorted((entry.name, entry.size) for entry in uploads.entries))
        content = xxhash.xxh3_128_hexdigest(listing.encode()) + (rerun_of or "")
        job, is_new = self._create(caller, request, key, content, rerun_of)
        if not awaits_uploads(job):
            return job
        try:
            self.store.room.claim(job, request.copies * uploads.size)
        except NoRoomError:
            if is_new:
                self._discard(caller, job)
            raise
        # A repeated request adds them too, in case the first was cut off at this point.
        return self.store.add_files(caller.name, job.id, uploads.entries)

    def from_job(self, caller: Caller, job_id: str, request: JobRequest, key: str | None) -> Job:
        """A started job on another's files, which are neither uploaded nor copied again."""
        earlier = self.reachable(caller, job_id)
        request = replace(request, name=request.name or earlier.name, source=earlier.request.source)
        if request.source:
            return self.from_prefix(caller, request, key)
        if earlier.stage == "receiving":
            raise JobStateError("the job's files have not all been uploaded")
        files = (Entry(item.name, item.size) for item in self.store.all_items(caller.name, job_id))
        return self.store.start(caller.name, self.from_listing(caller, request, key, files, job_id).id)

    def from_stream(
        self,
        caller: Caller,
        describe: Callable[[], JobRequest],
        key: str | None,
        files: Iterator[File],
        declared: int = 0,
    ) -> Job:
        """Stores `files` as they come, and starts a job on them. If anything fails, nothing is kept.

        `describe` is called before the files, so that a wrong request fails early, and again after them,
        since a form may have its fields last. `declared` is the most bytes that will come, if that is known.
        """
        # The job comes first, so that what a crash leaves in storage has an owner who can delete it.
        draft, _ = self._create(caller, describe(), None)
        try:
            room, copies = self.store.room, draft.request.copies
            draft = room.claim(draft, copies * declared)
            uploads, digest = self._upload_list(), xxhash.xxh3_128()
            for name, chunks in files:
                uploads.check(name)
                size = 0
                with self.store.inputs(draft).create(name) as writer:
                    for chunk in chunks:
                        size += len(chunk)
                        if (needed := copies * (uploads.size + size)) > draft.claimed_bytes:
                            draft = room.claim(draft, needed + min(needed // 16, _CLAIM_AHEAD_BYTES))
                        room.check_reserve(len(chunk))
                        writer.write(chunk)
                        digest.update(chunk)
                uploads.add(Entry(name, size))
                digest.update(f"\0{name}\0{size}\0".encode())
            if not uploads.entries:
                raise InvalidRequestError("the form has no `files`")
            self.store.add_files(caller.name, draft.id, uploads.entries)
            request = self._permitted(caller, describe())
            room.claim(draft, request.copies * uploads.size)
            job, _ = self.store.amend(caller.name, draft.id, request, key, digest.hexdigest())
        except BaseException:
            self._discard(caller, draft)
            raise
        if job.id != draft.id:
            self._discard(caller, draft)
        return self.store.start(caller.name, job.id)

    def missing_uploads(self, caller: Caller, job: Job) -> list[Entry]:
        """The files that a job still waits for. It waits for none that it would skip."""
        if not awaits_uploads(job):
            return []
        arrived = set(self.store.inputs(job).list())
        wanted = (Entry(item.name, item.size) for item in self.store.all_items(caller.name, job.id))
        return [entry for entry in wanted if entry not in arrived and not is_system_file(entry.name)]

    def presign(self, job: Job, entry: Entry) -> str | None:
        """A URL at the storage that takes exactly this file, if the storage has URLs."""
        if not self.store.storage.can_presign:
            return None
        endpoint = self._settings.s3_public_endpoint
        return self.store.inputs(job).presign_upload(entry.name, PRESIGN_SECONDS, entry.size, endpoint)

    def upload(
        self, caller: Caller, job_id: str, name: str, chunks: Iterable[bytes], new_size: int | None = None
    ) -> None:
        """Stores one of the files that a job waits for. It must have the size that was declared.

        With a `new_size` it replaces that file, or one that has failed.
        """
        job, item = self.store.get(caller.name, job_id), self.store.item(caller.name, job_id, name)
        has_failed = item and item.status == "failed" and not job.request.source
        if not awaits_uploads(job) and not (has_failed and new_size is not None):
            raise JobStateError("once a job has started, only an upload that failed can be replaced")
        if item is None:
            raise NoSuchFileError(f"the job does not wait for a file named {name!r}")
        if (has_failed or job.uploads_of) and self.store.is_in_use(job, name):
            raise JobStateError(f"{name}: another run of these files has used it, so it must stay as it is")
        if new_size is not None:
            self.store.room.claim(job, job.claimed_bytes + job.request.copies * max(new_size - item.size, 0))
            item = replace(item, size=new_size)
        self.store.room.check_reserve(item.size)
        with self.store.inputs(job).create(name) as writer:
            size = 0
            for chunk in chunks:
                if (size := size + len(chunk)) > item.size:
                    break
                self.store.room.check_reserve(len(chunk))
                writer.write(chunk)
            if size != item.size:
                raise InvalidRequestError(f"{name}: the body does not have the {item.size:,} bytes declared")
        if new_size is not None:
            self.store.resize(job, Entry(name, new_size))
        try:
            self.store.get(caller.name, job_id)
        except JobNotFoundError:  # it was deleted meanwhile, perhaps before this file was there to go with it
            self._discard(caller, job)
            raise

    def start(self, caller: Caller, job_id: str, partial: bool = False) -> Job:
        """Raises UploadsMissingError until every file has arrived. If `partial`, the missing ones fail."""
        if missing := not partial and self.missing_uploads(caller, self.store.get(caller.name, job_id)):
            names = ", ".join(entry.name for entry in missing[:5]) + ", ..." * (len(missing) > 5)
            raise UploadsMissingError(f"{len(missing):,} of the files have not been uploaded: {names}")
        return self.store.start(caller.name, job_id)

    def retry(self, caller: Caller, job_id: str) -> Job:
        job = self.reachable(caller, job_id)
        self._models.activate(job.request.options)  # its version may have been removed since it ended
        if job.finished and job.status != "succeeded":
            self._check_share(caller)
            self.store.room.check(caller.name, job.claimed_bytes, job)  # others may have been promised it
        return self.store.retry(caller.name, job_id)

    def result(self, caller: Caller, job_id: str, name: str) -> Reader:
        """One finished file. Raises NoSuchFileError."""
        job, item = self.reachable(caller, job_id), self.store.item(caller.name, job_id, name)
        if item and item.result and item.result.has_output:
            with suppress(MissingFileError):
                return self.store.outputs(job).open(name)
        raise NoSuchFileError(f"the job has no result named {name!r}")

    def picture(self, caller: Caller, job_id: str, name: str, side: str) -> Stored:
        """A file as it is now, "before" or "after" the job. Raises NoSuchFileError."""
        job, item = self.reachable(caller, job_id), self.store.item(caller.name, job_id, name)

        def find(storage: Storage, original: Stored | None = None) -> Stored | None:
            if not (entry := storage.stat(name)):
                return None
            return Stored(job.id, storage.location, name, entry.stamp, job.request.options, storage, original)

        found = find(self.store.inputs(job)) if item else None
        if side == "after":
            has_output = item and item.result and item.result.has_output
            found = find(self.store.outputs(job), found) if has_output else None
        if not found:
            raise NoSuchFileError(f"the job has no {'result' if side == 'after' else 'file'} named {name!r}")
        return found

    def archive(self, caller: Caller, job_id: str) -> tuple[Job, Generator[bytes, None, None]]:
        """A job and the zip of its results. Raises JobStateError until it has ended."""
        job = self.reachable(caller, job_id)
        if not job.finished:
            raise JobStateError("the job has not finished, so its archive would lack files")
        outputs = self.store.outputs(job)
        outputs.check()  # once the zip has begun, an outage can only cut it off

        def members() -> Iterator[Member]:
            for item in self.store.all_items(caller.name, job_id):
                if item.result and item.result.has_output:
                    with outputs.open(item.name) as reader:
                        yield Member(item.name, reader.size, reader)

        return job, stream_zip(members())

    def report(self, caller: Caller, job_id: str) -> Iterator[bytes]:
        """HTML, which shows small copies of the job's pictures."""
        return job_report(self.store, caller.name, self.reachable(caller, job_id).id)

    def _upload_list(self) -> UploadList:
        return UploadList(self._settings.max_upload_files, self._settings.max_upload_bytes)

    def _create(
        self,
        caller: Caller,
        request: JobRequest,
        key: str | None,
        content: str = "",
        rerun_of: str | None = None,
    ) -> tuple[Job, bool]:
        request = self._permitted(caller, request)
        self._check_share(caller)
        return self.store.create(caller.name, request, key, content, rerun_of)

    def _permitted(self, caller: Caller, request: JobRequest) -> JobRequest:
        """`request` with the model version that it will keep. Raises InputError."""
        _check_reach(caller, request)
        return replace(request, options=self._models.activate(request.options))

    def reachable(self, caller: Caller, job_id: str) -> Job:
        """An old job must not be a way into a prefix that its owner has since lost."""
        job = self.store.get(caller.name, job_id)
        _check_reach(caller, job.request)
        return job

    def _check_share(self, caller: Caller) -> None:
        limit = self._settings.max_jobs
        if self.store.queue_stats(caller.name).jobs >= limit:
            raise TooManyJobsError(f"you have {limit} unfinished jobs: wait for one, or cancel one")

    def _discard(self, caller: Caller, job: Job) -> None:
        """Raises nothing, so as not to hide the reason for it."""
        with suppress(UnhazeError):
            try:
                self.store.delete(caller.name, job.id)
            except JobNotFoundError:
                if not job.uploads_of:
                    self.store.clear_files(job.id)


def awaits_uploads(job: Job) -> bool:
    return job.stage == "receiving" and not job.finished


def _check_reach(caller: Caller, request: JobRequest) -> None:
    for prefix in (request.source, request.destination):
        if prefix is not None:
            split_s3(prefix)  # refuses local paths, other URLs and ".."
            caller.check_reach(prefix)
