"""Kills a sync and its agent at random moments of an update, and checks what the next start serves.

SIGKILL leaves the kernel's cache whole, so this tests the order of the steps, and not a disk's flushing.
The models are the tests' tiny ones, whose version shows in the pixels. Linux only.
"""

import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from itertools import count
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import click

from tests.support.edge import Agent, frame, version_in
from tests.support.publishing import Published, serving
from tests.support.servers import wait_for
from unhaze.deployment import ModelSettings, ServiceDehazer
from unhaze.models.releases.origins import StoredOrigin
from unhaze_edge.data_folder import DataFolder
from unhaze_edge.status import read_status
from unhaze_edge.sync import Sync

_VERSIONS = 9  # beyond it a version would darken the test picture to black


def _sync(data_dir: Path, location: str, trust: Path, ready: Any = None, die_at: int | None = None) -> None:
    steps = count()

    def counted(original: Callable[..., Any]) -> Callable[..., Any]:
        def step(*arguments: Any, **options: Any) -> Any:
            if next(steps) == die_at:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*arguments, **options)

        return step

    if die_at is not None:
        for owner, name in (os, "fsync"), (Path, "replace"), (Path, "rename"), (Path, "unlink"):
            setattr(owner, name, counted(getattr(owner, name)))
    if ready:
        ready.send(None)
    Sync(DataFolder(data_dir), StoredOrigin(location), [trust]).run()


def _start_sync(*arguments: Any) -> BaseProcess:
    """Forked from a process that has imported everything, so that no kill is wasted on imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.edge", "unhaze_edge.sync", "onnxruntime"])
    process = context.Process(target=_sync, args=arguments)
    process.start()
    return process


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise click.ClickException(fault)


def kill_at_each_step(folder: Path) -> list[int]:
    """The version that serves after a kill at each step from version 2 to 3. The next sync must finish."""
    base, seen = Published(folder / "base"), list[int]()
    for version in 1, 2:
        base.publish(version)
        _sync(folder / "start", base.location, base.trust)
    base.publish(3)
    while True:
        home = DataFolder(shutil.copytree(folder / "start", folder / f"cut-{len(seen)}"))
        process = _start_sync(home.root, base.location, base.trust, None, len(seen))
        process.join()
        if process.exitcode == 0:
            return seen
        _require(process.exitcode == -signal.SIGKILL, "the sync failed by itself")
        _require(read_status(home)["release"]["whole"], "a model is damaged")
        with closing(ServiceDehazer(ModelSettings(copy_dir=home.models, poll_seconds=3600))) as dehazer:
            seen.append(serving(dehazer))
        _sync(home.root, base.location, base.trust)
        _require(read_status(home)["release"]["models"] == {"fast": 3}, "the update did not finish")


def soak(folder: Path, kills: int, rng: random.Random) -> Counter[str]:
    outcomes, shots, base, version = Counter[str](), 0, Published(folder / "0"), _VERSIONS
    span = 0.05
    with Agent() as agent:
        home, agent.settings["edge_watch"] = DataFolder(agent.data_dir), agent.camera
        agent.camera.mkdir()
        while sum(outcomes.values()) < kills:
            if version == _VERSIONS:
                agent.stop()
                shutil.rmtree(home.models, ignore_errors=True)
                base, version = Published(folder / str(shots + 1)), 1
                base.publish(version)
                _sync(home.root, base.location, base.trust)
                agent.start()
            base.publish(version + 1)
            (agent.camera / f"{(shots := shots + 1)}.png").write_bytes(frame())
            time.sleep(rng.uniform(0.1, 0.4))  # about when the agent takes that frame
            ours, theirs = multiprocessing.Pipe()
            process = _start_sync(home.root, base.location, base.trust, theirs)
            ours.recv()
            process.join(rng.uniform(0, span))
            process.kill()
            process.join()
            if process.exitcode == 0:  # too late to count
                version, span = version + 1, span * 0.8
                continue
            agent.stop()
            _require(process.exitcode == -signal.SIGKILL, "the sync failed by itself")
            _require(read_status(home)["release"]["whole"], "a model is damaged")
            agent.start()
            served, span = agent.serving(), span * 1.05
            _require(served in (version, version + 1), f"version {served} serves after version {version}")
            outcomes["old" if served == version else "new"] += 1
            version = served
        results = wait_for(lambda: len(found := [*home.results.glob("frames/*/*")]) >= shots and found, 120)
        _require(len(results) == shots, "a frame has two results")
        _require(all(version_in(path.read_bytes()) >= 1 for path in results), "a frame was not dehazed")
        _require(read_status(home)["outbox"]["files"] == shots, "a result is not queued")
    return outcomes


@click.command(context_settings={"show_default": True}, help=__doc__)
@click.option("--kills", default=100)
@click.option("--seed", default=0)
def main(kills: int, seed: int) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        outcomes = soak(Path(folder), kills, random.Random(seed))
    click.echo(
        f"After {kills} kills a verified model served each time: {outcomes['old']} times the old one and "
        f"{outcomes['new']} times the new. Every frame has one whole result, which is queued."
    )


if __name__ == "__main__":
    main()
