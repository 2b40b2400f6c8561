"""How many frames a second gateways can feed to replicas that only wait. Needs postgres on PATH, and Linux.

The queue, the runner, the wire and PostgreSQL are real. No picture is read, since a gateway reads none.
"""

import asyncio
import multiprocessing
import os
import time
from contextlib import ExitStack, suppress
from multiprocessing.synchronize import Event
from typing import get_args

import click
import psutil

from benchmarks.frames import hazy_jpeg, processor_name
from loadtest.offline import go_offline
from tests.support.servers import Postgres, free_port, wait_for
from unhaze.batch.estimates import EstimateResult, EstimateTask, Steadied
from unhaze.batch.flight_task import FlightResult, FlightTask
from unhaze.core.file_result import FileResult
from unhaze.flights.decision import Decision
from unhaze.flights.first_pass import estimate_frame
from unhaze.pipeline import Dehazer, Options
from unhaze.storage import Entry, open_storage
from unhaze_workers import logs, tuning
from unhaze_workers.jobs import JobRequest, JobStore
from unhaze_workers.messages import decode, encode
from unhaze_workers.replicas import wire
from unhaze_workers.replicas.remote import RemoteProcessor, Replicas
from unhaze_workers.runner import Runner

SIGNER = wire.Signer("a token for this benchmark")
STORAGE = "s3://never-contacted/own"
# What a replica takes for a 20 MP frame's estimate, for its share of steadying, and to write it.
ESTIMATE_SECONDS, STEADY_SECONDS, WRITE_SECONDS = 0.06, 0.003, 0.15


def _serve_replicas(port: int, ready: Event) -> None:
    """Gives every call an answer of the true size, after the true time."""
    estimate = estimate_frame(hazy_jpeg(1), "frame", Dehazer(), Options(), "0" * 32)
    assert estimate
    steadied = Steadied(estimate.fingerprint, "0" * 32, Decision(estimate.field, 5, True).pack())

    def answer(task: object) -> tuple[float, object]:
        if isinstance(task, EstimateTask):
            return ESTIMATE_SECONDS, EstimateResult(task.name, estimate)
        if isinstance(task, FlightTask):
            return STEADY_SECONDS * len(task.estimates), FlightResult(dict.fromkeys(task.estimates, steadied))
        return WRITE_SECONDS, FileResult(
            task.name, "dehazed", size=8_000_000, haze_level=0.3, confidence=0.99
        )

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
                headers = dict(line.split(": ", 1) for line in lines[1:-2])
                body = await reader.readexactly(int(headers["Content-Length"]))
                seconds, result = answer(decode(body, *get_args(wire.Call)).task)
                await asyncio.sleep(seconds)
                parts = encode(result)
                reply = b"".join([*parts, SIGNER.sign_reply(headers[wire.HEADER], parts)])
                head = f"HTTP/1.1 200 OK\r\nContent-Type: {wire.MEDIA_TYPE}\r\nContent-Length: {len(reply)}"
                writer.write(f"{head}\r\n\r\n".encode() + reply)

    async def serve() -> None:
        server = await asyncio.start_server(converse, "127.0.0.1", port, backlog=1024)
        ready.set()
        await server.serve_forever()

    asyncio.run(serve())


def _run_gateway(database: str, port: int, files: int, ready: Event) -> None:
    logs.configure("warning")
    replicas = Replicas(f"http://127.0.0.1:{port}", SIGNER)
    with Runner(JobStore(database, open_storage(STORAGE)), RemoteProcessor(replicas, files)):
        tuning.tune_process()
        ready.set()
        time.sleep(3600)


def _start(stack: ExitStack, target: object, *arguments: object) -> int:
    ready = multiprocessing.Event()
    process = multiprocessing.Process(target=target, args=(*arguments, ready))
    process.start()
    stack.callback(process.kill)
    ready.wait(120)
    return process.pid


def _cpu_seconds(pids: list[int]) -> float:
    """With their children, living or not."""
    family = [each for root in map(psutil.Process, pids) for each in (root, *root.children(recursive=True))]
    return sum(sum(each.cpu_times()[:4]) for each in family)


@click.command(context_settings={"show_default": True}, help=__doc__)
@click.option("--gateways", default=1)
@click.option("--files", default=128, help="Each gateway's UNHAZE_RAY_FILES.")
@click.option("--flights", default=16, help="The folders of the one job.")
@click.option("--frames", default=300, help="In each flight.")
def main(gateways: int, files: int, flights: int, frames: int) -> None:
    go_offline()
    os.environ |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "unused")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    entries = [Entry(f"{flight}/DJI_{n:04}.JPG", 1) for flight in range(flights) for n in range(frames)]
    with Postgres() as postgres, ExitStack() as stack:
        url, port = postgres.new_database(), free_port()
        parties = {
            "the waiting replicas": [_start(stack, _serve_replicas, port)],
            "the gateways": [_start(stack, _run_gateway, url, port, files) for _ in range(gateways)],
            "PostgreSQL": [postgres.pid],
        }
        store = JobStore(url, open_storage(STORAGE))
        job, _ = store.create("ann", JobRequest(Dehazer().pin(Options())))
        store.add_files("ann", job.id, entries)
        before = {name: _cpu_seconds(pids) for name, pids in parties.items()}
        store.start("ann", job.id)
        job = wait_for(lambda: (now := store.get("ann", job.id)).finished and now, 900, 0.25)
        spent = {name: _cpu_seconds(pids) - before[name] for name, pids in parties.items()}
    if job.done != len(entries):
        raise click.ClickException(f"the job did not succeed: {job}")
    rate = job.done / (job.finished_at - job.started_at)
    click.echo(f"{processor_name()}: one job of {job.done:,} frames ran at {rate:.0f} a second")
    for name, seconds in spent.items():
        click.echo(f"  {seconds / job.done * 1e3:.2f} ms of CPU for each frame in {name}")


if __name__ == "__main__":
    main()
