"""What a program calls to use a gateway."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from unhaze.client import transfers
from unhaze.client.connection import Connection, given
from unhaze.client.records import Dehazed, Item, Job
from unhaze.client.transfers import Progress, job_path
from unhaze.core.options import Options
from unhaze.errors import InvalidOptionError, OutputExistsError
from unhaze.storage import Entry, LocalStorage, check_portable_name, is_s3
from unhaze.storage.errors import from_os_errors
from unhaze.storage.guard import guard_sources
from unhaze.storage.single_output import open_output

DEFAULT_URL = "http://127.0.0.1:8000"

PathLike = str | os.PathLike[str]


class Client:
    """A gateway at `url`. Threads may share one. Close it, or use it as a context manager.

    While the gateway is busy or away, a call is tried again for up to `patience` seconds. Every method
    raises ServerError, whose `code` is the server's; those that touch local files, StorageError too.
    `options` are the fields of `Options`, and a wrong one raises InvalidOptionError.
    """

    def __init__(self, url: str = DEFAULT_URL, api_key: str | None = None, *, patience: float = 120) -> None:
        self._connection = Connection(url, api_key, patience)
        self._sources: dict[
            str, dict[str, Path]
        ] = {}  # what each job uploaded, which no download may replace

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def models(self) -> list[dict[str, Any]]:
        return self._connection.json("GET", "/v1/models")["models"]

    def dehaze(self, picture: bytes, *, name: str = "the picture", **options: Any) -> Dehazed:
        """Dehazes an encoded file. `name` is for messages, and tells masks (`*_mask.*`) apart."""
        query = {"name": name, **_chosen(options)}
        response = self._connection.call("POST", "/v1/dehaze", params=query, content=picture)
        return Dehazed.of(response.content, response.headers)

    def dehaze_file(
        self, src: PathLike, dst: PathLike, *, overwrite: bool = False, **options: Any
    ) -> Dehazed:
        """Raises OutputExistsError if `dst` is the source, or exists and `overwrite` is not set."""
        src, dst = Path(src), Path(dst)
        with from_os_errors(f"{src} to {dst}"), open_output(src, dst, overwrite) as output:
            result = self.dehaze(LocalStorage(src.parent).read(src.name), name=src.name, **options)
            output.write(result.data)
        return result

    def submit(
        self,
        source: PathLike,
        destination: str | None = None,
        *,
        independent: bool = False,
        overwrite: bool = False,
        name: str | None = None,
        webhook: str | None = None,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Job:
        """Starts a job on a local file or folder, which is uploaded, or on an s3:// prefix.

        A folder's videos are copied unless `video` is set. `independent` turns steadying off.
        The results go to the s3:// prefix `destination`, or else stay on the server.
        Repeating a call with its `idempotency_key` gives the same job, and uploads only what is missing.
        `progress` counts bytes sent.
        """
        request = given(name=name, webhook=webhook, destination=destination, **_chosen(options))
        request |= {"overwrite": overwrite, "independent": independent}
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        if is_s3(os.fspath(source)):
            request["source"] = source
            return Job.of(self._connection.json("POST", "/v1/jobs", json=request, headers=headers))
        path = Path(os.path.abspath(source))  # noqa: PTH100 (resolving a link would change the name)
        folder, entries = files_to_upload(path)
        uploads = [{"name": check_portable_name(entry.name), "size": entry.size} for entry in entries]
        request = {"name": path.name[:200], "uploads": uploads} | request
        if not path.is_dir():  # a video that is named by itself is meant, as in `unhaze run`
            request["video"] = True
        job = self._connection.json("POST", "/v1/jobs", json=request, headers=headers)
        self._sources[job["id"]] = {entry.name: folder.root / entry.name for entry in entries}
        if not job["awaiting_uploads"]:
            return Job.of(job)
        transfers.upload(self._connection, job, folder, progress)
        return self._act(job["id"], "start")

    def job(self, job_id: str) -> Job:
        return Job.of(self._connection.json("GET", job_path(job_id)))

    def jobs(self) -> Iterator[Job]:
        """This key's jobs, newest first."""
        return map(Job.of, self._connection.pages("/v1/jobs", "jobs"))

    def items(self, job_id: str, status: str | None = None) -> Iterator[Item]:
        """A job's files: all of them, or those of one status, such as "failed"."""
        pages = self._connection.pages(job_path(job_id, "items"), "items", status=status, limit=1000)
        return map(Item.of, pages)

    def wait(
        self, job_id: str, timeout: float | None = None, watch: Callable[[Job], object] | None = None
    ) -> Job:
        """The job once it has finished, well or not. `watch` sees it at each poll. Raises TimeoutError."""
        began = time.monotonic()
        while True:
            job = self.job(job_id)
            if watch:
                watch(job)
            if job.finished:
                return job
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"job {job_id} is still {job.status} after {timeout:g} s")
            time.sleep(min(0.05 + waited / 10, 1))

    def cancel(self, job_id: str) -> Job:
        return self._act(job_id, "cancel")

    def retry(self, job_id: str) -> Job:
        """Runs a finished job again on the files that have no result."""
        return self._act(job_id, "retry")

    def rerun(
        self, job_id: str, *, name: str | None = None, independent: bool = False, **options: Any
    ) -> Job:
        """Starts a new job on the files of this one, with these options, and uploads nothing."""
        query = given(name=name, independent=independent, **_chosen(options))
        headers = {"Idempotency-Key": uuid.uuid4().hex}
        return Job.of(self._connection.json("POST", job_path(job_id, "rerun"), params=query, headers=headers))

    def rename(self, job_id: str, name: str) -> Job:
        return Job.of(self._connection.json("PATCH", job_path(job_id), params={"name": name}))

    def delete(self, job_id: str) -> None:
        """Removes the job, its uploads and its results, but nothing under your own s3:// prefixes."""
        self._connection.call("DELETE", job_path(job_id))
        self._sources.pop(job_id, None)

    def download(
        self, job_id: str, folder: PathLike, overwrite: bool = False, progress: Progress | None = None
    ) -> list[Path]:
        """Saves the results that are ready in `folder`, and returns their paths. `progress` counts files.

        Before it writes anything, it raises OutputExistsError if a file is there with other content and
        `overwrite` is not set, or if a result would replace what this client uploaded.
        """
        ready = (item for item in self.items(job_id) if item.status in ("dehazed", "copied"))
        names = {item.name: item.code not in ("sidecar", "video", "raw") for item in ready}
        storage, sources = LocalStorage(folder), self._sources.get(job_id)
        transfers.download(self._connection, job_id, names, storage, overwrite, progress, sources)
        return [Path(folder, name) for name in names]

    def download_archive(self, job_id: str, path: PathLike, overwrite: bool = False) -> None:
        """Saves a finished job's results as one zip. Raises OutputExistsError."""
        self._save(job_id, "archive", Path(path), overwrite)

    def download_report(self, job_id: str, path: PathLike, overwrite: bool = False) -> None:
        """Saves a job's flight report, as it is now, as one HTML file. Raises OutputExistsError."""
        self._save(job_id, "report", Path(path), overwrite)

    def _save(self, job_id: str, what: str, path: Path, overwrite: bool) -> None:
        sources = self._sources.get(job_id, {}).values()
        guard_sources(sources, [path])
        if os.path.lexists(path) and not overwrite:
            raise OutputExistsError(f"{path} exists: choose another name, or overwrite")
        folder, permissions = LocalStorage(path.parent), transfers.permissions_of(sources)
        transfers.save(self._connection, job_path(job_id, what), folder, path.name, overwrite, permissions)

    def _act(self, job_id: str, action: str) -> Job:
        return Job.of(self._connection.json("POST", job_path(job_id, action)))


def files_to_upload(path: Path) -> tuple[LocalStorage, list[Entry]]:
    """A folder and its files, or one file in its folder. Raises InvalidOptionError if there is none."""
    folder = LocalStorage(path if path.is_dir() else path.parent)
    entries = list(folder.list() if path.is_dir() else filter(None, [folder.stat(path.name)]))
    # macOS keeps a folder's icon under a name that no gateway takes.
    entries = [entry for entry in entries if entry.name.rpartition("/")[2] != "Icon\r"]
    if not entries:
        raise InvalidOptionError(f"{path} holds no files" if path.exists() else f"{path} does not exist")
    return folder, entries


def _chosen(options: Mapping[str, Any]) -> dict[str, Any]:
    """Defaults are not sent, so that a gateway need not know an option that is not used."""
    chosen = Options.parse(options).chosen().items()
    return {name: ",".join(map(str, value)) if isinstance(value, tuple) else value for name, value in chosen}
