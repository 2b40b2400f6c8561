"""Connections and transactions, the same on SQLite and PostgreSQL."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from unhaze_workers.jobs.ballast import Ballast
from unhaze_workers.jobs.errors import DatabaseError, DatabaseUnavailableError, DiskFullError

T = TypeVar("T")

WAIT_SECONDS = 10

_MIGRATION_LOCK = int.from_bytes(b"unhaze", "big")
_NEARLY_FULL_BYTES = 64 * 1024
# Alembic keeps its context in module globals.
_alembic = threading.Lock()


class Database:
    """`sqlite:///PATH` or `postgresql://...`. It connects and migrates when first used, so may start later.

    Each use raises DatabaseUnavailableError while the database is away, and works again once it is back.
    `file` is SQLite's, and None for PostgreSQL.
    """

    def __init__(self, url: str) -> None:
        self._engine = _engine(url)
        self.file = Path(self._engine.url.database or "") if self._engine.dialect.name == "sqlite" else None
        self._ballast = Ballast(Path(f"{self.file}-ballast")) if self.file else None
        # SQLite has one writer, and makes the others sleep and poll. A lock hands over at once.
        self._writer = threading.Lock()
        self._migrated = False

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection on which each statement stands alone."""
        self._migrate()
        with self._translated(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """One transaction. Lock a job's row before any of its items, so that none deadlock."""
        self._migrate()
        with self._transaction() as connection:
            yield connection

    def even_if_full(self, work: Callable[[], T]) -> T:
        """For the small writes that lead to room being freed. `work` is repeated as ballast is given up."""
        while True:
            try:
                return work()
            except DiskFullError:
                if not (self._ballast and self._ballast.give_up_some()):
                    raise

    def refill_ballast(self) -> None:
        if self._ballast:
            self._ballast.refill()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self._translated(), self._beginning() as statements, self._engine.connect() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)
            yield connection  # on an error, the pool rolls back as it takes the connection
            connection.exec_driver_sql("COMMIT")

    @contextmanager
    def _beginning(self) -> Iterator[list[str]]:
        """The statements that begin a transaction, once it is this thread's turn to."""
        if not self.file:
            # A frozen gateway must not keep a job's row locked. Behind PgBouncer, no setting lasts longer.
            yield ["BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'"]
            return
        # One deadline covers both waits, or the threads in line would each add their own to the next one's.
        deadline = time.monotonic() + WAIT_SECONDS
        if not self._writer.acquire(timeout=WAIT_SECONDS):
            raise sa.exc.TimeoutError("database is locked")
        try:
            left = max(deadline - time.monotonic(), 0.1)
            # A deferred transaction fails at once if another process writes after its first read.
            yield [f"PRAGMA busy_timeout = {left * 1000:.0f}", "BEGIN IMMEDIATE"]
        finally:
            self._writer.release()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            away = isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError | sa.exc.TimeoutError)
            if not away and not getattr(error, "connection_invalidated", False):
                raise
            if self.file and _is_full(self.file, str(getattr(error, "orig", ""))):
                raise DiskFullError("the server's disk is full: delete some jobs") from error
            # The cause names hosts and users, so it is for the log and not for the caller.
            raise DatabaseUnavailableError("the job database is not answering") from error

    def _migrate(self) -> None:
        if self._migrated:
            return
        try:
            self.even_if_full(self._upgrade)
        except CommandError as error:
            raise DatabaseError(f"the job database is from a newer unhaze: {error}") from error
        except sa.exc.DBAPIError as error:
            raise DatabaseError(f"the job database cannot be used: {error.orig}") from error
        self.refill_ballast()
        self._migrated = True

    def _upgrade(self) -> None:
        with self._transaction() as connection:
            if not self.file:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "unhaze_workers.jobs:migrations")
            with _alembic:
                command.upgrade(config, "head")


def _engine(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.make_url("unknown://")  # the text may hold a password, so it is never repeated
    if url.drivername == "sqlite" and url.database and url.database != ":memory:":
        try:
            Path(url.database).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DatabaseError(f"the job database cannot be made: {error}") from error
        connect_args: dict[str, Any] = {"timeout": WAIT_SECONDS}
        setup = ["PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL"]
    elif url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        url = url.set(drivername="postgresql+psycopg")
        connect_args = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 15_000}
        # PgBouncer sends a statement to any server connection, and so not to the one that prepared it.
        connect_args |= {**url.query, "prepare_threshold": None}
        setup = []
    else:
        raise DatabaseError("the database URL must be sqlite:///PATH or postgresql://USER@HOST/NAME")

    try:
        engine = sa.create_engine(
            url,
            connect_args=connect_args,
            isolation_level="AUTOCOMMIT",
            pool_pre_ping=url.drivername != "sqlite",
            pool_timeout=WAIT_SECONDS,
            hide_parameters=True,
        )
    except ImportError as error:
        raise DatabaseError(
            "PostgreSQL needs its driver: install unhaze with its `postgres` extra"
        ) from error

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        for statement in setup:
            connection.execute(statement)

    return engine


def _is_full(file: Path, message: str) -> bool:
    # That is all that SQLite says when it has no room for the index of its log.
    if message == "disk I/O error":
        return shutil.disk_usage(file.parent).free < _NEARLY_FULL_BYTES
    return message == "database or disk is full"
