"""What the agent has done, in SQLite: the camera's files that it took, and the results that it has sent."""

import logging
import sqlite3
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

from unhaze.storage import StorageError, StorageUnavailableError

log = logging.getLogger(__name__)

# Each brings a ledger from one format to the next, and the first makes it.
# Names are BLOBs, since a file's name need not be UTF-8. Rows are ordered by id, never by time.
_MIGRATIONS = (
    """
    CREATE TABLE rolls (id INTEGER PRIMARY KEY, tag TEXT NOT NULL);
    CREATE TABLE sources (
        name BLOB PRIMARY KEY, roll INTEGER NOT NULL, take INTEGER NOT NULL, stamp TEXT NOT NULL,
        status TEXT NOT NULL, size INTEGER NOT NULL, fingerprint TEXT NOT NULL, message TEXT NOT NULL
    );
    CREATE TABLE results (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB NOT NULL UNIQUE, size INTEGER NOT NULL,
        sent INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX results_by_state ON results (sent, id);
    """,
    """
    ALTER TABLE results ADD COLUMN refusal TEXT;
    ALTER TABLE sources ADD COLUMN is_picture INTEGER NOT NULL DEFAULT 0;
    UPDATE sources SET is_picture = status = 'dehazed' OR lower(substr(CAST(name AS TEXT), -4))
        IN ('.jpg', 'jpeg', '.png', 'webp', '.tif', 'tiff', '.dng', '.mp4', '.mov');
    """,
)
FORMAT = len(_MIGRATIONS)


class Ledger:
    """Safe to share between threads. It opens at first use, so that a full disk does not stop a start.

    Only the folder's agent is its `owner`, which makes the file, migrates it, and begins a new one if it is
    damaged. Anyone else reads a copy of the ledger as it was at first use.
    """

    def __init__(self, path: Path, owner: bool = False) -> None:
        self._path, self._owner = path, owner
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def run(self, statement: str, *values: Any) -> list[Any]:
        """The rows of one statement, which is on the disk when this returns. Raises StorageError."""
        with self._lock:
            try:
                self._connection = self._connection or self._open()
                return self._connection.execute(statement, values).fetchall()
            except (sqlite3.Error, OSError) as error:
                raise StorageUnavailableError(f"{self._path}: {error}") from error

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _open(self) -> sqlite3.Connection:
        try:
            return self._connect()
        except sqlite3.DatabaseError as error:
            if not self._owner or type(error) is not sqlite3.DatabaseError:  # its subclasses are not damage
                raise
            log.error("the ledger is damaged, so files are taken and sent again", extra={"cause": str(error)})
            for suffix in ("-wal", "-shm"):
                self._path.with_name(self._path.name + suffix).unlink(missing_ok=True)
            self._path.replace(self._path.with_suffix(".damaged"))
            return self._connect()

    def _connect(self) -> sqlite3.Connection:
        path = self._path if self._owner else ":memory:"
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            if not self._owner and self._path.exists():
                with closing(sqlite3.connect(self._path)) as stored:
                    stored.backup(connection)
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise StorageError(f"{self._path} was written by a newer unhaze")
            if self._owner:
                connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
                if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                    raise sqlite3.DatabaseError("it fails its check")
            for number, script in enumerate(_MIGRATIONS[found:], found + 1):
                connection.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT")
        except BaseException:
            connection.close()
            raise
        return connection
