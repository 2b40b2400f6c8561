"""Leases and turns."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.support.jobs import OPTIONS, complete, current, submit
from tests.support.servers import wait_for
from unhaze.batch.estimates import EstimateResult
from unhaze.core.file_result import FileResult
from unhaze.storage import Entry, StorageUnavailableError, open_storage
from unhaze_workers.jobs import JobQueue, JobRequest, JobStore
from unhaze_workers.jobs.schema import items


def test_runners_sharing_a_database_each_get_different_files(store, database_url):
    job = submit(store, 60)

    def drain(_):
        other = JobStore(database_url, store.storage)
        queue = JobQueue(other.database)
        names = [lease.name for lease in iter(queue.claim, None) if complete(queue, lease)]
        other.close()
        return names

    with ThreadPoolExecutor(4) as pool:
        names = [name for share in pool.map(drain, range(4)) for name in share]
    assert len(names) == len(set(names)) == current(store, job).done == 60
    assert current(store, job).status == "succeeded"


def test_a_dead_runners_file_comes_first_as_a_suspect_and_its_late_result_is_dropped(store, queue):
    job = submit(store, 3)
    lost = JobQueue(store.database, lease_seconds=0.01).claim()
    assert not lost.suspect
    wait_for(queue.recover)
    again = queue.claim()
    assert (again.name, again.suspect) == (lost.name, True)
    assert not complete(queue, lost, "failed")
    assert complete(queue, again)
    assert not complete(queue, again), "as when the first reply was lost"
    assert (current(store, job).done, current(store, job).failed) == (1, 0)


def test_a_renewed_lease_does_not_run_out(store, queue):
    submit(store, 1)
    lease = JobQueue(store.database, lease_seconds=0.01).claim()
    queue.renew([lease])
    time.sleep(0.05)
    assert (queue.recover(), queue.claim()) == (0, None)


def turns(queue, count):
    """The jobs of the next files, each done in turn."""
    for _ in range(count):
        time.sleep(0.002)  # SQLite's clock counts milliseconds
        lease = queue.claim()
        complete(queue, lease)
        yield lease.job


def test_a_small_job_takes_turns_with_a_large_one(store, queue):
    large, small = submit(store, 50).id, submit(store, 2).id
    assert [job.id for job in turns(queue, 6)] == [large, small, large, small, large, large]


@pytest.mark.parametrize("files_per_job", [1, 4])
def test_an_owner_gains_no_turns_by_splitting_work_into_many_jobs(store, queue, files_per_job):
    for _ in range(5):
        submit(store, files_per_job, owner="ann")
    submit(store, 4, owner="bob")
    assert [job.owner for job in turns(queue, 6)] == ["ann", "bob"] * 3


def test_an_outage_delays_a_file_without_blame_and_says_why(store, queue):
    job = submit(store, 2)
    queue.release(queue.claim(), StorageUnavailableError("the bucket is away"))
    waiting = current(store, job)
    assert (waiting.status, waiting.failed, waiting.error_code) == ("running", 0, "storage_unavailable")
    lease = wait_for(queue.claim)
    assert (lease.name, lease.suspect, lease.deferrals) == ("0.jpg", False, 1)
    complete(queue, lease)
    assert current(store, job).error_code is None


def with_sidecars(store, count, sidecars_first=False):
    names = [f"{number}.jpg{suffix}" for number in range(count) for suffix in ("", ".aux.xml")]
    names = names[1::2] + names[::2] if sidecars_first else names
    job, _ = store.create("ann", JobRequest(OPTIONS))
    store.add_files("ann", job.id, [Entry(name, 1) for name in names])
    return store.start("ann", job.id)


@pytest.mark.parametrize("sidecars_first", [False, True])
def test_the_work_of_a_claim_does_not_grow_with_the_sidecars_that_wait(tmp_path, sidecars_first):
    def work(count):
        """Hundreds of SQLite's instructions for 20 claims, half-way through the frames."""
        store = JobStore(f"sqlite:///{tmp_path}/{count}.db", open_storage(tmp_path))
        queue, steps = JobQueue(store.database), []
        with_sidecars(store, count, sidecars_first)
        with store.database.write() as connection:
            early = items.c.name.in_([f"{number}.jpg" for number in range(count // 2)])
            connection.execute(items.update().where(early).values(status="surveyed"))
            sqlite = connection.connection.driver_connection
        queue.claim()
        sqlite.set_progress_handler(lambda: steps.append(1), 100)
        assert all(queue.claim().name.endswith(".jpg") for _ in range(20))
        store.close()
        return len(steps)

    assert 0 < work(2000) < 2 * work(100)


@pytest.mark.parametrize("sidecars_first", [False, True])
def test_a_sidecar_is_given_out_as_soon_as_its_raster_has_ended_and_no_sooner(store, queue, sidecars_first):
    job = with_sidecars(store, 3, sidecars_first)
    for lease in list(iter(queue.claim, None)):
        queue.complete(lease, EstimateResult(lease.name, None))
    rasters = list(iter(queue.claim, None))
    assert [lease.name for lease in rasters] == ["0.jpg", "1.jpg", "2.jpg"]
    for lease, status in zip(rasters, ["dehazed", "failed", "copied"], strict=True):
        complete(queue, lease, status)
        (sidecar,) = iter(queue.claim, None)
        assert sidecar.name == f"{lease.name}.aux.xml"
        complete(queue, sidecar)
    assert current(store, job).finished


def test_a_sidecar_is_not_forgotten_when_its_raster_ends_on_a_gateway_that_sets_none_aside(store, queue):
    with_sidecars(store, 1)
    (raster,) = iter(queue.claim, None)
    complete(queue, raster)
    with store.database.write() as connection:
        connection.execute(items.update().values(awaits_raster=sa.true()).where(items.c.status == "queued"))
    assert queue.claim() is None
    queue.recover()
    assert queue.claim().name == "0.jpg.aux.xml"


def test_files_are_claimed_and_finished_together(store, queue):
    ours, theirs = submit(store, 5), submit(store, 1, owner="bob")
    leases = queue.claim_some(4) + queue.claim_some(4)
    assert [(each.job.id, each.position) for each in leases] == [(ours.id, n) for n in range(4)] + [
        (theirs.id, 0)
    ]
    queue.release(leases[1])
    statuses = ["dehazed", "dehazed", "failed", "copied", "dehazed"]
    done = [(lease, FileResult(lease.name, status)) for lease, status in zip(leases, statuses, strict=True)]
    done[3] = leases[3], EstimateResult(leases[3].name, None)
    assert queue.complete_all(done) == [True, False, True, True, True]
    assert queue.complete_all(done) == [False] * 5
    job = current(store, ours)
    assert (job.done, job.failed, job.to_survey, current(store, theirs).status) == (1, 1, 2, "succeeded")
    assert [(each.position, each.to_survey) for each in queue.claim_some(9)] == [
        (1, True),
        (3, False),
        (4, True),
    ]


def test_renewing_never_waits_for_a_file_that_is_being_finished(postgres, tmp_path):
    with closing(JobStore(postgres.new_database(), open_storage(tmp_path))) as store:
        submit(store, 2)
        leases = JobQueue(store.database, lease_seconds=0).claim_some(2)
        queue = JobQueue(store.database, lease_seconds=60)
        with store.database.write() as finishing:
            finishing.execute(items.update().where(items.c.position == 0).values(deferrals=0))
            queue.renew(leases)
        assert (queue.recover(), queue.claim().position, queue.claim()) == (1, 0, None)
