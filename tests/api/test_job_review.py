"""What a job tells of its flight, and how it is renamed, mended and run again."""

import io
import json
import zipfile
from urllib.parse import unquote

import pytest
from click.testing import CliRunner
from tritonclient.grpc import InferenceServerClient

from tests.support.flights import exif
from tests.support.gateway import problem
from tests.support.pictures import clear_jpeg, encode, hazy_jpeg, hazy_picture
from tests.support.servers import wait_for
from tests.support.tensors import files
from unhaze.pipeline import Options
from unhaze_cli.main import main

HAZY = hazy_jpeg()
UNENDED = HAZY[:-2]


@pytest.fixture
def client(gateway):
    with gateway.client() as client:
        yield client


def run(gateway, tree, **query):
    form = [("files", file) for file in tree.items()]
    made = gateway.http.post("/v1/jobs", params={"independent": True} | query, files=form)
    return gateway.client().wait(made.raise_for_status().json()["id"])


def test_confidence_and_warnings_reach_every_caller(gateway, client, dehazer):
    report = dehazer.process(UNENDED, "a.jpg").report
    assert report.warnings
    assert report.confidence
    told = client.dehaze(UNENDED)
    assert (told.confidence, told.warnings) == (report.confidence, report.warnings)
    with InferenceServerClient(gateway.grpc_address) as grpc:
        parameters = grpc.infer("fast", files(UNENDED)).get_response().parameters
    assert parameters["confidence_0"].double_param == report.confidence
    assert tuple(json.loads(parameters["warnings_0"].string_param)) == report.warnings

    job = run(gateway, {"a.jpg": UNENDED, "b.jpg": clear_jpeg(), "c.mp4": b"\0\0\0\x18ftypmp42"})
    item, _, video = client.items(job.id)
    assert item.confidence == pytest.approx(report.confidence, abs=0.02)
    assert (tuple(item.warnings), video.may_be_hazy) == (report.warnings, True)
    assert job.verdict == "2 frames: 1 hazy, 1 clear"
    summary = CliRunner().invoke(main, ["jobs", "status", job.id], env={"UNHAZE_URL": gateway.url}).output
    assert all(
        words in summary for words in (job.verdict, report.warnings[0], "1 copied without being judged")
    )


def test_jobs_of_one_name_are_told_apart(gateway, client):
    frames = {f"{n}.jpg": encode(hazy_picture(seed=n), exif=exif(9 - n)) for n in range(2)}
    headers, form = {"Idempotency-Key": "renamed"}, [("files", file) for file in frames.items()]
    job = client.wait(gateway.http.post("/v1/jobs?name=DCIM", files=form, headers=headers).json()["id"])
    assert job.captured == "2026-06-23T16:00:08"
    assert gateway.http.get(f"/v1/jobs/{job.id}").json()["cover"] == "0.jpg"
    assert gateway.http.get(f"/v1/jobs/{job.id}/items").json()["items"][0]["latitude"] == pytest.approx(46.84)

    assert client.rename(job.id, "North field").name == "North field"
    assert gateway.http.post("/v1/jobs?name=DCIM", files=form, headers=headers).json()["id"] == job.id
    saved_as = unquote(gateway.http.get(f"/v1/jobs/{job.id}/archive").headers["Content-Disposition"])
    assert saved_as.endswith(f"North field-2026-06-23-{job.id[:6]}-dehazed.zip")
    for wrong in ("", "a\nb", "x" * 201):
        assert problem(gateway.http.patch(f"/v1/jobs/{job.id}", params={"name": wrong}))[0] == 422


@pytest.mark.parametrize("first_to_go", [0, 1])
def test_a_rerun_shares_the_uploads_until_the_last_job_is_deleted(gateway, client, dehazer, first_to_go):
    jobs = [run(gateway, {"a.jpg": HAZY}, name="DCIM", strength=0.9)]
    jobs.append(client.wait(client.rerun(jobs[0].id, independent=True).id))
    assert (jobs[1].name, jobs[1].strength, jobs[1].status) == ("DCIM", 1, "succeeded")
    folders = [gateway.data_dir / "jobs" / job.id for job in jobs]
    assert not (folders[1] / "in").exists()

    client.delete(jobs.pop(first_to_go).id)
    wait_for(lambda: not (folders[first_to_go] / "out").exists())
    jobs.append(client.wait(client.rerun(jobs[0].id, strength=0.5, independent=True).id))
    result = gateway.http.get(f"/v1/jobs/{jobs[1].id}/files/a.jpg").content
    assert result == dehazer.process(HAZY, "a.jpg", Options(strength=0.5)).data
    for job in jobs:
        client.delete(job.id)
    wait_for(lambda: not any(folder.exists() for folder in folders))


def test_only_a_file_that_failed_can_be_replaced(gateway, client):
    job = run(gateway, {"cut.jpg": HAZY[:2000], "good.jpg": HAZY})
    path = f"/v1/jobs/{job.id}"
    assert "incomplete-1-of-2" in gateway.http.get(f"{path}/archive").headers["Content-Disposition"]
    assert problem(gateway.http.put(f"{path}/files/good.jpg?replace=true", content=b"x")) == (
        409,
        "job_state",
    )
    assert problem(gateway.http.put(f"{path}/files/cut.jpg", content=HAZY)) == (409, "job_state")
    sibling = client.wait(client.rerun(job.id).id)
    gateway.http.put(f"{path}/files/cut.jpg?replace=true", content=HAZY).raise_for_status()
    assert client.wait(client.retry(job.id).id).status == "succeeded"
    assert [item.size for item in client.items(job.id)] == [len(HAZY)] * 2
    assert len(zipfile.ZipFile(io.BytesIO(gateway.http.get(f"{path}/archive").content)).namelist()) == 2
    refused = gateway.http.put(f"/v1/jobs/{sibling.id}/files/cut.jpg?replace=true", content=b"x")
    assert "another run" in refused.json()["detail"]


def test_a_job_can_start_without_the_files_that_never_came(gateway, client):
    listing = [{"name": name, "size": 1} for name in ("a.txt", "b.txt")]
    job = gateway.http.post("/v1/jobs", json={"uploads": listing}).json()
    path = f"/v1/jobs/{job['id']}"
    assert (job["progress"], problem(gateway.http.post(f"{path}/rerun"))) == (0, (409, "job_state"))
    gateway.http.put(f"{path}/files/a.txt", content=b"a").raise_for_status()
    assert [each["name"] for each in gateway.http.get(f"{path}/uploads").json()["uploads"]] == ["b.txt"]
    gateway.http.post(f"{path}/start?partial=true").raise_for_status()
    client.wait(job["id"])
    assert [item.name for item in client.items(job["id"], "failed")] == ["b.txt"]


def test_the_client_sends_a_folder_that_has_a_macos_icon(client, tmp_path):
    for name in ("Icon\r", "geo.txt"):
        (tmp_path / name).write_bytes(b"x")
    assert client.wait(client.submit(tmp_path).id).total == 1
