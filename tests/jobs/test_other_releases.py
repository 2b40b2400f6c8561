"""Rows that an older release left, and rows that a newer one writes while this one still runs."""

import hashlib
import json
from dataclasses import replace

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from tests.support.jobs import OPTIONS, complete, current, results, submit
from unhaze.core.options import Options
from unhaze.storage import open_storage
from unhaze_api.http import job_schemas
from unhaze_workers.jobs import IdempotencyError, JobQueue, JobRequest, JobStore, job_steps
from unhaze_workers.jobs.schema import frames, items, jobs

# A request as revision 0001 holds it, with every option of its time written out.
FIRST = {
    "options": {"model": "fast", "strength": 0.5, "version": 2, "bands": [3, 2, 1], "video": False},
    "name": "north",
    "source": None,
    "destination": None,
    "overwrite": False,
    "webhook": None,
    "independent": False,
}


@pytest.fixture
def upgraded(database_url, tmp_path):
    engine = sa.create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "unhaze_workers.jobs:migrations")
        command.upgrade(config, "0001")
        unpinned = FIRST | {"options": FIRST["options"] | {"version": None}}
        digest = hashlib.sha256(json.dumps([unpinned, "files"]).encode()).hexdigest()
        job = {"id": "a" * 32, "owner": "ann", "status": "queued", "stage": "processing", "total": 2}
        connection.execute(
            jobs.insert(), job | {"request": FIRST, "request_hash": digest, "idempotency_key": "k"}
        )
        file = {"job_id": job["id"], "size": 3 * 10**9}
        connection.execute(items.insert(), file | {"position": 0, "name": "a.tif.ovr", "follows": "a.tif"})
        connection.execute(items.insert(), file | {"position": 1, "name": "a.tif"})
        ended = job | {"id": "b" * 32, "owner": "bob", "status": "succeeded", "finished_at": 1}
        connection.execute(jobs.insert(), ended | {"request": FIRST, "request_hash": ""})
        for position, (status, code) in enumerate([("copied", "little_haze"), ("dehazed", None)]):
            place, name = {"job_id": ended["id"], "position": position}, f"{position}.jpg"
            result = {"name": name, "status": status, "code": code}
            connection.execute(
                items.insert(), place | {"name": name, "size": 1, "status": status, "result": result}
            )
            capture = {"time": "2026:06:23 16:00:01" * position}
            connection.execute(frames.insert(), place | {"folder": "", "capture": capture})
    engine.dispose()
    store = JobStore(database_url, open_storage(tmp_path / "files"))
    yield store
    store.close()


def test_an_unfinished_job_of_the_first_revision_is_counted_and_finishes(upgraded):
    (job,) = upgraded.list("ann").items
    assert job.claimed_bytes == 12 * 10**9
    queue = JobQueue(upgraded.database)
    names = [lease.name for lease in iter(queue.claim, None) if complete(queue, lease)]
    assert (names, current(upgraded, job).status) == (["a.tif", "a.tif.ovr"], "succeeded")


def test_a_finished_job_of_the_first_revision_gains_its_findings(upgraded):
    (job,) = upgraded.list("bob").items
    assert (job.verdict, job.cover, job.captured) == (
        "2 frames: 1 hazy, 1 clear",
        "0.jpg",
        "2026:06:23 16:00:01",
    )


def test_an_idempotency_key_of_the_first_revision_matches_its_request_and_no_other(upgraded):
    request = JobRequest(Options(strength=0.5, version=3, bands=(3, 2, 1)), "north")
    job, is_new = upgraded.create("ann", request, "k", "files")
    assert (job.id, is_new) == ("a" * 32, False)
    for other, files in [
        (request, "other files"),
        (replace(request, name="south"), "files"),
        (replace(request, options=replace(request.options, video=True)), "files"),
    ]:
        with pytest.raises(IdempotencyError):
            upgraded.create("ann", other, "k", files)


def test_a_row_holds_the_model_and_only_the_options_that_were_chosen(store):
    submit(store, 1, options=Options(version=1, strength=0.5))
    with store.database.read() as connection:
        stored = connection.scalar(sa.select(jobs.c.request))
    assert stored["options"] == {"model": "fast", "version": 1, "strength": 0.5}


@pytest.mark.parametrize(
    ("options", "more", "name"),
    [({"sparkle": 2}, {}, "sparkle"), ({"strength": "auto"}, {}, "strength"), ({}, {"tiles": True}, "tiles")],
)
def test_a_job_with_an_option_of_a_newer_release_is_shown_but_not_run(store, queue, options, more, name):
    newer, listing = submit(store, 1), store.create("ann", JobRequest(OPTIONS, source="s3://bucket/a"))[0]
    with store.database.write() as connection:
        for row in connection.execute(jobs.select()).all():
            request = row.request | {"options": row.request["options"] | options} | more
            connection.execute(jobs.update().where(jobs.c.id == row.id).values(request=request))
    ours = submit(store, 2)
    assert [lease.job.id for lease in iter(queue.claim, None)] == [ours.id] * 2
    assert not job_steps.take_step(store, 10)
    shown = job_schemas.Job.of(store.list("ann").items[-1])
    assert (shown.id, shown.status, shown.code) == (newer.id, "queued", "unknown_option")
    assert name in shown.message
    assert store.versions_in_use() == {("fast", 1)}
    assert store.cancel("ann", newer.id).finished
    store.delete("ann", listing.id)
    assert job_steps.take_step(store, 10)


def test_a_result_with_a_field_of_a_newer_release_is_shown(store):
    job = submit(store, 1)
    with store.database.write() as connection:
        connection.execute(items.update().values(result={"name": "0.jpg", "status": "copied", "sparkle": 2}))
    assert results(store, job)["0.jpg"].status == "copied"
