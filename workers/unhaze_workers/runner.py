"""Runs jobs. Any number of runners may share a store, and any of them may die at any moment."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from unhaze.batch.estimates import EstimateTask
from unhaze.batch.file_task import FileTask
from unhaze.batch.tasks import TaskResult
from unhaze.core.file_result import FileResult
from unhaze.errors import TemporaryError, UnhazeError
from unhaze_workers.jobs import DatabaseUnavailableError, Job, JobQueue, JobStore, Lease, Stage, job_steps
from unhaze_workers.jobs.queue import LEASE_SECONDS
from unhaze_workers.processors import Processor

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
RENEWALS_PER_LEASE = 5
EXPIRY_CHECK_SECONDS = 60.0


class Runner:
    """Threads that process files, do the chores of jobs and send webhooks, between `start` and `stop`.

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
        self._expire_after = expire_after
        self._queue = JobQueue(store.database, lease_seconds, self._wake)
        self._held: dict[str, Lease] = {}
        self._threads: list[threading.Thread] = []
        self._alarms: list[threading.Event] = []
        self._stopping = threading.Event()
        self._stopped = threading.Event()
        self._last_complaint = -float("inf")

    def start(self) -> None:
        """Returns at once, even if the database or the storage is away. A runner starts only once."""
        for number in range(self._processor.concurrency):
            self._repeat(f"files-{number}", self._process_next)
        self._repeat("chores", partial(self._do_chore, "listing", "deleting"))
        self._repeat("steadying", partial(self._do_chore, "steadying"))  # apart, as it can take seconds
        if self._store.webhooks:
            self._repeat("webhooks", partial(self._store.webhooks.deliver_next, self._store.database))
        if self._expire_after is not None:
            self._repeat("expiry", self._expire, min(EXPIRY_CHECK_SECONDS, self._expire_after), wakes=False)
        threading.Thread(target=self._keep_leases, name="unhaze-leases", daemon=True).start()
        self._store.listeners.append(self._wake)

    def stop(self, timeout: float = 20.0) -> None:
        """Take no more work, and wait for what is in hand. What outlasts `timeout` is given back unblamed."""
        self._stopping.set()
        self._wake()
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self._stopped.set()
        with suppress(DatabaseUnavailableError):  # then the leases run out instead
            for lease in self._held.copy().values():
                self._queue.release(lease)

    def __enter__(self) -> "Runner":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _repeat(
        self, name: str, step: Callable[[], bool], pause: float = POLL_SECONDS, wakes: bool = True
    ) -> None:
        """Call `step` in a thread of its own, pausing whenever it finds nothing to do."""
        alarm = threading.Event()

        def loop() -> None:
            while not self._stopping.is_set():
                if not self._survive(step):
                    (alarm if wakes else self._stopping).wait(pause)
                    alarm.clear()

        self._alarms.append(alarm)
        self._threads.append(threading.Thread(target=loop, name=f"unhaze-{name}", daemon=True))
        self._threads[-1].start()

    def _wake(self) -> None:
        for alarm in self._alarms:
            alarm.set()

    def _survive(self, step: Callable[[], object]) -> bool:
        try:
            return bool(step())
        except UnhazeError as error:
            self._complain(error)
        except Exception:
            log.exception("unexpected error in the job runner")
        return False

    def _complain(self, error: UnhazeError) -> None:
        """Every thread meets the same outage every second, so most of these are dropped."""
        if time.monotonic() - self._last_complaint > 5:
            self._last_complaint = time.monotonic()
            cause = getattr(error.__cause__, "orig", None) or error
            log.warning("jobs are waiting", extra={"code": error.code, "cause": str(cause)})

    def _keep_leases(self) -> None:
        def beat() -> None:
            # In this order, so that after an outage a runner does not take its own files for a dead one's.
            self._queue.renew(self._held.copy().values())
            if recovered := self._queue.recover():
                log.warning(
                    "took up the files of a runner that stopped answering", extra={"files": recovered}
                )
                self._wake()

        while not self._stopped.wait(self._queue.lease_seconds / RENEWALS_PER_LEASE):
            self._survive(beat)

    def _do_chore(self, *stages: Stage) -> bool:
        if did := job_steps.take_step(self._store, self._queue.lease_seconds, stages):
            self._wake()
        return did

    def _expire(self) -> bool:
        if self._expire_after is not None and job_steps.expire(self._store, self._expire_after):
            self._wake()
        return False

    def _process_next(self) -> bool:
        lease = self._queue.claim()
        if lease is None:
            return False
        self._held[lease.token] = lease
        try:
            outcome = self._process(lease)
            while not self._record(lease, outcome) and not self._stopped.wait(POLL_SECONDS / 2):
                pass
        finally:
            del self._held[lease.token]
        return True

    def _process(self, lease: Lease) -> TaskResult | UnhazeError:
        """The file's survey or result or, when the fault is not the file's, why it must wait."""
        job = lease.job
        try:
            source, options = self._store.inputs(job), job.request.options
            if lease.to_survey:
                return self._processor.process(EstimateTask(source, lease.name, options), alone=lease.suspect)
            destination = self._store.outputs(job)
            # Nobody else writes in the job's own folder, so what is there is from an earlier attempt.
            overwrite = job.request.overwrite or job.request.destination is None
            if lease.suspect:
                destination.sweep()
            task = FileTask(source, destination, lease.name, options, overwrite, steadied=lease.steadied)
            return self._processor.process(task, alone=lease.suspect)
        except UnhazeError as error:
            self._complain(error)
            return error
        except Exception as error:
            log.exception("the processor failed", extra={"job": job.id, "file": lease.name})
            return TemporaryError(f"the processor failed with {type(error).__name__}")

    def _record(self, lease: Lease, outcome: TaskResult | UnhazeError) -> bool:
        """False if the database is away, and this must be called again."""
        try:
            if isinstance(outcome, UnhazeError):
                self._queue.release(lease, outcome)
            elif self._queue.complete(lease, outcome) and isinstance(outcome, FileResult):
                if outcome.status == "failed":
                    log.warning(
                        "file failed", extra={"job": lease.job.id, "file": lease.name, "code": outcome.code}
                    )
                if self._on_file:
                    self._on_file(lease.job, outcome)
        except DatabaseUnavailableError as error:
            self._complain(error)
            return False
        return True
