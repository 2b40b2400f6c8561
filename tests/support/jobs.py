"""Shortcuts for tests of the job store and the runner."""

from tests.support.servers import wait_for
from unhaze.core.file_result import FileResult
from unhaze.core.options import Options
from unhaze.storage import Entry
from unhaze_workers.jobs import JobRequest

OPTIONS = Options(version=1)


def submit(store, files, owner="ann", options=OPTIONS, **request):
    """A started job. `files` maps names to bytes, or is a number of files that are only named."""
    job, _ = store.create(owner, JobRequest(options, **request))
    if isinstance(files, int):
        entries = [Entry(f"{number}.jpg", 1) for number in range(files)]
    else:
        entries = [Entry(name, len(data)) for name, data in files.items()]
        for name, data in files.items():
            store.inputs(job).write(name, data)
    store.add_files(owner, job.id, entries)
    return store.start(owner, job.id)


def complete(queue, lease, status="dehazed"):
    return queue.complete(lease, FileResult(lease.name, status))


def current(store, job):
    return store.get(job.owner, job.id)


def finished(store, job, timeout=60):
    return wait_for(lambda: (now := current(store, job)).finished and now, timeout)


def results(store, job):
    return {item.name: item.result for item in store.all_items(job.owner, job.id)}
