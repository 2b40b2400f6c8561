"""Jobs through a real gateway, beside `unhaze run`. They need minio and postgres on PATH."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

import click

from benchmarks.folder import time_run, write_flight
from benchmarks.frames import seconds
from tests.support.gateway import Gateway
from tests.support.servers import Minio, Postgres, wait_for
from unhaze.client import Client
from unhaze.storage import open_storage

_frames = click.option("--frames", default=100)
_megapixels = click.option("--megapixels", default=20.0)


@click.group(context_settings={"show_default": True}, help=__doc__)
def main() -> None: ...


@main.command()
@_frames
@_megapixels
def s3(frames: int, megapixels: float) -> None:
    """A job's rate from prefix to prefix, with MinIO and PostgreSQL on the same cores."""
    with _flight(frames, megapixels) as src, _scaled_out() as (bucket, settings):
        baseline = _baseline(src, frames)
        _upload(src, f"{bucket}/in")
        with Gateway(**settings) as gateway:
            client = gateway.client()
            elapsed = seconds(
                lambda: _await_success(client, client.submit(f"{bucket}/in", f"{bucket}/out").id)
            )
        _report(frames, megapixels, baseline, elapsed)


@main.command()
@click.option("--objects", default=20_000)
def prefix(objects: int) -> None:
    """How soon a large prefix is accepted and listed, and how fast its status answers while it runs."""
    with _scaled_out() as (bucket, settings):
        storage = open_storage(f"{bucket}/in")
        with ThreadPoolExecutor(4) as pool:
            list(
                pool.map(lambda number: storage.write(f"{number // 1000}/{number}.txt", b"x"), range(objects))
            )
        with Gateway(**settings) as gateway:
            client, start = gateway.client(), time.perf_counter()
            job = client.submit(f"{bucket}/in", f"{bucket}/out")
            accepted = time.perf_counter() - start
            waits, listed = [], None
            while listed is None or len(waits) < 200:
                asked = time.perf_counter()
                job = client.job(job.id)
                waits.append((time.perf_counter() - asked) * 1e3)
                if job.total == objects:
                    listed = listed or time.perf_counter() - start
                elif job.finished:
                    raise click.ClickException(f"the job ended early: {job}")
                time.sleep(0.02)
            rate = job.done / (time.perf_counter() - start)
    click.echo(
        f"{objects:,} objects: accepted in {accepted * 1e3:.0f} ms, listed in {listed:.1f} s, "
        f"{rate:.0f} copied a second. Status, of {len(waits)}: median {median(waits):.1f} ms, "
        f"99th percentile {quantiles(waits, n=100)[-1]:.1f} ms, slowest {max(waits):.1f} ms"
    )


@main.command()
def takeover() -> None:
    """How long after a gateway's SIGKILL another has finished the files that it held."""
    with _flight(12, 20) as src, _scaled_out() as (bucket, settings):
        _upload(src, f"{bucket}/in")
        with Gateway(**settings) as doomed, Gateway(**settings) as survivor:
            client = survivor.client()
            job = doomed.client().submit(f"{bucket}/in", f"{bucket}/out")
            wait_for(lambda: client.job(job.id).done)
            doomed.stop()
            click.echo(
                f"The job ended {seconds(lambda: _await_success(client, job.id)):.1f} s after the kill"
            )


@contextmanager
def _flight(frames: int, megapixels: float) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        write_flight(Path(folder, "flight"), frames, megapixels)
        yield Path(folder, "flight")


@contextmanager
def _scaled_out() -> Iterator[tuple[str, dict[str, str]]]:
    """A bucket, and the settings of a gateway that uses it."""
    with Minio() as minio, Postgres() as postgres:
        os.environ.update(minio.environment)
        bucket = minio.new_bucket()
        yield (
            bucket,
            {"storage": f"{bucket}/own", "database_url": postgres.new_database(), **minio.environment},
        )


def _upload(src: Path, url: str) -> None:
    storage = open_storage(url)
    for path in src.iterdir():
        storage.write(path.name, path.read_bytes())
    os.sync()


def _baseline(src: Path, frames: int) -> float:
    elapsed = time_run(src, src.with_name("dehazed"), f"{frames:,} dehazed")
    shutil.rmtree(src.with_name("dehazed"))
    return elapsed


def _await_success(client: Client, job_id: str) -> None:
    job = wait_for(lambda: (now := client.job(job_id)).finished and now, timeout=3600, interval=0.1)
    if job.status != "succeeded":
        raise click.ClickException(f"the job did not succeed: {job}")


def _report(frames: int, megapixels: float, baseline: float, elapsed: float) -> None:
    click.echo(
        f"{frames} frames of {megapixels:g} MP: `unhaze run` between folders {baseline:.2f} s, "
        f"the job {elapsed:.2f} s, which is {baseline / elapsed:.0%} of its rate"
    )


if __name__ == "__main__":
    main()
