import errno
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks import edge_soak
from tests.support.edge import status, sync
from unhaze.errors import ModelError
from unhaze.models.releases import keys
from unhaze.models.releases.publish import Publisher
from unhaze.models.repository import ModelRepository
from unhaze.storage import StorageUnavailableError
from unhaze_edge.base_station import BaseStation
from unhaze_edge.data_folder import AgentRunningError, DataFolder
from unhaze_edge.sync import Sync


@pytest.fixture
def device(tmp_path):
    return tmp_path / "device"


def held(device):
    repository = ModelRepository(device / "models/repository")
    return {name: repository.versions(name) for name in repository.names()}


def test_a_device_takes_only_the_models_it_uses_and_keeps_to_its_choice(base, device):
    for name in "dunet", "uavd-net":
        base.publish(1, name)
    sync(base, device)
    assert held(device) == {"fast": [1]}
    sync(base, device, "--model", "dunet")
    assert "; 0 bytes fetched" in sync(base, device).output
    assert held(device) == {"dunet": [1], "fast": [1]}
    assert "has no model slow" in sync(base, device, "--model", "slow").output


def test_it_keeps_the_previous_version_and_one_that_an_agent_is_held_on(base, device):
    with DataFolder(device).claim():
        DataFolder(device).write_note("agent", {"models": {"fast": 1}})
        for version in 1, 2, 3, 4:
            base.publish(version)
            sync(base, device)
        assert held(device) == {"fast": [1, 3, 4]}
        with pytest.raises(AgentRunningError), DataFolder(device).claim():
            pass
    sync(base, device)
    assert held(device) == {"fast": [3, 4]}


def test_keys_can_be_rotated(base, device, tmp_path):
    sync(base, device)
    public = keys.generate(tmp_path / "new")
    base.publisher = Publisher(
        base.location, keys.read_private(tmp_path / "new"), keys.read_trusted([base.trust])
    )
    base.publish(2)
    assert "not signed by a trusted key" in sync(base, device).output
    assert "fast version 2" in sync(base, device, "--trust", public).output


def test_a_version_that_fails_its_check_on_the_device_is_not_switched_to(base, device, monkeypatch):
    sync(base, device)
    base.publish(2)
    monkeypatch.setattr("unhaze.models.runtime.MAX_DRIFT_LEVELS", -1)
    with pytest.raises(ModelError):
        Sync(DataFolder(device), base.source, [base.trust]).run()
    assert held(device) == {"fast": [1]}


@pytest.fixture
def poor_link(base):
    """A web server that sends `budget` bytes of blobs, `most` at a time, and past the budget falls silent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            data = base.storage.read(self.path.removeprefix("/v1/repository/"))
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.has_ranges else 0
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(data) - start)
            self.end_headers()
            if "blobs" in self.path:
                data = data[: start + min(server.most, server.budget)]
                server.budget -= len(data) - start
            self.wfile.write(data[start:])
            if not server.budget:
                self.rfile.read()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.budget, server.most, server.has_ranges = 10**9, 10**9, True
        server.station = BaseStation(f"http://127.0.0.1:{server.server_port}", None, stall_seconds=0.3)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_link_that_stalls_halfway_leaves_the_old_model_and_resumes(base, device, poor_link, has_ranges):
    sync(base, device)
    total = sum(blob.size for blob in base.publish(2).versions["fast"][2].values())
    syncer, poor_link.budget = Sync(DataFolder(device), poor_link.station, [base.trust]), total // 2
    with pytest.raises(StorageUnavailableError):
        syncer.run()
    assert status(device)["release"] == {"sequence": 1, "models": {"fast": 1}, "whole": True}
    poor_link.budget, poor_link.has_ranges = 10**9, has_ranges
    assert syncer.run().fetched_bytes == total - total // 2
    assert status(device)["release"]["models"] == {"fast": 2}


def test_one_sync_outlasts_a_link_that_keeps_breaking(base, device, poor_link):
    poor_link.most = 1000
    assert Sync(DataFolder(device), poor_link.station, [base.trust]).run().release.defaults == {"fast": 1}


def test_a_kill_at_each_step_leaves_a_whole_model(tmp_path):
    """A real SIGKILL, before each operation on the disk in turn."""
    seen = edge_soak.kill_at_each_step(tmp_path)
    assert len(seen) > 20
    assert seen == sorted(seen) and set(seen) == {2, 3}


def test_a_disk_that_fills_ends_the_sync_with_the_old_model_and_the_next_one_resumes(
    base, device, monkeypatch
):
    def fill(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    sync(base, device)
    total = sum(blob.size for blob in base.publish(2).versions["fast"][2].values())
    with monkeypatch.context() as full:
        full.setattr("os.fsync", fill)
        assert "No space left" in sync(base, device).output
    assert status(device)["release"] == {"sequence": 1, "models": {"fast": 1}, "whole": True}
    assert Sync(DataFolder(device), base.source, [base.trust]).run().fetched_bytes < total
    assert held(device) == {"fast": [1, 2]}
