"""Opens the job store and runs its jobs."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from unhaze.core.file_result import FileResult
from unhaze.errors import TemporaryError
from unhaze.storage import is_s3, open_storage
from unhaze_api.access import Keys
from unhaze_api.errors import SettingsError
from unhaze_api.jobs.privacy import keep_private
from unhaze_api.jobs.service import Jobs
from unhaze_api.metrics import Metrics
from unhaze_api.models import Models
from unhaze_api.settings import Settings
from unhaze_workers.jobs import Job, JobStore, RoomLimits, Webhooks
from unhaze_workers.processors import Processor
from unhaze_workers.runner import Runner

log = logging.getLogger(__name__)

_DAY = 24 * 3600


@contextmanager
def open_jobs(
    settings: Settings, keys: Keys, processor: Processor, models: Models, metrics: Metrics
) -> Iterator[Jobs]:
    with closing(_open_store(settings, keys)) as store:
        keep_private(store, settings.data_dir)
        _check(store, settings)
        jobs = Jobs(store, models, settings, keys)
        metrics.watch_queue("transfers", jobs.transfers.depth_and_age)
        metrics.watch_queue("job_files", jobs.depth_and_age)
        runner = Runner(
            store,
            processor,
            on_file=partial(_record, metrics),
            expire_after=settings.keep_days and settings.keep_days * _DAY,
        )
        runner.start()
        try:
            yield jobs
        finally:
            runner.stop(settings.stop_seconds)


def _open_store(settings: Settings, keys: Keys) -> JobStore:
    if settings.storage and "://" in settings.storage and not is_s3(settings.storage):
        raise SettingsError("UNHAZE_STORAGE must be a folder or s3://BUCKET/PREFIX")
    webhooks = None
    if settings.webhook_hosts:
        if settings.webhook_secret is None:
            raise SettingsError("UNHAZE_WEBHOOK_HOSTS needs UNHAZE_WEBHOOK_SECRET, to sign with")
        webhooks = Webhooks(settings.webhook_hosts, settings.webhook_secret.get_secret_value())
    embedded = f"sqlite:///{settings.data_dir.resolve() / 'jobs.sqlite'}"
    url = settings.database_url.get_secret_value() if settings.database_url else embedded
    room = RoomLimits(settings.reserve_bytes, settings.quota_bytes, shared=len(keys.names) > 1)
    return JobStore(url, open_storage(settings.storage or settings.data_dir), webhooks=webhooks, room=room)


def _check(store: JobStore, settings: Settings) -> None:
    """A wrong setting stops the start. A server that is away does not, since it may be restarting too."""
    for check, is_remote in (store.check, settings.database_url), (store.storage.check, settings.storage):
        try:
            check()
        except TemporaryError as error:
            cause = getattr(error.__cause__, "orig", error)
            if not is_remote:
                raise SettingsError(f"cannot keep jobs in {settings.data_dir}: {cause}") from error
            log.warning("jobs are unavailable for now", extra={"code": error.code, "cause": str(cause)})


def _record(metrics: Metrics, _: Job, result: FileResult) -> None:
    if result.status == "failed":
        metrics.record_failure("job", result.code or "error")
    elif result.model and not result.resumed:
        metrics.record_picture("job", result.status, result)
