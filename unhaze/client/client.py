"""What a program calls to use a gateway."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from unhaze.client import transfers
from unhaze.client.connection import Connection, given
from unhaze.client.records import Dehazed, Item, Job
from unhaze.client.transfers import Progress, job_path
from unhaze.core.options import DEFAULT_MODEL
from unhaze.errors import InvalidOptionError, OutputExistsError
from unhaze.storage import LocalStorage, check_portable_name, is_s3

DEFAULT_URL = "http://127.0.0.1:8000"

PathLike = str | os.PathLike[str]


class Client:
    """A gateway at `url`. Threads may share one. Close it, or use it as a context manager.

    While the gateway is busy or away, a call is tried again for up to `patience` seconds. Every method
    raises ServerError, whose `code` is the server's; those that touch local files, StorageError too.
    """

    def __init__(self, url: str = DEFAULT_URL, api_key: str | None = None, *, patience: float = 120) -> None:
        self._connection = Connection(url, api_key, patience)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def models(self) -> list[dict[str, Any]]:
        return self._connection.json("GET", "/v1/models")["models"]

    def dehaze(
        self,
        picture: bytes,
        model: str = DEFAULT_MODEL,
        strength: float = 1.0,
        name: str = "the picture",
        bands: Sequence[int] | None = None,
    ) -> Dehazed:
        """Dehazes an encoded file. `name` is for messages, and tells masks (`*_mask.*`) apart."""
        query = given(model=model, strength=strength, name=name, bands=_as_text(bands))
        response = self._connection.call("POST", "/v1/dehaze", params=query, content=picture)
        return Dehazed.of(response.content, response.headers)

    def dehaze_file(
        self,
        src: PathLike,
        dst: PathLike,
        model: str = DEFAULT_MODEL,
        strength: float = 1.0,
        overwrite: bool = False,
        bands: Sequence[int] | None = None,
    ) -> Dehazed:
        """Raises OutputExistsError if `dst` is the source, or exists and `overwrite` is not set."""
        src, dst = Path(src), Path(dst)
        picture = LocalStorage(src.parent).read(src.name)
        if dst.exists() and (not overwrite or dst.samefile(src)):
            raise OutputExistsError(f"{dst} is the source" if dst.samefile(src) else f"{dst} exists")
        result = self.dehaze(picture, model, strength, src.name, bands)
        LocalStorage(dst.parent).write(dst.name, result.data)
        return result

    def submit(
        self,
        source: PathLike,
        destination: str | None = None,
        *,
        model: str = DEFAULT_MODEL,
        strength: float = 1.0,
        bands: Sequence[int] | None = None,
        video: bool = False,
        independent: bool = False,
        overwrite: bool = False,
        name: str | None = None,
        webhook: str | None = None,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
    ) -> Job:
        """Starts a job on a local file or folder, which is uploaded, or on an s3:// prefix.

        A folder's videos are copied unless `video` is set. `independent` turns steadying off.
        The results go to the s3:// prefix `destination`, or else stay on the server.
        Repeating a call with its `idempotency_key` gives the same job, and uploads only what is missing.
        `progress` counts bytes sent.
        """
        request = given(model=model, strength=strength, name=name, webhook=webhook)
        request |= given(destination=destination, overwrite=overwrite)
        request |= given(bands=_as_text(bands), video=video, independent=independent)
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        if is_s3(os.fspath(source)):
            request["source"] = source
            return Job.of(self._connection.json("POST", "/v1/jobs", json=request, headers=headers))
        path = Path(os.path.abspath(source))  # noqa: PTH100 (resolving a link would change the name)
        folder = LocalStorage(path if path.is_dir() else path.parent)
        entries = list(folder.list() if path.is_dir() else filter(None, [folder.stat(path.name)]))
        if not entries:
            raise InvalidOptionError(
                f"{source} holds no files" if path.exists() else f"{source} does not exist"
            )
        uploads = [{"name": check_portable_name(entry.name), "size": entry.size} for entry in entries]
        request = {"name": path.name[:200], "uploads": uploads} | request
        if not path.is_dir():  # a video that is named by itself is meant, as in `unhaze run`
            request["video"] = True
        job = self._connection.json("POST", "/v1/jobs", json=request, headers=headers)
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

    def delete(self, job_id: str) -> None:
        """Removes the job, its uploads and its results, but nothing under your own s3:// prefixes."""
        self._connection.call("DELETE", job_path(job_id))

    def download(
        self, job_id: str, folder: PathLike, overwrite: bool = False, progress: Progress | None = None
    ) -> list[Path]:
        """Mirrors the results that are ready into `folder`, and returns their paths. `progress` counts files.

        Raises OutputExistsError at a file that is there with other content, unless `overwrite` is set.
        """
        names = [item.name for item in self.items(job_id) if item.status in ("dehazed", "copied")]
        transfers.download(self._connection, job_id, names, LocalStorage(folder), overwrite, progress)
        return [Path(folder, name) for name in names]

    def download_archive(self, job_id: str, path: PathLike, overwrite: bool = False) -> None:
        """Saves a finished job's results as one zip. Raises OutputExistsError."""
        self._save(job_path(job_id, "archive"), Path(path), overwrite)

    def download_report(self, job_id: str, path: PathLike, overwrite: bool = False) -> None:
        """Saves a job's flight report, as it is now, as one HTML file. Raises OutputExistsError."""
        self._save(job_path(job_id, "report"), Path(path), overwrite)

    def _save(self, route: str, path: Path, overwrite: bool) -> None:
        if path.exists() and not overwrite:
            raise OutputExistsError(f"{path} exists")

        def attempt() -> None:
            with self._connection.open("GET", route) as response:
                transfers.save(response, LocalStorage(path.parent), path.name)

        self._connection.persist(attempt)

    def _act(self, job_id: str, action: str) -> Job:
        return Job.of(self._connection.json("POST", job_path(job_id, action)))


def _as_text(bands: Sequence[int] | None) -> str | None:
    return None if bands is None else ",".join(map(str, bands))
