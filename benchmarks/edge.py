"""The agent's start and its memory at 1080p, and the library's rate on small frames. Linux only."""

import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import av
import click
import cv2
import numpy as np
import simplejpeg

import unhaze
from benchmarks.frames import hazy_picture, seconds
from tests.support.edge import Agent, sync
from tests.support.publishing import Published
from tests.support.servers import wait_for
from unhaze.core.cpus import usable_cores
from unhaze.models.repository import ModelRepository

_STREAM_FRAMES = 120


def _memory(agent: Agent) -> str:
    """Libraries' code is resident too, although the kernel can drop it and read it again."""
    sizes = dict(re.findall(r"(\w+):\s*(\d+) kB", Path(f"/proc/{agent.pid}/status").read_text()))
    peak, files = (int(sizes[key]) * 1024 / 1e6 for key in ("VmHWM", "RssFile"))
    return f"{peak:.0f} MB, {files:.0f} of them libraries' files"


def _library(scene: np.ndarray) -> None:
    frames = [scene[n : n + 512, n : n + 512].copy() for n in range(0, 500, 10)]
    if np.array_equal(unhaze.dehaze(frames[0]), frames[0]):
        raise click.ClickException("the frame was copied: nothing to time")
    for threads in sorted({1, usable_cores()}):
        with ThreadPoolExecutor(threads) as pool:
            taken = median(seconds(lambda: list(pool.map(unhaze.dehaze, frames))) for _ in range(7))
        click.echo(
            f"| 512×512 through the library, {threads} at a time | {len(frames) / taken:.0f} frames/s |"
        )


def _starts(agent: Agent) -> None:
    times = []
    for _ in range(5):
        times.append(seconds(agent.start))
        agent.stop()
    click.echo(f"| From the command to /readyz | {median(times):.2f} s (slowest {max(times):.2f}) |")


def _frames(agent: Agent, scene: np.ndarray) -> None:
    agent.settings["edge_watch"], jpeg = agent.camera, simplejpeg.encode_jpeg(scene, 95, "RGB", "422")
    agent.camera.mkdir()
    agent.start()
    for number in range(40):
        (agent.camera / f"{number}.jpg").write_bytes(jpeg)
        agent.http.post("/v1/dehaze", content=jpeg).raise_for_status()
    wait_for(lambda: agent.metric("unhaze_pictures_total", outcome="dehazed") == 80, interval=0.2)
    click.echo(f"| Peak memory, 1080p frames by HTTP and from the folder | {_memory(agent)} |")
    agent.stop()


def _stream(agent: Agent, clip: Path) -> None:
    agent.settings["edge_stream"] = clip
    began = time.monotonic()
    agent.start()
    ready = time.monotonic() - began
    with agent.http.stream("GET", "/v1/stream") as preview:
        for _ in preview.iter_raw():
            if time.monotonic() - began > ready + _STREAM_FRAMES / 30 - 1:
                break
    wait_for(lambda: agent.metric("unhaze_stream_frames_total") >= _STREAM_FRAMES - 5, interval=0.5)
    shown, total = (agent.metric("unhaze_stream_frames_total", **only) for only in ({"outcome": "shown"}, {}))
    click.echo(f"| To /readyz, with a stream | {ready:.2f} s |")
    click.echo(f"| 1080p at 30 frames/s, recorded and previewed | {shown:.0f} of {total:.0f} frames |")
    click.echo(f"| Peak memory with that stream | {_memory(agent)} |")


@click.command(help=__doc__)
def main() -> None:
    scene = cv2.resize(hazy_picture(2.1), (1920, 1080))
    click.echo("| | |\n|---|---|")
    _library(scene)
    with Agent() as agent:
        base = Published(agent.folder / "base")
        base.publisher.publish(ModelRepository(_only_fast(agent.folder)))
        sync(base, agent.data_dir)
        _starts(agent)
        _frames(agent, scene)
        _stream(agent, _clip(agent.folder / "clip.mp4", scene))


def _clip(path: Path, scene: np.ndarray) -> Path:
    """As a camera sends it: H.264 at 10 Mbit/s, with a key frame each second."""
    with av.open(str(path), "w") as container:
        video: Any = container.add_stream(
            "libx264", 30, {"preset": "superfast", "b": "10M", "g": "30", "bf": "0"}
        )
        video.height, video.width, _ = scene.shape
        for number in range(_STREAM_FRAMES):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.roll(scene, 4 * number, 1), "rgb24")))
        container.mux(video.encode())
    return path


def _only_fast(folder: Path) -> Path:
    """Publishing checks each model, which is slow for the large ones."""
    shutil.copytree(ModelRepository().root / "fast-field", folder / "models/fast-field")
    return folder / "models"


if __name__ == "__main__":
    main()
