"""What users stored with 0.1.0 opens whole, through the interfaces that they call."""

import json
import shutil
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from tests.release.interfaces import read_reduced
from tests.support.edge import Agent, edge, frame, status, version_in
from tests.support.gateway import Gateway
from tests.support.publishing import write_version
from tests.support.runs import read_tree, write_tree
from tests.support.servers import wait_for
from unhaze_cli.main import main


def unhaze(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def drift(folder, other):
    """The largest difference between the pictures of two folders, which must hold the same names."""
    names = read_tree(folder).keys()
    assert names == read_tree(other).keys()
    pictures = [name for name in names if not name.endswith(".MRK")]
    return max(np.abs(read_reduced(folder / name) - read_reduced(other / name)).max() for name in pictures)


def test_a_finished_job_is_served_and_unfinished_ones_end_as_it_did(unpack, tmp_path):
    """All three have the same files. One was cut off as it estimated, and one between two flights."""
    unpack("jobs")
    gateway = Gateway()
    shutil.copytree("data", gateway.data_dir)
    with gateway, gateway.client() as client:
        jobs = {job.name: client.wait(job.id, 120) for job in client.jobs()}
        assert jobs.keys() == {"finished", "steadying", "estimating"}
        stored = tmp_path / "data/jobs" / jobs["finished"].id / "out"
        for name, job in jobs.items():
            assert (job.status, job.done, job.version, job.strength) == ("succeeded", 11, 2, 0.9)
            steadied = {item.name.partition("/")[0] for item in client.items(job.id) if item.steadied}
            assert steadied == {"north", "south"}
            client.download(job.id, name)
            client.download_report(job.id, f"{name}.html")
            assert "frame_3" in Path(f"{name}.html").read_text("utf-8")
            assert drift(tmp_path / name, stored) <= 1
            client.delete(job.id)
    assert read_tree(tmp_path / "finished") == read_tree(stored)


def test_an_output_folder_is_still_known_as_ours(unpack, tmp_path, released_models):
    """So neither the same run nor one with other settings needs --overwrite."""
    unpack("folder")
    shutil.copytree("dehazed", "before")
    run = "run", "flight", "dehazed", "--json", "--model-repository", released_models
    records = [json.loads(line) for line in unhaze(*run).splitlines()]
    assert len(records) == 11
    assert drift(tmp_path / "dehazed", tmp_path / "before") <= 1
    shutil.rmtree("dehazed")
    shutil.copytree("before", "dehazed")
    unhaze(*run, "--strength", 0.5)
    assert drift(tmp_path / "dehazed", tmp_path / "before") > 5


def test_a_published_repository_and_its_copy_go_on_to_new_releases(unpack, tmp_path):
    unpack("published")
    away = {"models": tmp_path / "away", "trust": tmp_path / "signing.pub", "models_dir": tmp_path / "copy"}
    with Gateway(**away) as gateway:
        assert version_in(gateway.http.post("/v1/dehaze", content=frame()).content) == 2
    unhaze("models", "keygen", "new")
    sync = "models", "sync", "--from", "published", "--trust", "new.pub", "--to", "copy"
    unhaze("models", "rollback", "published", "--key", "new", "--trust", "signing.pub")
    assert "release 3: fast version 1" in unhaze(*sync)
    unhaze("models", "publish", "published", "--key", "new", "--from", write_version(tmp_path / "made", 3))
    assert "release 4: fast version 3" in unhaze(*sync)


def test_a_drone_keeps_its_models_its_outbox_and_its_place_on_the_card(unpack, tmp_path, minio):
    unpack("drone")
    data, card, bucket = tmp_path / "data", tmp_path / "card", minio.new_bucket()
    ledger = (data / "ledger.sqlite").read_bytes()
    held, results = status(data), read_tree(data / "results")
    assert [held[key]["models"] for key in ("release", "previous")] == [{"fast": 2}, {"fast": 1}]
    assert (held["faults"], held["outbox"]["files"], held["last_sync"]["error"]) == ([], 3, None)
    assert ledger == (data / "ledger.sqlite").read_bytes(), "only the agent may migrate its ledger"
    synced = edge("sync", "--from", "published", "--trust", "signing.pub", "--data-dir", data)
    assert "; 0 bytes fetched" in synced.output

    with Agent(edge_watch=card, edge_upload=bucket, **minio.environment) as agent:
        agent.data_dir = data
        agent.start()
        assert agent.serving() == 2
        write_tree(card, {"DCIM/DJI_0002.PNG": frame(2)})
        wait_for(lambda: len(read_tree(bucket)) > 3 and not status(data)["outbox"]["files"], 60, 0.2)
    uploaded = read_tree(bucket)
    assert version_in(uploaded.pop(max(results).replace("marks.MRK", "DJI_0002.PNG")), 2) == 2
    assert uploaded == results


def test_a_drone_tells_its_next_flight_from_the_last_one_that_it_recorded(unpack, tmp_path):
    unpack("drone")
    data, card = tmp_path / "data", tmp_path / "card"
    before = read_tree(data / "results")
    write_tree(card, {"DCIM/DJI_0001.PNG": frame(3)})  # the card was cleared, but for marks.MRK
    with Agent(edge_watch=card) as agent:
        agent.data_dir = data
        agent.start()
        wait_for(lambda: list(data.glob("results/frames/0003-*/DCIM/DJI_0001.PNG")))
    assert before.items() < read_tree(data / "results").items()
