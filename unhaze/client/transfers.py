"""A job's files, up and down: several at a time, each tried again on its own, none held in memory."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar
from urllib.parse import quote

from unhaze.client.connection import Connection, ServerError
from unhaze.core.text import printable
from unhaze.errors import OutputExistsError
from unhaze.storage import LocalStorage, Storage, StorageError
from unhaze.storage.guard import guard_sources, guard_spellings
from unhaze.storage.scratch import ORDINARY, Permissions
from unhaze.storage.stale_sidecars import refuse_misplacing, set_aside, sidecar_names

log = logging.getLogger(__name__)

T = TypeVar("T")

Progress = Callable[[int, int], object]
"""Called with how much is done, and how much there is in all."""

PARALLEL = 4


def job_path(job_id: str, *rest: str) -> str:
    return "/".join(["/v1/jobs", quote(job_id, safe=""), *map(quote, rest)])


def upload(
    connection: Connection, job: dict[str, Any], folder: Storage, progress: Progress | None = None
) -> None:
    """Sends the files that `job`, as the server described it, still waits for. Progress is in bytes."""
    direct, stopping = True, threading.Event()

    def put(url: str, wanted: dict[str, Any]) -> None:
        with folder.open(wanted["name"]) as file:
            if file.size != wanted["size"]:
                raise StorageError(f"{wanted['name']}: its size has changed since the job was made")
            length = {"Content-Length": str(file.size)}
            with connection.open("PUT", url, length, content=_until(stopping, file)) as response:
                response.read()

    def send(wanted: dict[str, Any]) -> int:
        nonlocal direct
        if direct and wanted["presigned"]:
            try:
                put(wanted["url"], wanted)
                return wanted["size"]
            except ServerError:  # the store may be out of our reach, or the URLs expired
                direct = False
        connection.persist(partial(put, job_path(job["id"], "files", wanted["name"]), wanted), stopping)
        return wanted["size"]

    _run(send, job["uploads"], sum(wanted["size"] for wanted in job["uploads"]), progress, stopping)


def download(
    connection: Connection,
    job_id: str,
    names: Mapping[str, bool],
    folder: LocalStorage,
    overwrite: bool,
    progress: Progress | None = None,
    sources: Mapping[str, Path] | None = None,
) -> None:
    """Fetches these results, each whole or not at all. Progress is in files.

    `names` says of each whether it is a picture, and `sources` are the job's files on this machine. What is
    in the folder is judged before anything is written, so that a refusal leaves no mix of two flights.
    """
    sources, stopping = sources or {}, threading.Event()
    guard_sources(sources.values(), map(folder.path, names))
    guard_spellings(folder.root, list(names))
    same: set[str] = set()

    def compare(name: str) -> int:
        with connection.open("GET", job_path(job_id, "files", name)) as response, folder.open(name) as file:
            chunks = _until(stopping, response.iter_bytes())
            if all(file.read(len(chunk)) == chunk for chunk in chunks) and not file.read(1):
                same.add(name)
                return 1
        if overwrite:
            return 0
        raise OutputExistsError(
            f"{folder.path(name)} exists, and is not this job's result: choose another folder, or overwrite"
        )

    present = [entry.name for entry in folder.find(list(names))]
    _run(
        lambda name: connection.persist(partial(compare, name), stopping),
        present,
        len(names),
        progress,
        stopping,
    )
    wanted = [name for name in names if name not in same]
    stale = _stale_sidecars(folder, [name for name in wanted if names[name]], names)
    if not overwrite:
        refuse_misplacing(folder, stale)
    for name in stale:
        if folder.stat(name):  # a disk that ignores case finds one file under two spellings
            log.warning("%s", printable(set_aside(folder, name)))

    def get(name: str) -> int:
        permissions = permissions_of([sources[name]] if name in sources else [])
        save(connection, job_path(job_id, "files", name), folder, name, overwrite, permissions, stopping)
        return 1

    folder.sweep()
    _run(get, wanted, len(names), progress, stopping, done=len(same))


def _stale_sidecars(folder: LocalStorage, pictures: Sequence[str], results: Mapping[str, bool]) -> list[str]:
    """What lies beside these pictures' names, and is no result of the job."""
    found = {entry.name: entry for picture in pictures for entry in folder.find(sidecar_names(picture))}
    ours = {(name.lower(), entry.stamp) for name, entry in found.items() if name in results}
    return [name for name, entry in found.items() if (name.lower(), entry.stamp) not in ours]


def permissions_of(sources: Iterable[Path]) -> Permissions:
    """For a file that must be no more readable than any of these that are still there."""
    permissions = ORDINARY
    for source in sources:
        with suppress(OSError):
            permissions &= Permissions.of(source.stat())
    return permissions


def save(
    connection: Connection,
    route: str,
    folder: LocalStorage,
    name: str,
    overwrite: bool,
    permissions: Permissions,
    stopping: threading.Event | None = None,
) -> None:
    def attempt() -> None:
        with (
            connection.open("GET", route) as response,
            folder.create(name, None, overwrite, permissions) as file,
        ):
            for chunk in _until(stopping or threading.Event(), response.iter_bytes()):
                file.write(chunk)

    connection.persist(attempt, stopping)


def _until(stopping: threading.Event, chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        if stopping.is_set():
            raise CancelledError
        yield chunk


def _run(
    move: Callable[[T], int],
    files: Sequence[T],
    total: int,
    progress: Progress | None,
    stopping: threading.Event,
    done: int = 0,
) -> None:
    """At the first failure, or at Ctrl-C, `stopping` is set for the transfers under way."""
    pool = ThreadPoolExecutor(PARALLEL)
    finished: SimpleQueue[Future[int]] = SimpleQueue()
    try:
        for file in files:
            pool.submit(move, file).add_done_callback(finished.put)
        left = len(files)
        while left:
            with suppress(Empty):  # on Windows, Ctrl-C does not end a wait that has no timeout
                done, left = done + finished.get(timeout=0.2).result(), left - 1
                if progress:
                    progress(done, total)
    except BaseException:
        stopping.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
