"""The agent as a process, from its first start to a whole flight."""

import shutil
import subprocess
import sys
from contextlib import nullcontext
from stat import S_IMODE

import numpy as np
import pytest
import tritonclient.grpc as triton
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.edge import Agent, edge, frame, status, sync, version_in
from tests.support.gateway import environment, problem
from tests.support.mosaics import read_tiff, write_tiff
from tests.support.pictures import hazy_picture
from tests.support.programs import require_program
from tests.support.publishing import Published, altered, version_seen, write_version
from tests.support.servers import Minio, wait_for
from unhaze.core.options import DECLARED
from unhaze.models.engines import EngineCache
from unhaze.models.releases import keys
from unhaze.models.releases.manifest import sign
from unhaze.models.repository import ModelRepository
from unhaze.storage import open_storage
from unhaze_cli.edge import serve
from unhaze_edge.data_folder import DataFolder


def test_the_whole_story(tmp_path, monkeypatch):
    require_program("minio")
    with Minio() as minio, Agent(**minio.environment) as agent:
        for name, value in minio.environment.items():
            monkeypatch.setenv(name, value)
        bucket = minio.new_bucket()
        base = Published(tmp_path, f"{bucket}/models")
        base.publish(2)
        agent.settings |= {"edge_watch": agent.camera, "edge_upload": f"{bucket}/results"}
        assert sync(base, agent.data_dir).exit_code == 0
        minio.stop()

        agent.camera.mkdir()
        agent.start()
        (agent.camera / "DJI_0001.png").write_bytes(frame(1))
        wait_for(lambda: status(agent.data_dir)["outbox"]["files"] == 1)
        agent.stop()
        (agent.camera / "DJI_0002.png").write_bytes(frame(2))
        agent.start()
        assert agent.serving() == 2
        wait_for(lambda: agent.metric("unhaze_outbox_files") == 2)
        assert sync(base, agent.data_dir, source=tmp_path / "no-stick").exit_code == 1

        minio.start()
        wait_for(lambda: agent.metric("unhaze_outbox_files") == 0, 60, 0.1)
        arrived = open_storage(f"{bucket}/results")
        results = {entry.name.rpartition("/")[2]: arrived.read(entry.name) for entry in arrived.list()}
        assert {name: version_in(data, int(name[7])) for name, data in results.items()} == {
            "DJI_0001.png": 2,
            "DJI_0002.png": 2,
        }
        assert (agent.camera / "DJI_0001.png").read_bytes() == frame(1)
        assert agent.terminate().wait(20) == 0


def test_it_serves_the_packaged_models_then_each_release_and_refuses_bad_ones(base, agent, tmp_path):
    agent.settings["model_repository"] = write_version(tmp_path / "packaged", 5)
    agent.start()
    assert agent.serving() == 5
    first = base.storage.read("manifest.json")
    sync(base, agent.data_dir)
    wait_for(lambda: agent.serving() == 1)
    base.publish(2)
    sync(base, agent.data_dir)
    wait_for(lambda: agent.serving() == 2)

    def refused(code):
        assert sync(base, agent.data_dir).exit_code == 1
        assert status(agent.data_dir)["last_sync"]["error"]["code"] == code
        assert status(agent.data_dir)["release"] == {"sequence": 2, "models": {"fast": 2}, "whole": True}
        assert agent.serving() == 2

    base.publish_spoilt(3, altered)
    refused("altered_file")
    third = base.manifest()
    base.storage.write("manifest.json", sign(third, Ed25519PrivateKey.generate()))
    refused("bad_signature")
    base.storage.write("manifest.json", first)
    refused("replayed_manifest")
    third.versions["fast"][3]["../../../../escaped"] = third.versions["fast"][3]["card.json"]
    base.storage.write("manifest.json", sign(third, keys.read_private(base.key)))
    refused("bad_manifest")
    assert not [*agent.folder.rglob("escaped")]

    picture = hazy_picture(80, 60)
    with triton.InferenceServerClient(agent.grpc_address) as client:
        image = triton.InferInput("image", [1, 60, 80, 3], "UINT8").set_data_from_numpy(picture[np.newaxis])
        assert version_seen(picture, client.infer("fast", [image]).as_numpy("dehazed")[0]) == 2
    assert agent.metric("unhaze_models_sequence") == 2
    assert problem(agent.http.get("/v1/jobs"))[0] == 404
    wait_for(
        lambda: (
            "serving release 2: fast version 2, on cpu" in edge("status", "--data-dir", agent.data_dir).output
        )
    )


@pytest.mark.parametrize("clock", ["@1970-01-01 00:00:05", "+1y"])
def test_a_wrong_clock_changes_nothing(base, agent, clock):
    """Releases come in the order 2, then 1 again: neither a version's number nor a file's time decides."""
    command = [require_program("faketime"), "-m", "-f", clock, "printenv", "LD_PRELOAD"]
    library = subprocess.check_output(command, text=True).strip()
    faked = {"LD_PRELOAD": library, "FAKETIME": clock, "FAKETIME_DONT_FAKE_MONOTONIC": 1, "NO_FAKE_STAT": 1}
    agent.settings |= faked | {"FAKETIME_FORCE_MONOTONIC_FIX": 0, "edge_watch": agent.camera}
    base.publish(2)
    sync(base, agent.data_dir)
    agent.camera.mkdir()
    (agent.camera / "a.png").write_bytes(frame())
    agent.start()
    assert agent.serving() == 2
    assert agent.log()[0]["time"].startswith("1970") == clock.startswith("@")
    [result] = wait_for(lambda: [*agent.data_dir.glob("results/frames/*/a.png")])
    assert version_in(result.read_bytes()) == 2
    base.publisher.rollback()
    arguments = "--from", base.location, "--trust", base.trust, "--data-dir", agent.data_dir
    subprocess.run(
        [sys.executable, "-m", "unhaze_cli", "edge", "sync", *arguments], env=environment(**faked), check=True
    )
    wait_for(lambda: agent.serving() == 1)


def test_the_previous_release_serves_if_the_new_one_no_longer_loads(base, agent):
    sync(base, agent.data_dir)
    network = base.publish(2).versions["fast"][2]["model.onnx"]
    sync(base, agent.data_dir)
    for path in network.name, "repository/fast-field/2/model.onnx":
        (agent.data_dir / "models" / path).write_bytes(bytes(network.size))
    (agent.data_dir / "ledger.sqlite").write_bytes(b"torn" * 1000)
    assert edge("status", "--data-dir", agent.data_dir).exit_code == 1
    stale = agent.data_dir / "engines/fast-0123456789abcdef-Orin"
    stale.mkdir(parents=True)
    kept = EngineCache(stale.parent).folder(
        ModelRepository(agent.data_dir / "models/repository").resolve("fast", 1)
    )
    kept.mkdir()
    agent.start()
    assert agent.serving() == 1
    assert [*stale.parent.iterdir()] == [kept]
    assert agent.metric("unhaze_outbox_files") == 0
    wait_for(lambda: "models" in status(agent.data_dir)["agent"]["faults"])
    sync(base, agent.data_dir)
    wait_for(lambda: agent.serving() == 2)
    assert not status(agent.data_dir)["faults"]


@pytest.mark.parametrize("mode", [None, 0o755], ids=["new", "as 0.1.0 left it"])
@pytest.mark.parametrize("first", ["sync", "serve"])
def test_other_users_cannot_enter_the_data_folder(base, tmp_path, mode, first):
    data = tmp_path / "data"
    if mode:
        data.mkdir(mode)
    if first == "sync":
        sync(base, data)
    with DataFolder(data).claim() if first == "serve" else nullcontext():
        assert S_IMODE(data.stat().st_mode) == (0o750 if mode else 0o700)


def test_the_camera_folder_takes_every_option(agent, tmp_path):
    flags = {flag.name: flag.envvar for flag in serve.params}
    assert all(flags[name].startswith("UNHAZE_EDGE_") for name in DECLARED)
    picture = hazy_picture(80, 60)
    write_tiff(agent.camera / "a.tif", np.dstack([picture, picture]), photometric="minisblack")
    for version in 4, 5:
        agent.settings["model_repository"] = write_version(tmp_path / "models", version)
    options = {"edge_bands": "4,5,6", "edge_model_version": 4, "edge_strength": 0.5}
    agent.settings |= options | {"edge_watch": agent.camera}
    agent.start()
    [result] = map(read_tiff, wait_for(lambda: [*agent.data_dir.glob("results/frames/*/a.tif")]))
    assert (version_seen(picture, result[..., :3]), version_seen(picture, result[..., 3:])) == (0, 2)


def test_the_agent_imports_nothing_that_it_does_not_use():
    code = "import sys, unhaze_cli.edge, unhaze_edge.agent, unhaze_edge.sync; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "ray", "sqlalchemy", "boto3", "av", "rasterio"} & {*imported}


def test_status_of_a_new_device_makes_nothing(tmp_path):
    assert "the packaged ones serve" in edge("status", "--data-dir", tmp_path / "new").output
    assert not (tmp_path / "new").exists()


def test_the_units_are_sound(tmp_path, request):
    analyze = shutil.which("systemd-analyze") or pytest.skip("systemd-analyze is not on PATH")
    for unit in (request.config.rootpath / "edge/systemd").glob("unhaze-*"):
        assert "\nMemoryDenyWriteExecute" not in unit.read_text()
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/unhaze/bin/unhaze", sys.executable))
    verdict = subprocess.run([analyze, "verify", *tmp_path.iterdir()], capture_output=True, text=True)
    assert (verdict.returncode, "unhaze" in verdict.stderr) == (0, False), verdict.stderr
    for service in tmp_path.glob("*.service"):
        subprocess.run([analyze, "security", "--offline=true", "--threshold=25", service], check=True)
