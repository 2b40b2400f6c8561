"""The results on the device. Each waits until it is uploaded, and only then may make room for another."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unhaze.core.text import printable
from unhaze.storage import LocalStorage, StorageUnavailableError
from unhaze.storage.atomic import flush_folder, make_folder
from unhaze.storage.errors import from_os_errors
from unhaze_edge.ledger import Ledger


class DiskFullError(StorageUnavailableError):
    code = "disk_full"


def count_waiting(ledger: Ledger) -> tuple[int, int]:
    """The files and bytes not yet uploaded."""
    return ledger.run("SELECT count(*), coalesce(sum(size), 0) FROM results WHERE sent = 0")[0]


def refusals(ledger: Ledger) -> dict[str, str]:
    """Why S3 would not take each of the results that it refused."""
    rows = ledger.run("SELECT name, refusal FROM results WHERE sent = 0 AND refusal IS NOT NULL ORDER BY id")
    return {printable(os.fsdecode(name)): cause for name, cause in rows}


class Outbox:
    """It leaves `reserve` bytes of the disk free. Methods raise StorageError."""

    def __init__(self, folder: Path, ledger: Ledger, reserve: int) -> None:
        self.storage = LocalStorage(folder)
        self.is_full = False
        """Whether the latest request for room was refused."""
        self._ledger, self._reserve = ledger, reserve
        self._promised = 0
        self._adopted = False
        self._lock = threading.RLock()

    @contextmanager
    def room(self, size: int) -> Iterator[None]:
        """Keep room for what the block writes, deleting uploaded results if need be. Raises DiskFullError."""
        with self._lock, from_os_errors(self.storage.location):
            self.adopt_strays()
            while shutil.disk_usage(self.storage.root).free - self._promised - size < self._reserve:
                if not self._delete_oldest_sent():
                    self.is_full = True
                    raise DiskFullError(f"the disk is down to its reserve of {self._reserve / 1e6:,.0f} MB")
            self.is_full = False
            self._promised += size
        try:
            yield
        finally:
            with self._lock:
                self._promised -= size

    def add(self, name: str, flushed: Path) -> None:
        """Move a file in, over any result of that name, and queue it."""
        target = self.storage.path(name)
        with self._lock, from_os_errors(name):
            make_folder(target.parent)
            # Queued first, or a power cut could leave new content under a row that says it was sent.
            self._queue(name, flushed.stat().st_size)
            flushed.replace(target)
            flush_folder(target.parent)

    def adopt_strays(self) -> None:
        """Queue the files that the ledger lacks, such as a recording that was cut off. It acts once."""
        with self._lock, from_os_errors(self.storage.location):
            if not self._adopted:
                make_folder(self.storage.root)
                known = {os.fsdecode(name) for (name,) in self._ledger.run("SELECT name FROM results")}
                for entry in self.storage.list():
                    if entry.name not in known:
                        self._queue(entry.name, entry.size)
                self._adopted = True

    def next_waiting(self, after: int, with_refused: bool = True) -> tuple[int, str] | None:
        """The number and name of the first that was queued after that number."""
        with self._lock:  # so that a file which is being added is in its place
            rows = self._ledger.run(
                "SELECT id, name FROM results WHERE sent = 0 AND id > ? AND (? OR refusal IS NULL) "
                "ORDER BY id LIMIT 1",
                after,
                with_refused,
            )
        return next(((number, os.fsdecode(name)) for number, name in rows), None)

    def mark_refused(self, number: int, cause: str) -> None:
        """It goes on waiting, and so is never deleted."""
        self._ledger.run("UPDATE results SET refusal = ? WHERE id = ?", printable(cause), number)

    def mark_sent(self, number: int) -> None:
        """A file that was replaced during its upload has a new number, and so goes on waiting."""
        self._ledger.run("UPDATE results SET sent = 1 WHERE id = ?", number)

    def forget(self, number: int) -> None:
        self._ledger.run("DELETE FROM results WHERE id = ?", number)

    def _queue(self, name: str, size: int) -> None:
        self._ledger.run("REPLACE INTO results (name, size) VALUES (?, ?)", os.fsencode(name), size)

    def _delete_oldest_sent(self) -> bool:
        oldest = self._ledger.run("SELECT id, name FROM results WHERE sent = 1 ORDER BY id LIMIT 1")
        for number, name in oldest:
            self.storage.delete(os.fsdecode(name))
            self.forget(number)
        return bool(oldest)
