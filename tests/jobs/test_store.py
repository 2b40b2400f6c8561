"""Jobs as their owners see them, on SQLite and on a real PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.jobs import OPTIONS, complete, current, submit
from unhaze.core.options import Options
from unhaze.errors import InputError, InvalidOptionError
from unhaze.storage import Entry, InvalidNameError, open_storage
from unhaze_workers.jobs import (
    IdempotencyError,
    JobNotFoundError,
    JobRequest,
    JobStateError,
    JobStore,
    QueueStats,
    TooManyFilesError,
)


def test_a_job_waits_for_its_uploads_until_it_is_started(store, queue):
    job, created = store.create("ann", JobRequest(OPTIONS, name="Vol d'été"))
    assert (created, job.status, job.stage, job.request.name) == (True, "queued", "receiving", "Vol d'été")
    with pytest.raises(JobStateError, match="no files"):
        store.start("ann", job.id)
    store.add_files("ann", job.id, [Entry("a.jpg", 1)])
    assert store.add_files("ann", job.id, [Entry("a.jpg", 1), Entry("b.jpg", 5 * 2**32)]).total == 2
    assert queue.claim() is None

    assert store.start("ann", job.id) == store.start("ann", job.id)
    assert queue.claim().name == "a.jpg"
    with pytest.raises(JobStateError):
        store.add_files("ann", job.id, [Entry("late.jpg", 1)])


@pytest.mark.parametrize(
    ("outcomes", "status"),
    [
        (["dehazed", "copied", "skipped"], "succeeded"),
        (["dehazed", "failed"], "completed_with_errors"),
        (["failed", "failed"], "failed"),
    ],
)
def test_the_last_file_gives_the_job_its_status(store, queue, outcomes, status):
    job = submit(store, len(outcomes))
    for outcome in outcomes:
        lease = queue.claim()
        assert current(store, job).status == "running"
        complete(queue, lease, outcome)
    job = current(store, job)
    assert (job.status, job.failed, job.done + job.failed) == (status, outcomes.count("failed"), job.total)
    assert job.created_at <= job.started_at <= job.finished_at


def test_another_owner_cannot_tell_that_a_job_exists(store):
    job = submit(store, 1)
    for call in (store.get, store.items, store.start, store.cancel, store.retry, store.delete):
        for owner, job_id in (("bob", job.id), ("ann", "0" * 32), ("ann", "\0' OR 1=1")):
            with pytest.raises(JobNotFoundError):
                call(owner, job_id)
    assert store.list("bob").items == []
    assert current(store, job) == job


def test_jobs_and_files_come_in_pages(store, queue):
    jobs = [submit(store, 5) for _ in range(3)]
    first = store.list("ann", limit=2)
    second = store.list("ann", first.next_cursor, limit=2)
    assert (first.items + second.items, second.next_cursor) == (jobs[::-1], None)

    complete(queue, queue.claim(), "failed")
    page = store.items("ann", jobs[0].id, limit=3)
    rest = store.items("ann", jobs[0].id, page.next_cursor, limit=2)
    assert [item.name for item in page.items + rest.items] == [f"{n}.jpg" for n in range(5)]
    assert rest.next_cursor is None
    [failed] = store.items("ann", jobs[0].id, status="failed").items
    assert (failed.name, failed.result.status) == ("0.jpg", "failed")
    for wrong in ({"cursor": "9" * 30}, {"cursor": "²"}, {"limit": 0}, {"status": "\0"}):
        with pytest.raises(InvalidOptionError):
            store.items("ann", jobs[0].id, **wrong)


def test_an_idempotency_key_makes_one_job_even_in_a_race(store):
    request = JobRequest(OPTIONS)
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: store.create("ann", request, "key"), range(6)))
    assert len({job.id for job, _ in replies}) == sum(created for _, created in replies) == 1
    job = replies[0][0]

    assert store.create("ann", JobRequest(Options(version=2)), "key") == (job, False)
    assert store.create("bob", request, "key")[1]
    with pytest.raises(IdempotencyError):
        store.create("ann", JobRequest(Options(strength=0.5, version=1)), "key")
    with pytest.raises(IdempotencyError):
        store.create("ann", request, "key", fingerprint="other files")
    store.delete("ann", job.id)
    assert store.create("ann", request, "key")[1]


def test_cancel_lets_a_file_in_progress_finish_and_retry_does_the_rest(store, queue):
    job = submit(store, 3)
    complete(queue, queue.claim(), "failed")
    lease = queue.claim()
    assert store.cancel("ann", job.id).status == store.cancel("ann", job.id).status == "cancelled"
    assert queue.claim() is None
    assert complete(queue, lease)
    assert (current(store, job).status, current(store, job).done) == ("cancelled", 1)

    assert store.retry("ann", job.id).status == "queued"
    leases = list(iter(queue.claim, None))
    assert [lease.name for lease in leases] == ["0.jpg", "2.jpg"]
    for lease in leases:
        complete(queue, lease)
    assert current(store, job).status == "succeeded"
    for call in (store.cancel, store.retry):
        with pytest.raises(JobStateError):
            call("ann", job.id)


def test_retrying_a_job_whose_last_file_ended_after_the_cancel_ends_it(store, queue):
    job = submit(store, 1)
    lease = queue.claim()
    store.cancel("ann", job.id)
    complete(queue, lease)
    assert store.retry("ann", job.id).status == "succeeded"


def test_queue_figures_and_versions_cover_unfinished_jobs_only(store, queue):
    assert store.queue_stats() == QueueStats(0, 0, 0)
    submit(store, 3)
    submit(store, 2, owner="bob", options=Options("dunet", version=7))
    store.cancel("ann", submit(store, 9, options=Options(version=2)).id)
    complete(queue, queue.claim())
    stats = store.queue_stats()
    assert (stats.jobs, stats.files, store.queue_stats("bob").files) == (2, 4, 2)
    assert 0 <= stats.oldest_seconds < 60
    assert store.versions_in_use() == {("fast", 1), ("dunet", 7)}


def test_names_that_could_leave_the_job_or_clash_are_refused(store):
    store.max_files = 2
    job, _ = store.create("ann", JobRequest(OPTIONS))
    for names in (["../a"], ["/a"], ["..\\a"], ["C:a"], ["a\r\nb"], ["\udcff"], ["é" * 128], ["a", "a"]):
        with pytest.raises(InvalidNameError):
            store.add_files("ann", job.id, [Entry(name, 1) for name in names])
    with pytest.raises(TooManyFilesError):
        store.add_files("ann", job.id, [Entry(name, 1) for name in "abc"])
    assert current(store, job).total == 0


@pytest.mark.parametrize(
    "wrong",
    [
        {"source": "/home/ann/flight"},
        {"destination": "file:///tmp/out"},
        {"source": "s3://data/a/../b"},
        {"source": "s3://data/a", "destination": "s3://data/a/out"},
        {"source": "s3://data/a/raw", "destination": "s3://data/a/"},
        {"source": "s3://service/root/jobs/someone"},
        {"source": "s3://service"},
        {"destination": "s3://service/root"},
        {"name": "nul\0"},
        {"webhook": "http://127.0.0.1/hook"},
        {"options": Options()},
    ],
)
def test_an_unsafe_request_is_refused(tmp_path, minio, wrong):
    store = JobStore(f"sqlite:///{tmp_path}/jobs.db", open_storage("s3://service/root"))
    with pytest.raises(InputError):
        store.create("ann", JobRequest(**{"options": OPTIONS} | wrong))


def test_an_uploads_request_and_key_may_be_given_after_its_files(store):
    first, second = (store.create("ann", JobRequest(OPTIONS))[0] for _ in range(2))
    store.add_files("ann", first.id, [Entry("a.jpg", 5)])
    assert store.item("ann", first.id, "a.jpg").size == 5
    assert store.item("ann", first.id, "b\0") is store.item("ann", second.id, "a.jpg") is None

    request = JobRequest(OPTIONS, name="late")
    amended, is_new = store.amend("ann", first.id, request, "key", "content")
    assert (amended.id, amended.request, is_new) == (first.id, request, True)
    assert store.amend("ann", second.id, request, "key", "content") == (amended, False)
    with pytest.raises(IdempotencyError):
        store.amend("ann", second.id, request, "key", "other content")
    assert current(store, second) == second
    with pytest.raises(JobStateError):
        store.amend("ann", store.start("ann", first.id).id, request)
