"""The gateway's disk: its reserve, each name's quota, and what still works once it is full."""

import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.disk import small_disk
from tests.support.gateway import ANN, BOB, KEYS, Gateway, answer, problem
from tests.support.servers import wait_for

MB = 10**6
FORM = {"Content-Type": "multipart/form-data; boundary=x"}


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path, 64 * MB) as disk:
        yield disk


@pytest.fixture
def server(disk):
    with Gateway(disk.enter, data_dir=disk.inside / "data") as running:
        yield running


def declare(server, size, headers=None):
    return server.http.post("/v1/jobs", json={"uploads": [{"name": "a.obs", "size": size}]}, headers=headers)


def run(server, size):
    job_id = server.http.post("/v1/jobs", files={"files": ("a.obs", bytes(size))}).json()["id"]
    assert server.client().wait(job_id).status == "succeeded"
    return job_id


def form_of_unknown_length(megabytes):
    yield b'--x\r\nContent-Disposition: form-data; name="files"; filename="a.obs"\r\n\r\n'
    yield from [bytes(MB)] * megabytes
    yield b"\r\n--x--\r\n"


def test_an_upload_that_cannot_fit_with_its_results_is_refused_before_it_is_read(server, disk):
    assert problem(answer(server.begin("POST", "/v1/jobs", 40 * MB, **FORM))) == (507, "no_room")
    assert problem(declare(server, 40 * MB)) == (507, "no_room")
    streamed = server.http.post("/v1/jobs", content=form_of_unknown_length(40), headers=FORM)
    assert problem(streamed) == (507, "no_room")
    assert server.http.get("/v1/jobs").json()["jobs"] == []

    waiting = declare(server, 15 * MB).json()
    assert problem(declare(server, 15 * MB)) == (507, "no_room"), "the room is promised to the first"
    server.http.put(waiting["uploads"][0]["url"], content=bytes(15 * MB)).raise_for_status()
    run(server, 10 * MB)  # what the first has uploaded is not counted twice
    server.http.post(f"/v1/jobs/{waiting['id']}/start")
    assert server.client().wait(waiting["id"]).status == "succeeded"
    assert disk.free() > 64 * MB / 20


def test_a_full_disk_takes_no_job_but_jobs_are_cancelled_and_deleted_also_after_a_restart(server, disk):
    first, second, waiting = run(server, 5 * MB), run(server, 5 * MB), declare(server, MB).json()
    disk.fill()
    assert problem(answer(server.begin("PUT", f"/v1/jobs/{waiting['id']}/files/a.obs", MB))) == (
        507,
        "no_room",
    )
    assert problem(declare(server, 1)) == (507, "disk_full")
    assert server.http.post(f"/v1/jobs/{waiting['id']}/cancel").json()["status"] == "cancelled"
    disk.fill()
    assert server.http.delete(f"/v1/jobs/{first}").status_code == 204
    wait_for(lambda: disk.free() > 5 * MB)

    server.terminate().wait(30)
    disk.fill()
    server.start()
    assert len(server.http.get(f"/v1/jobs/{second}/files/a.obs").content) == 5 * MB
    os.truncate(disk.outside / "data/jobs.sqlite-ballast", 0)
    disk.fill()
    assert server.http.delete(f"/v1/jobs/{second}").status_code == 204
    wait_for(lambda: disk.free() > 4 * MB)
    run(server, 100_000)


def test_by_default_one_name_leaves_half_of_the_disk_to_the_others(disk):
    with Gateway(disk.enter, data_dir=disk.inside, api_keys=KEYS) as server:
        assert declare(server, 12 * MB, ANN).status_code == 202
        assert problem(declare(server, 4 * MB, ANN)) == (507, "over_quota")
        assert declare(server, 12 * MB, BOB).status_code == 202


def test_a_quota_holds_for_jobs_that_come_together_and_a_deleted_job_frees_it(minio):
    settings = {"storage": minio.new_bucket(), "api_keys": KEYS, "quota_bytes": 1000, **minio.environment}
    with Gateway(**settings) as server, ThreadPoolExecutor(8) as pool:
        together = threading.Barrier(8)
        list(pool.map(lambda _: (together.wait(), declare(server, 300, ANN)), range(8)))
        declare(server, 300, ANN)
        (job,) = server.http.get("/v1/jobs", headers=ANN).json()["jobs"]
        assert problem(declare(server, 300, ANN)) == (507, "over_quota")
        assert declare(server, 300, BOB).status_code == 202
        server.http.delete(f"/v1/jobs/{job['id']}", headers=ANN)
        for _ in range(2):  # a repeated request needs no more room
            assert declare(server, 500, ANN | {"Idempotency-Key": "again"}).status_code == 202


def readable_by_others(folder):
    """The files that another user could reach from inside the folder."""
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) and path.stat().st_size:
                yield from readable_by_others(path) if path.is_dir() else [path.name]


def test_the_data_folder_is_closed_to_other_users_also_when_it_was_made_open(tmp_path):
    data = tmp_path / "data"
    with Gateway(["sh", "-c", 'umask 022; exec "$@"', "sh"], data_dir=data) as server:
        job_id = run(server, 10)
        assert stat.S_IMODE(data.stat().st_mode) == 0o700
        for others, mode in ([], 0o700), (["notes.txt"], 0o755):
            server.stop()
            for name in others:
                (data / name).write_text("A folder that is not only the gateway's keeps its mode.")
            for path in [data, *data.rglob("*")]:
                path.chmod(0o755 if path.is_dir() else 0o644)
            server.start()
            assert (stat.S_IMODE(data.stat().st_mode), list(readable_by_others(data))) == (mode, others)
            assert server.http.get(f"/v1/jobs/{job_id}/files/a.obs").content == bytes(10)
