import re
import threading
import time
from contextlib import closing

import av
import cv2
import numpy as np
import pytest

from tests.support.edge import status, sync
from tests.support.pictures import decode, difference, hazy_picture
from tests.support.publishing import version_seen
from tests.support.rtsp import RtspCamera
from tests.support.servers import wait_for
from tests.support.videos import read_video, write_video
from unhaze.core.options import Options
from unhaze.errors import InvalidOptionError
from unhaze_edge.live.camera import Camera, CameraError, Pace, Shot
from unhaze_edge.live.recorder import Recorder
from unhaze_edge.live.stream import Stream
from unhaze_edge.outbox import Outbox, count_waiting

PICTURE = hazy_picture(160, 120)


def previewed(agent, headers):
    with agent.http.stream("GET", "/v1/stream", headers=headers) as response:
        assert response.headers["Content-Type"] == "multipart/x-mixed-replace; boundary=frame"
        data = b""
        for chunk in response.iter_raw():
            if part := re.match(rb"--frame\r\n.*?\r\n\r\n(.*?)\r\n--frame", data := data + chunk, re.DOTALL):
                return decode(part[1])
    raise AssertionError("the preview ended")


def test_an_rtsp_camera_is_previewed_and_recorded_through_a_hang_up_an_update_and_a_power_cut(base, agent):
    key = {"Authorization": "Bearer pilot-0123456789abcdef"}
    sync(base, agent.data_dir)
    with closing(RtspCamera(PICTURE, frames=50)) as camera:
        agent.settings["edge_stream"] = f"rtsp://admin:hunter2@{camera.address}/main"
        agent.settings["api_keys"] = "pilot-0123456789abcdef"
        agent.start()
        assert agent.http.get("/v1/stream").status_code == 401
        assert version_seen(PICTURE, previewed(agent, key)) == 1
        base.publish(3)
        sync(base, agent.data_dir)
        wait_for(lambda: version_seen(PICTURE, previewed(agent, key)) == 3)
        shown = agent.metric("unhaze_stream_frames_total", key, outcome="shown")
        wait_for(
            lambda: (
                camera.calls > 1
                and agent.metric("unhaze_stream_frames_total", key, outcome="shown") > shown + 30
            ),
            interval=0.1,
        )
        agent.stop()
    files = sorted(agent.data_dir.glob("results/recordings/*/*.mp4"))
    versions = [version_seen(PICTURE, read_video(path)[-1].to_ndarray(format="rgb24")) for path in files]
    assert versions == [1, 3]
    assert "hunter2" not in agent.output()
    assert status(agent.data_dir)["outbox"]["files"] == 1


def stream_of(camera, dehazer, count, show=lambda encode: None, stopping=None, strength=1.0):
    return Stream(camera, lambda: dehazer.estimator(Options()), strength, None, show, count, stopping)


def test_a_slow_agent_drops_frames_and_still_shows_the_last(fixed_dehazer, tmp_path):
    frames = [PICTURE] * 19 + [PICTURE[::-1].copy()]
    camera = Camera(str(write_video(tmp_path / "a.mp4", frames).rename(tmp_path / "10:30.mp4")), {})
    outcomes, shown, stopping = [], [], threading.Event()

    def show(encode):
        shown.append(decode(encode()))
        time.sleep(0.15)

    stream = stream_of(camera, fixed_dehazer, outcomes.append, show, stopping, strength=0)
    threads = [threading.Thread(target=work) for work in (stream.read, stream.dehaze)]
    for thread in threads:
        thread.start()
    wait_for(lambda: len(outcomes) == len(frames))
    stopping.set()
    for thread in threads:
        thread.join()
    assert outcomes.count("dropped") >= 10
    assert (
        difference(*(cv2.resize(a, (8, 6), interpolation=cv2.INTER_AREA) for a in (shown[-1], frames[-1])))
        < 2
    )


@pytest.mark.parametrize("layout", ["yuyv422", "yuvj422p", "yuvj420p", "nv12", "rgb24", "yuv420p10le"])
def test_each_kind_of_frame_that_cameras_give_keeps_its_colours(fixed_dehazer, layout):
    shown, picture = [], np.full((120, 160, 3), (200, 130, 110), np.uint8)
    picture[0] = 120
    frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(format=layout)
    stream_of(None, fixed_dehazer, lambda outcome: None, shown.append)._dehaze(Shot(frame, 0))
    assert np.abs(decode(shown[0]())[60, 80] - (2.0 * picture[60, 80] - 204)).max() <= 6


def test_a_backlog_counts_as_lag_but_a_drifting_camera_clock_does_not():
    pace = Pace(is_file=False)
    assert max(pace.lag(n / 30, n / 29 - 0.02, n / 29) for n in range(3000)) == pytest.approx(0)
    assert pace.lag(100, 2999 / 29 + 2, 2999 / 29 + 2) == pytest.approx(2, abs=0.05)
    assert pace.lag(0, 106, 106) == 0  # the camera has started again


def test_a_camera_that_is_absent_or_of_another_kind_is_named(tmp_path):
    with pytest.raises(CameraError, match=r"gone\.mp4: No such file"):
        Camera(str(tmp_path / "gone.mp4"), {}).play(print, print, threading.Event())
    with pytest.raises(InvalidOptionError, match="ftp://localhost/a is not"):
        Camera("ftp://me:secret@localhost/a", {})


def test_a_recording_is_cut_into_files_pauses_on_a_full_disk_and_is_queued_after_a_cut(outbox, ledger, disk):
    recorder = Recorder(outbox, segment_seconds=2)
    for number in range(90):
        disk.size = 0 if 50 <= number < 70 else 10**9
        recorder.write(av.VideoFrame.from_ndarray(PICTURE, "rgb24").reformat(format="yuv420p"), number / 10)
        assert bool(recorder.error) == (50 <= number < 70)
    lengths = [len(read_video(outbox.storage.path(entry.name))) for entry in outbox.storage.list()]
    assert lengths[:3] == [20, 20, 10] and lengths[3] >= 14
    assert count_waiting(ledger)[0] == 3
    Outbox(outbox.storage.root, ledger, 0).adopt_strays()
    assert count_waiting(ledger)[0] == 4
    recorder.close()
