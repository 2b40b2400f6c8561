"""The columns of the table. Each opens an interface, and gives a function from a case to what is timed."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import click
import numpy as np
import simplejpeg
from tritonclient.grpc import InferenceServerClient

import unhaze
from benchmarks.table.cases import Case
from tests.support import tensors
from tests.support.edge import Agent
from tests.support.gateway import Gateway
from tests.support.servers import wait_for
from tests.support.triton import Triton
from unhaze.client import Client
from unhaze.models.repository import ModelRepository
from unhaze.storage.atomic import write_atomic

Action = Callable[[Path], object]
"""Dehazes into this empty folder, under the source's own names; or returns an array."""

Interface = Callable[[Case, Path], Action | None]
"""From a case and its input. None if the interface does not have that feature."""

_POLL_SECONDS = 0.01


def _library(case: Case, src: Path) -> Action:
    if case.kind == "pixels":
        array = simplejpeg.decode_jpeg(src.read_bytes())
        return lambda _: unhaze.dehaze(array)
    if case.kind == "flight":
        return lambda folder: unhaze.dehaze_folder(src, folder, **case.options)
    return lambda folder: unhaze.dehaze_file(src, folder / src.name, **case.options)


def _as_text(options: dict[str, Any]) -> dict[str, str]:
    return {name: ",".join(map(str, np.atleast_1d(value))) for name, value in options.items()}


def _command(case: Case, src: Path) -> Action | None:
    flags = [f"--{name}={text}".removesuffix("=True") for name, text in _as_text(case.options).items()]
    command = [Path(sys.executable).with_name("unhaze"), "run", *flags, src]

    def run(folder: Path) -> None:
        subprocess.run(
            [*command, folder if src.is_dir() else folder / src.name], check=True, capture_output=True
        )

    return None if case.kind == "pixels" else run


def _rest(client: Client, case: Case, src: Path) -> Action | None:
    if case.kind != "picture":
        return None
    return lambda folder: client.dehaze_file(src, folder / src.name, **case.options)


def _job(client: Client, case: Case, src: Path) -> Action | None:
    """Upload, work and download."""

    def run(folder: Path) -> None:
        client.download(client.wait(client.submit(src, **case.options).id).id, folder)

    return None if case.kind == "pixels" else run


def _rest_or_job(client: Client, case: Case, src: Path) -> Action | None:
    return _rest(client, case, src) or _job(client, case, src)


@contextmanager
def _served(way: Callable[[Client, Case, Path], Action | None], **settings: str) -> Iterator[Interface]:
    with Gateway(**settings) as gateway, gateway.client() as client:
        yield partial(way, client)
        gateway.terminate().wait()  # so that a Ray of its own has ended before the next timing


@contextmanager
def _grpc() -> Iterator[Interface]:
    def interface(case: Case, src: Path) -> Action | None:
        parameters = _as_text(case.options)
        infer = partial(client.infer, parameters.pop("model", "fast"), parameters=parameters)
        if case.kind == "pixels":
            array = simplejpeg.decode_jpeg(src.read_bytes())
            return lambda _: infer(tensors.pixels(array)).as_numpy("dehazed")[0]

        def run(folder: Path) -> None:
            write_atomic(folder / src.name, infer(tensors.files(src.read_bytes())).as_numpy("dehazed")[0, 0])

        return run if case.kind == "picture" else None

    with Gateway() as gateway, InferenceServerClient(gateway.grpc_address) as client:
        yield interface


@contextmanager
def _triton() -> Iterator[Interface]:
    repository = ModelRepository()
    with (
        Triton(repository.root, load=[f"{name}-field" for name in repository.names()]) as triton,
        _served(_rest_or_job, triton=triton.url) as interface,
    ):
        yield interface


@contextmanager
def _edge() -> Iterator[Interface]:
    """From a file's arrival in the camera's folder to its result in the outbox, with no time to settle."""
    agents: dict[str, Agent] = {}
    rolls = count()

    def interface(case: Case, src: Path) -> Action | None:
        settings = {
            f"edge_{name}": text for name, text in _as_text(case.options).items() if name != "independent"
        }
        steadied = case.kind == "flight" and not case.options.get("independent")
        if case.kind in ("pixels", "video") or steadied:
            return None
        if repr(settings) not in agents:
            running.close()
            agents.clear()
            agent = agents[repr(settings)] = running.enter_context(
                Agent(edge_settle_seconds=1e-3, models_poll_seconds=10, **settings)
            )
            agent.camera.mkdir()
            agent.settings["edge_watch"] = agent.camera
            agent.start()
        return partial(
            _watch, agents[repr(settings)], rolls, sorted(src.iterdir()) if src.is_dir() else [src]
        )

    with ExitStack() as running:
        yield interface


def _watch(agent: Agent, rolls: Iterator[int], sources: list[Path], folder: Path) -> None:
    prefix = f"take{next(rolls)}-"
    for source in sources:
        os.link(source, agent.camera / f"{prefix}{source.name}")
    for source in sources:
        pattern = f"frames/*/{prefix}{source.name}"
        try:
            found = wait_for(
                lambda p=pattern: next((agent.data_dir / "results").glob(p), None), 120, _POLL_SECONDS
            )
        except TimeoutError:
            raise click.ClickException(f"the agent gave no result:\n{agent.output()}") from None
        os.link(found, folder / source.name)


INTERFACES: dict[str, Callable[[], AbstractContextManager[Interface]]] = {
    "Library": partial(nullcontext, _library),
    "Command": partial(nullcontext, _command),
    "REST": partial(_served, _rest),
    "gRPC": _grpc,
    "Job": partial(_served, _job),
    "Ray": partial(_served, _rest_or_job, ray="local"),
    "Triton": _triton,
    "Edge": _edge,
}
