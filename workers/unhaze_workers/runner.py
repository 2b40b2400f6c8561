"""Runs jobs. Any number of runners may share a store, and any of them may die at any moment."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from unhaze.batch.budget import Attempt, StoppedError
from unhaze.batch.estimates import EstimateTask
from unhaze.batch.file_task import FileTask
from unhaze.batch.watchdog import start_daemon
from unhaze.core.background import BackgroundLoop
from unhaze.core.file_result import FileResult
from unhaze.core.retry import retry
from unhaze.errors import TemporaryError, UnhazeError
from unhaze_workers.jobs import DatabaseUnavailableError, Job, JobQueue, JobStore, Lease, Stage, job_steps
from unhaze_workers.jobs.errors import JobNotFoundError
from unhaze_workers.jobs.queue import LEASE_SECONDS
from unhaze_workers.jobs.recording import Outcome
from unhaze_workers.processors import Processor
from unhaze_workers.together import Together

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
RENEWALS_PER_LEASE = 5
EXPIRY_CHECK_SECONDS = 60.0
# When every file in hand has taken this long, an owner who has none in hand need not wait for one to end.
LONG_FILE_SECONDS = 1.0


@dataclass(frozen=True)
class _InHand:
    lease: Lease
    attempt: Attempt
    since: float = field(default_factory=time.monotonic)


class Runner:
    """Threads that process files, move whole jobs on and send webhooks, between `start` and `stop`.

    `on_file` is called, in a worker's thread, for each result that this runner records. With
    `expire_after`, jobs are deleted that many seconds after they end; by default none is.
    """

    def __init__(
        self,
        store: JobStore,
        processor: Processor,
        *,
        on_file: Callable[[Job, FileResult], None] | None = None,
        expire_after: float | None = None,
        lease_seconds: float = LEASE_SECONDS,
    ) -> None:
        self._store, self._processor, self._on_file = store, processor, on_file
        self._queue = JobQueue(store.database, lease_seconds, self._wake)
        self._in_hand: dict[tuple[str, int], _InHand] = {}
        self._claim, self._complete = Together(self._claim_for), Together(self._queue.complete_all)
        self._extras: list[Future[None]] = []
        self._stopped = threading.Event()
        self._last_complaint = -math.inf
        steps: dict[str, Callable[[], object]]
        steps = {f"files-{number}": self._process_next for number in range(processor.concurrency)}
        steps |= {
            "admission": self._admit_another_owner,
            "job-steps": partial(self._step_job, "listing", "deleting"),
            "steadying": partial(self._step_job, "steadying"),  # apart, as it can take seconds
        }
        if store.webhooks:
            steps["webhooks"] = partial(store.webhooks.deliver_next, store.database)
        self._woken = [BackgroundLoop(name, step, POLL_SECONDS) for name, step in steps.items()]
        self._loops = self._woken.copy()
        if expire_after is not None:
            pause = min(EXPIRY_CHECK_SECONDS, expire_after)
            self._loops.append(BackgroundLoop("expiry", partial(self._expire, expire_after), pause))
        self._leases = BackgroundLoop("leases", self._keep_leases, lease_seconds / RENEWALS_PER_LEASE)

    def start(self) -> None:
        """Returns at once, even if the database or the storage is away. A runner starts only once."""
        for loop in self._loops:
            loop.start()
        self._leases.start(after=self._queue.lease_seconds / RENEWALS_PER_LEASE)
        self._store.listeners.append(self._wake)

    def stop(self, timeout: float = 20.0) -> None:
        """Take no more work, and wait for what is in hand. What outlasts `timeout` is given back unblamed."""
        deadline = time.monotonic() + timeout
        for loop in self._loops:
            loop.stop()
        for loop in self._loops:
            loop.join(max(0, deadline - time.monotonic()))
        wait(self._extras, max(0, deadline - time.monotonic()))
        self._leases.stop()
        self._stopped.set()
        files = self._in_hand.copy().values()
        for file in files:
            file.attempt.stopping.set()
        with suppress(DatabaseUnavailableError):  # then the leases run out instead
            for file in files:
                self._queue.release(file.lease)

    def __enter__(self) -> "Runner":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _wake(self) -> None:
        for loop in self._woken:
            loop.wake()

    def _complain(self, error: UnhazeError) -> None:
        """Every file meets the same outage, so most of these are dropped."""
        if time.monotonic() - self._last_complaint > 5:
            self._last_complaint = time.monotonic()
            cause = getattr(error.__cause__, "orig", None) or error
            log.warning("jobs are waiting", extra={"code": error.code, "cause": str(cause)})

    def _keep_leases(self) -> None:
        files = self._in_hand.copy().values()
        try:
            # In this order, so that after an outage a runner does not take its own files for a dead one's.
            self._queue.renew([file.lease for file in files])
            if recovered := self._queue.recover():
                log.warning(
                    "took up the files of a runner that stopped answering", extra={"files": recovered}
                )
                self._wake()
            jobs = {file.lease.job.id: file.lease.job for file in files}
            unwanted = {job.id for job in jobs.values() if not self._is_wanted(job)}
        except DatabaseUnavailableError as error:
            self._complain(error)
            return
        for file in files:
            if file.lease.job.id in unwanted:
                file.attempt.stopping.set()

    def _is_wanted(self, job: Job) -> bool:
        try:
            return self._store.get(job.owner, job.id).status != "cancelled"
        except JobNotFoundError:
            return False

    def _step_job(self, *stages: Stage) -> bool:
        if did := job_steps.take_step(self._store, self._queue.lease_seconds, stages, self._processor):
            self._wake()
        return did

    def _expire(self, seconds: float) -> None:
        if job_steps.expire(self._store, seconds):
            self._wake()

    def _process_next(self) -> bool:
        if lease := self._claim(None):
            self._see_through(self._take(lease))
        return lease is not None

    def _claim_for(self, threads: list[None]) -> list[Lease | None]:
        leases: list[Lease | None] = [*self._queue.claim_some(len(threads))]
        with suppress(DatabaseUnavailableError):  # those in hand must still be seen through
            while 0 < len(leases) < len(threads) and (
                more := self._queue.claim_some(len(threads) - len(leases))
            ):
                leases += more
        return leases + threads[len(leases) :]

    def _admit_another_owner(self) -> None:
        """While long files fill the threads, each other owner gets a thread more, for one file at a time."""
        files = self._in_hand.copy().values()
        is_full = len(files) >= self._processor.concurrency
        if not is_full or any(time.monotonic() - file.since < LONG_FILE_SECONDS for file in files):
            return
        # A claim sends its owner to the back of the queue, so these few reach an owner who has none in hand.
        owners = {file.attempt.owner for file in files}
        seen = set()
        while (lease := self._queue.claim()) and lease.job.owner in owners:
            self._queue.release(lease)
            if lease.job.owner in seen:
                return
            seen.add(lease.job.owner)
        if lease:
            extra = start_daemon("files-extra", partial(self._see_through, self._take(lease)))
            extra.add_done_callback(lambda _: self._wake())
            self._extras = [extra, *(each for each in self._extras if not each.done())]

    def _take(self, lease: Lease) -> _InHand:
        self._in_hand[lease.token, lease.position] = file = _InHand(lease, Attempt(lease.job.owner))
        return file

    def _see_through(self, file: _InHand) -> None:
        try:
            outcome = self._process(file.lease, file.attempt)
            retry(partial(self._record, file.lease, outcome), math.inf, self._stopped)
        finally:
            del self._in_hand[file.lease.token, file.lease.position]

    def _process(self, lease: Lease, attempt: Attempt) -> Outcome | UnhazeError | None:
        """The file's estimate or result, or an error that is not its fault, or None if it was stopped."""
        job, process = lease.job, partial(self._processor.process, alone=lease.suspect, attempt=attempt)
        try:
            source, options = self._store.inputs(job), job.request.options
            if lease.to_survey:
                return cast(Outcome, process(EstimateTask(source, lease.name, options, lease.among)))
            destination = self._store.outputs(job)
            # Nobody else writes in the job's own folder, so what is there is from an earlier attempt.
            overwrite = job.request.overwrite or job.request.destination is None
            if lease.suspect:
                destination.sweep()
            task = FileTask(source, destination, lease.name, options, overwrite, steadied=lease.steadied)
            return cast(Outcome, process(task))
        except StoppedError:
            return None
        except UnhazeError as error:
            self._complain(error)
            return error
        except Exception as error:
            log.exception("the processor failed", extra={"job": job.id, "file": lease.name})
            return TemporaryError(f"the processor failed with {type(error).__name__}")

    def _record(self, lease: Lease, outcome: Outcome | UnhazeError | None) -> None:
        """Raises DatabaseUnavailableError, and must then be called again."""
        if outcome is None or isinstance(outcome, UnhazeError):
            self._queue.release(lease, outcome)
        elif self._complete((lease, outcome)) and isinstance(outcome, FileResult):
            if outcome.status == "failed":
                log.warning(
                    "file failed", extra={"job": lease.job.id, "file": lease.name, "code": outcome.code}
                )
            if self._on_file:
                self._on_file(lease.job, outcome)
