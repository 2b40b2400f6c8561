"""A drone's day, on Python 3.10 for ARM with half of its cores off. Each start is slow, so there are few."""

import signal

import pytest

from tests.platforms.emulators import PATIENCE_SECONDS, Jetson, Served
from tests.platforms.flight import Flight
from tests.support.edge import frame, status, version_in
from tests.support.publishing import Published
from tests.support.servers import wait_for

pytestmark = pytest.mark.timeout(2 * PATIENCE_SECONDS)


@pytest.fixture(scope="module")
def jetson(tmp_path_factory):
    return Jetson(tmp_path_factory.mktemp("board"))


def test_it_is_an_arm_with_cores_off(jetson):
    cores = "os.sysconf('SC_NPROCESSORS_CONF'), os.sysconf('SC_NPROCESSORS_ONLN')"
    facts = f"os.uname().machine, *sys.version_info[:2], {cores}"
    assert jetson.python("-c", f"import os, sys; print({facts})")[0] == "aarch64 3 10 8 4\n"


def test_a_flight_that_is_killed_resumes(jetson, tmp_path):
    flight = Flight(jetson, tmp_path)
    with flight.held_up() as (process, _):
        process.kill()
    flight.finish()


def test_a_drone_syncs_serves_and_watches(jetson, tmp_path):
    base, camera = Published(tmp_path / "base"), tmp_path / "camera"
    base.publish(2)
    camera.mkdir()
    with Served(jetson, "edge", "serve", "--watch", camera) as agent:
        origin = "--from", base.location, "--trust", base.trust
        output, _ = jetson.unhaze("edge", "sync", *origin, "--data-dir", agent.data_dir)
        assert "fast version 2" in output

        agent.start()
        assert agent.serving() == 2
        (camera / "DJI_0001.PNG").write_bytes(frame(1))
        (result,) = wait_for(lambda: [*agent.data_dir.glob("results/frames/*/*.PNG")], PATIENCE_SECONDS, 0.2)
        assert version_in(result.read_bytes(), 1) == 2
        assert status(agent.data_dir)["faults"] == []
        assert agent.stop_with(signal.SIGTERM) == 0, agent.output()
