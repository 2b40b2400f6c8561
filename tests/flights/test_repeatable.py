"""A flight comes out the same through a run, a resumed run and a job on any number of runners."""

import threading
from contextlib import ExitStack, closing

import pytest

from tests.support.flights import as_files, fly
from tests.support.jobs import current, finished, results, submit
from tests.support.runs import read_tree, write_tree
from unhaze.batch.budget import PixelBudget
from unhaze.batch.estimates import EstimateTask, estimate_file
from unhaze.batch.flight_task import FlightTask
from unhaze.batch.folder import dehaze_folder
from unhaze.core.file_result import FileResult
from unhaze.core.options import Options
from unhaze.flights import first_pass
from unhaze.flights.decision import Decision
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.flights.steady import steady
from unhaze.storage import open_storage
from unhaze_workers.jobs import JobQueue, JobRequest, JobStore, job_steps, steadying
from unhaze_workers.processors import LocalProcessor
from unhaze_workers.runner import Runner


@pytest.fixture(scope="module")
def files(scene):
    frames = as_files(fly(scene, (320, 240), strips=2))
    return frames | {f"second/{name}": frames[name] for name in list(frames)[:3]} | {"geo.txt": b"1"}


@pytest.fixture
def store(tmp_path):
    with closing(JobStore(f"sqlite:///{tmp_path}/jobs.db", open_storage(tmp_path / "files"))) as store:
        yield store


def redone(src, dst, **options):
    return {result.name for result in dehaze_folder(src, dst, **options) if not result.resumed}


def survey_all(store, dehazer, job):
    queue = JobQueue(store.database)
    for lease in iter(queue.claim, None):
        queue.complete(
            lease,
            estimate_file(EstimateTask(store.inputs(job), lease.name, Options()), dehazer, PixelBudget()),
        )


def test_fields_depend_neither_on_the_order_of_arrival_nor_on_being_stored(files, dehazer, tmp_path):
    write_tree(tmp_path, files)
    tasks = (
        EstimateTask(open_storage(tmp_path), name, Options()) for name in files if name.startswith("frame")
    )
    seen = {task.name: estimate_file(task, dehazer, PixelBudget()).estimate for task in tasks}

    def decided(estimates):
        return {name: decision.pack() for name, decision in steady(estimates, Options())}

    decisions = decided(seen)
    assert decisions.keys() == seen.keys() and all(Decision.unpack(each).field for each in decisions.values())
    assert decided({name: FrameEstimate.unpack(seen[name].pack()) for name in reversed(seen)}) == decisions
    assert FrameEstimate.unpack(b'{"format": 3}\nanything') is None


def test_a_resumed_flight_writes_only_what_is_missing_and_a_finished_one_estimates_nothing(
    files, tmp_path, monkeypatch
):
    src, dst = tmp_path / "in", tmp_path / "out"
    write_tree(src, files | {"empty.jpg": b""})
    redone(src, dst)
    expected, missing = read_tree(dst), {"frame_2.jpeg", "frame_9.jpeg"}
    for name in missing:
        (dst / name).unlink()
    assert redone(src, dst) == missing | {"empty.jpg"}
    assert read_tree(dst) == expected
    monkeypatch.setattr(
        first_pass, "estimate_picture", lambda *_: pytest.fail("a finished frame was estimated again")
    )
    assert redone(src, dst) == {"empty.jpg"}


def test_a_frame_that_comes_or_goes_redoes_its_neighbours_and_no_others(files, tmp_path, dehaze):
    src, dst = tmp_path / "in", tmp_path / "out"
    write_tree(src, files)
    redone(src, dst)
    before = read_tree(dst)
    (src / "frame_13.jpeg").unlink()
    changed = redone(src, dst)
    assert "frame_12.jpeg" in changed and not changed & {"frame_6.jpeg", "second/frame_0.jpeg"}
    assert read_tree(dst) == dehaze(read_tree(src))[0] | {"frame_13.jpeg": before["frame_13.jpeg"]}

    write_tree(src, files)
    assert redone(src, dst, independent=True) == files.keys() - {"geo.txt"} == redone(src, dst)
    assert read_tree(dst) == before


@pytest.mark.parametrize("independent", [False, True])
def test_two_runners_on_s3_and_postgresql_give_what_a_run_gives(
    files, dehaze, dehazer, minio, postgres, independent
):
    bucket, url = minio.new_bucket(), postgres.new_database()
    write_tree(f"{bucket}/in", files)
    prefixes = {"source": f"{bucket}/in", "destination": f"{bucket}/out"}
    with ExitStack() as stack:
        for _ in range(2):
            store = stack.enter_context(closing(JobStore(url, open_storage(f"{bucket}/service"))))
            stack.enter_context(Runner(store, LocalProcessor(dehazer)))
        job, _ = store.create("ann", JobRequest(dehazer.pin(Options()), independent=independent, **prefixes))
        assert finished(store, job).status == "succeeded"
        assert results(store, job)["frame_1.jpeg"].steadied != independent
    assert read_tree(f"{bucket}/out") == dehaze(files, independent=independent)[0]


def test_a_job_cancelled_or_abandoned_between_its_passes_comes_out_the_same(
    files, dehaze, dehazer, store, monkeypatch
):
    frames = {name: data for name, data in files.items() if name != "geo.txt"}
    job = submit(store, frames, options=dehazer.pin(Options()))
    assert (job.stage, job.to_survey) == ("surveying", len(frames))
    survey_all(store, dehazer, job)
    assert (current(store, job).stage, current(store, job).to_survey) == ("steadying", 0)
    assert len(store.items("ann", job.id, status="queued").items) == len(frames)

    with monkeypatch.context() as patch:
        patch.setattr(steadying, "steady_flight", lambda *_: store.cancel("ann", job.id) and {})
        job_steps.take_step(store, 10)
        store.retry("ann", job.id)
        patch.setattr(steadying, "steady_flight", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):  # as a runner that dies, holding the chore
            job_steps.take_step(store, 0.2)
    with Runner(store, LocalProcessor(dehazer)):
        assert finished(store, job).status == "succeeded"
    assert read_tree(store.outputs(job).root) == dehaze(frames)[0]


def test_a_frame_that_is_mended_and_retried_is_steadied_with_the_rest(files, dehaze, dehazer, store):
    job = submit(store, files | {"frame_4.jpeg": b""}, options=dehazer.pin(Options()))
    with Runner(store, LocalProcessor(dehazer)):
        assert finished(store, job).failed == 1
        store.inputs(job).write("frame_4.jpeg", files["frame_4.jpeg"])
        assert finished(store, store.retry("ann", job.id)).status == "succeeded"
    assert store.outputs(job).read("frame_4.jpeg") == dehaze(files)[0]["frame_4.jpeg"]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_jobs_flights_are_steadied_side_by_side_by_its_processor(files, dehaze, dehazer, store, crashes):
    class Processor(LocalProcessor):
        def process(self, task, **how):
            if isinstance(task, FlightTask):
                both.wait(30)
                if crashes:
                    return FileResult(task.name, "failed", "crashed")
            return super().process(task, **how)

    both = threading.Barrier(2)
    flights = {f"{folder}/{name}": data for folder in "ab" for name, data in files.items()}
    job = submit(store, flights, options=dehazer.pin(Options()))
    with Runner(store, Processor(dehazer)):
        assert finished(store, job).status == "succeeded"
    assert not both.broken
    assert read_tree(store.outputs(job).root) == dehaze(flights)[0]
