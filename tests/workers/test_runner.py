"""Jobs from start to end, with real pictures."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from tests.support.crashing import endless_tiff
from tests.support.jobs import OPTIONS, current, finished, results, submit
from tests.support.models import write_model
from tests.support.pictures import hazy_jpeg
from tests.support.runs import frames, read_tree, write_tree
from tests.support.servers import wait_for
from unhaze.batch.budget import PixelBudget
from unhaze.batch.file_task import FileTask
from unhaze.batch.plan import make_plan
from unhaze.batch.run import run_plan
from unhaze.core.file_result import FileResult
from unhaze.core.options import Options
from unhaze.errors import TemporaryError
from unhaze.pipeline import Dehazer
from unhaze.storage import Entry, open_storage
from unhaze_workers.jobs import JobQueue, JobRequest, JobStore
from unhaze_workers.processors import LocalProcessor
from unhaze_workers.runner import Runner


@pytest.fixture
def store(tmp_path):
    with closing(JobStore(f"sqlite:///{tmp_path}/jobs.db", open_storage(tmp_path / "files"))) as store:
        yield store


@pytest.fixture
def fragile_children(monkeypatch):
    monkeypatch.setattr("unhaze_workers.isolation.CHILD_MODULE", "tests.support.crashing")


class Gate:
    """A processor that holds each file until it is opened."""

    concurrency = 1

    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()

    def process(self, task, *, alone, attempt):
        self.entered.set()
        self.opened.wait(30)
        return FileResult(task.name, "copied")


def test_two_runners_on_s3_and_postgresql_mirror_a_prefix_as_a_run_does(
    minio, postgres, fixed_dehazer, tmp_path
):
    bucket, url, seen = minio.new_bucket(), postgres.new_database(), []
    oddities = {"été/geo.txt": b"1", "a_mask.jpg": hazy_jpeg(), "empty.jpg": b"", ".DS_Store": b"2"}
    files = write_tree(f"{bucket}/in", frames(20) | oddities)
    run_plan(make_plan(f"{bucket}/in", str(tmp_path / "run")), fixed_dehazer, OPTIONS, lambda _: None)

    stores = [JobStore(url, open_storage(f"{bucket}/service")) for _ in range(2)]
    first, second = (
        Runner(store, LocalProcessor(fixed_dehazer), on_file=lambda _, result: seen.append(result.name))
        for store in stores
    )
    request = JobRequest(OPTIONS, source=f"{bucket}/in", destination=f"{bucket}/out")
    with closing(stores[0]), closing(stores[1]), first, second:
        job = finished(stores[1], stores[0].create("ann", request)[0])
        again = finished(stores[0], stores[1].create("ann", request)[0])
        assert sum(result.resumed for result in results(stores[0], again).values()) == 22
    assert (job.status, job.done, job.failed) == ("completed_with_errors", 23, 1)
    assert read_tree(f"{bucket}/out") == read_tree(tmp_path / "run")
    assert sorted(seen) == sorted(2 * list(files))


def test_an_upload_that_never_came_fails_by_name_and_is_retried_alone(store, fixed_dehazer):
    job, _ = store.create("ann", JobRequest(OPTIONS))
    store.inputs(job).write("here.jpg", hazy_jpeg())
    store.add_files("ann", job.id, [Entry("here.jpg", 1), Entry("late.jpg", 1)])
    with Runner(store, LocalProcessor(fixed_dehazer)):
        finished(store, store.start("ann", job.id))
        before = results(store, job)
        assert before["late.jpg"].code == "missing_file"
        store.inputs(job).write("late.jpg", hazy_jpeg())
        assert finished(store, store.retry("ann", job.id)).status == "succeeded"
    assert results(store, job)["here.jpg"] == before["here.jpg"]


def test_a_job_waits_for_its_own_model_version_and_takes_no_other(store, tmp_path):
    repository = write_model(tmp_path / "models", version=2)
    job = submit(store, frames(2))
    with Runner(store, LocalProcessor(Dehazer(repository))):
        wait_for(lambda: current(store, job).error_code == "unknown_model")
        write_model(tmp_path / "staged").joinpath("fast-field/1").rename(repository / "fast-field/1")
        assert finished(store, job).status == "succeeded"
    assert {result.version for result in results(store, job).values()} == {1}


@pytest.mark.usefixtures("fragile_children")
def test_a_file_that_crashes_the_server_fails_alone(store, tmp_path, fixed_repository, fixed_dehazer):
    job = submit(store, {"before.jpg": hazy_jpeg(), "poison.jpg": hazy_jpeg()} | frames(4))
    arguments = [f"sqlite:///{tmp_path}/jobs.db", tmp_path / "files", fixed_repository]
    crashed = subprocess.run([sys.executable, "-m", "tests.support.crashing", *arguments], timeout=60)
    assert crashed.returncode == -signal.SIGKILL
    assert len(store.items("ann", job.id, status="running").items) == 3

    with Runner(store, LocalProcessor(fixed_dehazer), lease_seconds=2):
        job = finished(store, job)
    assert (job.status, job.done, job.failed) == ("completed_with_errors", 5, 1)
    assert results(store, job)["poison.jpg"].code == "crashed"


def test_a_file_that_hangs_fails_and_frees_the_only_core(store, fixed_repository, monkeypatch):
    class HangingDehazer(Dehazer):
        def process(self, data, name, *arguments):
            if name == "hang.jpg":
                released.wait(60)
            return super().process(data, name, *arguments)

    monkeypatch.setattr("unhaze.batch.watchdog.STALL_SECONDS", 2)
    released, job = threading.Event(), submit(store, {"hang.jpg": hazy_jpeg()} | frames(3))
    with Runner(store, LocalProcessor(HangingDehazer(fixed_repository), PixelBudget(slots=1))):
        job = finished(store, job)
    assert (job.done, results(store, job)["hang.jpg"].code) == (3, "timed_out")
    released.set()
    wait_for(lambda: all(thread.name != "unhaze-file" for thread in threading.enumerate()))
    assert store.outputs(job).stat("hang.jpg") is None


@pytest.mark.usefixtures("fragile_children")
def test_a_process_that_dies_before_it_reaches_the_file_blames_no_file(tmp_path, fixed_dehazer):
    task = FileTask(
        open_storage(tmp_path / "in"), open_storage(tmp_path / "out"), "a.jpg", Options("unloadable")
    )
    with pytest.raises(TemporaryError, match="status 3"):
        LocalProcessor(fixed_dehazer).process(task, alone=True)


@pytest.mark.parametrize("how", ["in-process", "isolated", "read as tiles"])
def test_endless_files_let_another_owner_in_and_stop_with_their_job(store, fixed_dehazer, how):
    class Processor(LocalProcessor):
        def process(self, task, *, alone, attempt):
            is_long = isinstance(task, FileTask) and task.name.endswith(".tif")
            return super().process(task, alone=how == "isolated" and is_long, attempt=attempt)

    def hog():
        job = submit(
            store, {f"{number}.tif": endless_tiff() for number in range(3)}, independent=not as_tiles
        )
        wait_for(
            lambda: budget.waiting and (as_tiles or any(store.outputs(job).root.glob(".unhaze-*.part"))), 60
        )
        return job

    budget, as_tiles = PixelBudget(slots=1), how == "read as tiles"
    with Runner(store, Processor(fixed_dehazer, budget), lease_seconds=3):
        job = hog()
        assert finished(store, submit(store, frames(2), owner="bob")).status == "succeeded"
        with budget.hold(1, urgent=True, timeout=30):
            assert current(store, job).done == 0
        store.cancel("ann", job.id)
        wait_for(lambda: {item.status for item in store.all_items("ann", job.id)} == {"queued"}, 30)
        assert (budget.pixels_in_use, read_tree(store.outputs(job).root)) == (0, {})

        job = hog()
        store.delete("ann", job.id)
        wait_for(lambda: not store.files_of(job.id).root.exists(), 30)
        assert budget.pixels_in_use == 0


def test_a_slow_file_keeps_its_lease_and_a_graceful_stop_waits_for_it(store):
    job, gate = submit(store, 2), Gate()
    with Runner(store, gate, lease_seconds=1):
        assert gate.entered.wait(10)
        time.sleep(1.3)
        assert JobQueue(store.database).recover() == 0
        threading.Timer(0.2, gate.opened.set).start()
    assert [item.status for item in store.all_items("ann", job.id)] == ["copied", "queued"]


def test_a_file_that_outlasts_a_stop_is_given_back_at_once_and_unsuspected(store):
    gate = Gate()
    submit(store, 1)
    runner = Runner(store, gate)
    runner.start()
    assert gate.entered.wait(10)
    runner.stop(timeout=0.01)
    assert JobQueue(store.database).claim().suspect is False
    gate.opened.set()


def test_jobs_expire_only_when_the_operator_asks(store, fixed_dehazer, tmp_path):
    with Runner(store, LocalProcessor(fixed_dehazer)):
        job = finished(store, submit(store, frames(1)))
        time.sleep(0.2)
    assert current(store, job) == job
    with Runner(store, LocalProcessor(fixed_dehazer), expire_after=0.1):
        wait_for(lambda: not any((tmp_path / "files/jobs").iterdir()), timeout=10)
    assert store.list("ann").items == []
