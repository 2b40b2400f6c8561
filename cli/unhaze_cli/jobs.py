"""`unhaze jobs`: batch jobs on a gateway."""

import json
import shlex
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import wraps
from itertools import islice
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from unhaze.client import Client, Item, Job
from unhaze.client.client import DEFAULT_URL, files_to_upload
from unhaze.client.transfers import Progress
from unhaze.core.options import Options
from unhaze.core.text import printable
from unhaze.errors import InputError, TemporaryError
from unhaze.storage import StorageDeniedError, is_s3
from unhaze.storage.guard import guard_sources, guard_spellings, guard_trees
from unhaze_cli.options import dehazing_options
from unhaze_cli.run import escape_what_cannot_be_encoded

job_argument = click.argument("job_id", metavar="JOB")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
wait_option = click.option("--wait", is_flag=True, help="Wait for the end, and exit 1 unless it succeeded.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace other files of the same names.")


def with_client(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that say which gateway to call, and passes its client first."""

    @click.option("--url", envvar="UNHAZE_URL", show_envvar=True, default=DEFAULT_URL, help="The gateway.")
    @click.option("--api-key", envvar="UNHAZE_API_KEY", show_envvar=True, help="Its key, if it needs one.")
    @wraps(function)
    def connected(url: str, api_key: str | None, **arguments: Any) -> None:
        with Client(url, api_key) as client:
            function(client, **arguments)

    return connected


@click.group("jobs")
def command() -> None:
    """Send flights to a gateway, follow them, and fetch the results."""
    escape_what_cannot_be_encoded()


@command.command()
@click.argument("src")
@click.argument("dst", required=False)
@dehazing_options
@click.option("--independent", is_flag=True, help="Dehaze each frame alone, without steadying its flight.")
@click.option("--name", help="What to call the job; by default, the folder's name.")
@click.option("--webhook", metavar="URL", help="Where the gateway reports that the job has finished.")
@click.option(
    "--idempotency-key", help="Repeat the command with this to resume it, and not make a second job."
)
@wait_option
@overwrite_option
@json_option
@with_client
def submit(
    client: Client, src: str, dst: str | None, options: Options, wait: bool, as_json: bool, **request: Any
) -> None:
    """Start a job on SRC, and print its id.

    SRC is a file or folder to upload, or an s3:// prefix that the gateway reads. DST is an s3:// prefix
    that the gateway writes; or a folder or .zip, in which case the command waits and downloads the results.
    """
    if not is_s3(src) and not Path(src).exists():
        raise click.UsageError(f"{src} does not exist")
    local = Path(dst) if dst and not is_s3(dst) else None
    if local and not is_s3(src):
        try:
            _guard(Path(src), local)
        except InputError as error:
            raise click.UsageError(printable(str(error))) from error
    key = request["idempotency_key"] = request["idempotency_key"] or uuid.uuid4().hex
    with _offering_to_resume(key), _bar("Uploading", "B") as progress:
        job = client.submit(src, None if local else dst, progress=progress, **request, **options.chosen())
    if not as_json:
        click.echo(job.id)
    if wait or local:
        job = _wait(client, job)
    if local:
        _download(client, job, local, request["overwrite"])
    if as_json:
        click.echo(_json(asdict(job)))
    if wait or local:
        _conclude(client, job)


@command.command("list")
@click.option("--limit", default=50, type=click.IntRange(1), help="The most jobs to show.")
@json_option
@with_client
def list_(client: Client, limit: int, as_json: bool) -> None:
    """List your jobs, newest first."""
    jobs = list(islice(client.jobs(), limit))
    click.echo(_json([asdict(job) for job in jobs]) if as_json else "\n".join(map(_line, jobs)) or "No jobs.")


@command.command()
@job_argument
@click.option("--items", is_flag=True, help="Show every file, not only those that need a look.")
@wait_option
@json_option
@with_client
def status(client: Client, job_id: str, items: bool, wait: bool, as_json: bool) -> None:
    """Show how far a job is, its verdict, and which files need a look."""
    job = _wait(client, client.job(job_id)) if wait else client.job(job_id)
    if as_json:
        click.echo(_json(asdict(job) | ({"items": list(map(asdict, client.items(job_id)))} if items else {})))
    else:
        click.echo("\n".join(_report(client, job, every_file=items)))
    if wait and job.status != "succeeded":
        raise SystemExit(1)


@command.command()
@job_argument
@with_client
def cancel(client: Client, job_id: str) -> None:
    """Stop a job, keeping the results that it has."""
    click.echo(_line(client.cancel(job_id)))


@command.command()
@job_argument
@wait_option
@with_client
def retry(client: Client, job_id: str, wait: bool) -> None:
    """Run a finished job again on the files that have no result."""
    job = client.retry(job_id)
    if wait:
        _conclude(client, _wait(client, job))
    else:
        click.echo(_line(job))


@command.command()
@job_argument
@click.argument("dst", type=click.Path(path_type=Path))
@overwrite_option
@with_client
def download(client: Client, job_id: str, dst: Path, overwrite: bool) -> None:
    """Wait for a job, and save its results in DST, a folder or a .zip."""
    job = _wait(client, client.job(job_id))
    _download(client, job, dst, overwrite)
    _conclude(client, job)


@command.command()
@job_argument
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@overwrite_option
@with_client
def report(client: Client, job_id: str, file: Path, overwrite: bool) -> None:
    """Save a job's flight report, as it is now, as one HTML file."""
    client.download_report(job_id, file, overwrite)


@command.command()
@job_argument
@with_client
def delete(client: Client, job_id: str) -> None:
    """Remove a job, with its uploads and results. Your own s3:// prefixes are left as they are."""
    client.delete(job_id)


def _guard(src: Path, dst: Path) -> None:
    """Refuses before the upload what would be refused after it."""
    folder, entries = files_to_upload(src)
    names = [entry.name for entry in entries]
    sources = [folder.root / name for name in names]
    if src.is_dir():
        guard_trees(src, dst, sources)
    outputs = [dst] if _is_zip(dst) else [dst / name for name in names]
    guard_sources(sources, outputs, {(folder.root / name).parent for name in names} if src.is_dir() else ())
    if not _is_zip(dst):
        guard_spellings(dst, names)


def _is_zip(dst: Path) -> bool:
    return dst.suffix.lower() == ".zip"


@contextmanager
def _offering_to_resume(key: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, TemporaryError, StorageDeniedError):
        click.echo(f"To carry on, repeat the command with --idempotency-key {shlex.quote(key)}", err=True)
        raise


@contextmanager
def _bar(label: str, unit: str) -> Iterator[Progress]:
    with tqdm(desc=label, unit=unit, unit_scale=unit == "B", disable=None, leave=False) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show


def _is_estimating(job: Job) -> bool:
    return job.stage == "surveying" and not job.finished


def _wait(client: Client, job: Job) -> Job:
    with _bar("Estimating", "file") as progress:
        while _is_estimating(job):
            progress(job.total - job.to_survey, job.total)
            time.sleep(0.25)
            job = client.job(job.id)
    with _bar("Dehazing", "file") as progress:
        return client.wait(job.id, watch=lambda seen: progress(seen.done + seen.failed, seen.total))


def _download(client: Client, job: Job, dst: Path, overwrite: bool) -> None:
    if _is_zip(dst):
        client.download_archive(job.id, dst, overwrite)
    else:
        with _bar("Downloading", "file") as progress:
            client.download(job.id, dst, overwrite, progress)


def _conclude(client: Client, job: Job) -> None:
    click.echo("\n".join(_report(client, job)), err=True)
    if job.status != "succeeded":
        raise SystemExit(1)


def _report(client: Client, job: Job, every_file: bool = False) -> Iterator[str]:
    yield _line(job)
    if job.message:
        yield f"  {printable(job.message)}"
    if job.verdict:
        yield f"  {job.verdict}" + (f", {job.doubtful:,} doubtful" if job.doubtful else "")
    unjudged = 0
    for item in client.items(job.id):
        unjudged += item.may_be_hazy
        if every_file or item.status == "failed" or item.doubtful or item.warnings:
            yield printable(f"  {item.name}: {_outcome(item)}")
    if unjudged:
        yield f"  {unjudged:,} copied without being judged, and still as hazy as before: see `status --items`"


def _outcome(item: Item) -> str:
    haze = "" if item.haze_level is None else f", haze {item.haze_level:.2f}"
    doubt = f", doubtful at {item.confidence:.0%} confidence" if item.doubtful else ""
    remarks = "; ".join(filter(None, (item.message, *item.warnings)))
    return f"{item.status}{haze}{doubt}" + (f" ({remarks})" if remarks else "")


def _line(job: Job) -> str:
    state = "awaiting uploads" if job.awaiting_uploads else job.status
    if _is_estimating(job):
        state = f"estimating, {job.to_survey} left"
    files = f"{job.done} of {job.total} done" + (f", {job.failed} failed" if job.failed else "")
    name = printable(job.name or job.source or "")
    return (
        f"{job.id}  {job.created_at.astimezone():%Y-%m-%d %H:%M}  {state:<21}  {files:<26}  {name}".rstrip()
    )


def _json(value: object) -> str:
    return json.dumps(value, default=lambda moment: moment.isoformat())
