"""Listing a prefix, deleting and expiring."""

import time

import pytest

from tests.support.jobs import OPTIONS, complete, current, submit
from tests.support.runs import read_tree, write_tree
from tests.support.servers import wait_for
from unhaze.storage import StorageUnavailableError
from unhaze_workers.jobs import JobNotFoundError, JobRequest, JobStore, RoomLimits, job_steps
from unhaze_workers.jobs.schema import items, jobs


@pytest.fixture
def prefix(minio, monkeypatch):
    monkeypatch.setattr(job_steps, "FILES_PER_STEP", 2)
    return f"{minio.new_bucket()}/flight"


def step(store, lease_seconds=10):
    return job_steps.take_step(store, lease_seconds)


def all_steps(store):
    while step(store):
        pass


@pytest.mark.parametrize("count", [4, 5])
def test_work_starts_on_the_first_page_and_the_job_ends_only_after_the_last(store, queue, prefix, count):
    files = write_tree(prefix, {f"{number}.txt": b"x" for number in range(count)})
    job, _ = store.create("ann", JobRequest(OPTIONS, source=prefix))
    assert (job.stage, job.total) == ("listing", 0)
    while step(store):
        assert current(store, job).total > 0
        for lease in iter(queue.claim, None):
            assert not current(store, job).finished
            complete(queue, lease)
    assert [item.name for item in store.all_items("ann", job.id)] == list(files)
    assert (current(store, job).status, current(store, job).done) == ("succeeded", count)


def test_a_listing_that_outlasts_its_lease_adds_nothing_twice(store, prefix, monkeypatch):
    write_tree(prefix, dict.fromkeys("abc", b"x"))
    job, _ = store.create("ann", JobRequest(OPTIONS, source=prefix))

    def overtaken(job):
        monkeypatch.delattr(store, "inputs")
        all_steps(store)
        return store.inputs(job)

    monkeypatch.setitem(vars(store), "inputs", overtaken)
    step(store, lease_seconds=-1)
    assert (current(store, job).stage, current(store, job).total, step(store)) == ("processing", 3, False)


def test_a_listing_waits_out_an_outage(store, prefix, monkeypatch):
    def away(_):
        raise StorageUnavailableError("away")

    write_tree(prefix, {"a": b"x"})
    job, _ = store.create("ann", JobRequest(OPTIONS, source=prefix))
    with monkeypatch.context() as patch:
        patch.setattr(job_steps, "RETRY_SECONDS", 0)
        patch.setattr(store, "inputs", away)
        step(store)
    assert (current(store, job).finished, current(store, job).error_code) == (False, "storage_unavailable")
    all_steps(store)
    assert (current(store, job).total, current(store, job).error_code) == (1, None)


def test_a_source_that_is_missing_empty_or_too_large_fails_the_job_and_may_be_retried(store, prefix):
    missing, _ = store.create("ann", JobRequest(OPTIONS, source="s3://no-such-bucket/a"))
    job, _ = store.create("ann", JobRequest(OPTIONS, source=prefix))
    all_steps(store)
    assert "bucket does not exist" in current(store, missing).error_message
    assert (current(store, job).status, current(store, job).error_code) == ("failed", "no_files")

    write_tree(prefix, dict.fromkeys("abc", b"x"))
    for store.max_files, expected in ((2, ("failed", "too_many_files", 2)), (3, ("queued", None, 3))):
        store.retry("ann", job.id)
        all_steps(store)
        job = current(store, job)
        assert (job.status, job.error_code, job.total) == expected


def test_a_prefix_whose_results_would_pass_the_quota_fails_unless_they_go_elsewhere(
    store, database_url, prefix
):
    write_tree(f"{prefix}/in", dict.fromkeys("abcde", bytes(100)))
    limited = JobStore(database_url, store.storage, room=RoomLimits(quota=450))
    kept, _ = store.create("ann", JobRequest(OPTIONS, source=f"{prefix}/in"))
    sent, _ = store.create("ann", JobRequest(OPTIONS, source=f"{prefix}/in", destination=f"{prefix}/out"))
    all_steps(limited)
    limited.close()
    assert (current(store, kept).status, current(store, kept).error_code) == ("failed", "over_quota")
    assert (current(store, sent).finished, current(store, sent).total) == (False, 5)


def test_delete_waits_for_files_in_progress_and_then_leaves_nothing(store, queue, tmp_path, monkeypatch):
    monkeypatch.setattr(job_steps, "RETRY_SECONDS", 0)
    monkeypatch.setattr(job_steps, "ROWS_PER_DELETE", 1)
    job = submit(store, {"a.txt": b"1", "b.txt": b"2"})
    lease = queue.claim()
    store.delete("ann", job.id)
    assert (store.list("ann").items, queue.claim()) == ([], None)
    step(store)
    store.outputs(job).write("a.txt", b"late")
    complete(queue, lease)
    all_steps(store)
    assert list((tmp_path / "files/jobs").iterdir()) == []
    with store.database.read() as connection:
        assert connection.execute(jobs.select()).all() == connection.execute(items.select()).all() == []


def test_delete_leaves_the_owners_source_and_destination(store, prefix):
    files = write_tree(prefix, {"in/a": b"1", "out/a": b"2"})
    job, _ = store.create("ann", JobRequest(OPTIONS, source=f"{prefix}/in", destination=f"{prefix}/out"))
    store.delete("ann", job.id)
    all_steps(store)
    assert read_tree(prefix) == files


def test_expiry_takes_old_jobs_that_ended_or_were_abandoned_and_no_others(store):
    ended, waiting = store.cancel("ann", submit(store, 1).id), submit(store, 1)
    store.create("ann", JobRequest(OPTIONS))
    assert job_steps.expire(store, 3600) == 0
    time.sleep(0.02)
    assert wait_for(lambda: job_steps.expire(store, 0.01)) == 2
    assert store.list("ann").items == [waiting]
    with pytest.raises(JobNotFoundError):
        current(store, ended)
