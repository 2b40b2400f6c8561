"""Jobs on Ray Serve, with MinIO and PostgreSQL on the same cores. Needs both on PATH, Ray, and Linux."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import sqlalchemy as sa

from benchmarks.frames import hazy_jpeg, seconds
from benchmarks.jobs import _await_success, _flight, _scaled_out, _upload
from tests.support.gateway import Gateway
from tests.support.servers import wait_for
from unhaze.client import Client
from unhaze.core.options import Options
from unhaze.storage import open_storage
from unhaze_api.access import Caller
from unhaze_api.gateway import open_gateway
from unhaze_api.settings import Settings
from unhaze_workers.jobs import JobRequest


@click.group(context_settings={"show_default": True}, help=__doc__)
def main() -> None: ...


@main.command()
@click.option("--frames", default=100)
@click.option("--megapixels", default=20.0)
def rate(frames: int, megapixels: float) -> None:
    """A job's rate with `--ray local` beside the gateway's own threads, on the same cores and store.

    The first job on Ray begins with one replica, and pays for starting the others.
    """
    with _flight(frames, megapixels) as src, _scaled_out() as (bucket, settings):
        _upload(src, f"{bucket}/in")
        with Gateway(**settings) as gateway:
            baseline = _time_job(gateway.client(), bucket, "threads")
        click.echo(f"{frames} frames of {megapixels:g} MP in-process: {baseline:.2f} s")
        with Gateway(ray="local", **settings) as gateway:
            for run in ("from one replica", "scaled up"):
                elapsed = _time_job(gateway.client(), bucket, run)
                click.echo(f"On Ray, {run}: {elapsed:.2f} s, which is {baseline / elapsed:.0%} of that rate")
            gateway.terminate().wait()


def _time_job(client: Client, bucket: str, folder: str) -> float:
    return seconds(lambda: _await_success(client, client.submit(f"{bucket}/in", f"{bucket}/{folder}").id))


@main.command()
@click.option("--frames", default=300)
def feeding(frames: int) -> None:
    """What one file of a job on Ray costs the gateway and the database.

    The frames are tiny, since neither sees their pixels.
    """
    with _scaled_out() as (bucket, settings):
        source = open_storage(f"{bucket}/in")
        for number in range(frames):
            source.write(f"DJI_{number:04}.JPG", hazy_jpeg(0.1, number))
        ours = Settings(
            ray="local", ray_files=32, storage=settings["storage"], database_url=settings["database_url"]
        )
        with open_gateway(ours) as gateway:
            jobs, caller = gateway.jobs, Caller("ann", ("s3://",))
            assert jobs
            with _costs() as costs:
                request = JobRequest(
                    gateway.models.activate(Options()), None, f"{bucket}/in", f"{bucket}/out"
                )
                job = jobs.from_prefix(caller, request, None)
                job = wait_for(lambda: (now := jobs.store.get("ann", job.id)).finished and now, 600, 0.5)
    if job.done != frames:
        raise click.ClickException(f"the job did not succeed: {job}")
    click.echo("For each file:")
    for name, cost in costs.items():
        click.echo(f"  {cost / frames:6.2f} {name}")


@contextmanager
def _costs() -> Iterator[dict[str, float]]:
    """The gateway is this process."""
    costs = dict.fromkeys(["statements", "transactions"], 0.0)

    @sa.event.listens_for(sa.Engine, "before_cursor_execute")
    def count(_connection: Any, _cursor: Any, statement: str, *_: Any) -> None:
        costs["statements"] += 1
        costs["transactions"] += statement == "COMMIT"

    [steadying] = (thread.ident or 0 for thread in threading.enumerate() if thread.name == "unhaze-steadying")

    def clocks() -> dict[str, float]:
        return {
            "ms of the gateway's CPU": time.process_time(),
            "ms of that in steadying": time.clock_gettime(time.pthread_getcpuclockid(steadying)),
            "ms of PostgreSQL's CPU": _cpu_seconds("postgres"),
            "ms of Serve's proxy's CPU": _cpu_seconds("ray::ProxyActor"),
        }

    before = clocks()
    yield costs
    costs.update({name: (now - before[name]) * 1e3 for name, now in clocks().items()})


def _cpu_seconds(name: str, pid: str = "self") -> float:
    """Of the processes of this name that descend from `pid`, with their children that have ended."""
    try:
        head, _, rest = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    except OSError:
        return 0
    own = sum(map(int, rest.split()[11:15])) / os.sysconf("SC_CLK_TCK") if head.endswith(f"({name}") else 0
    return own + sum(_cpu_seconds(name, child) for child in children)


if __name__ == "__main__":
    main()
