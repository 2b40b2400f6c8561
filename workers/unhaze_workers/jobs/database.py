"""Connections and transactions, the same on SQLite and PostgreSQL."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from unhaze_workers.jobs.errors import DatabaseError, DatabaseUnavailableError

_MIGRATION_LOCK = int.from_bytes(b"unhaze", "big")
# Alembic keeps its context in module globals.
_alembic = threading.Lock()


class Database:
    """`sqlite:///PATH` or `postgresql://...`. It connects and migrates when first used, so may start later.

    Each use raises DatabaseUnavailableError while the database is away, and works again once it is back.
    """

    def __init__(self, url: str) -> None:
        self._engine = _engine(url)
        self._is_sqlite = self._engine.dialect.name == "sqlite"
        # SQLite has one writer, and makes the others sleep and poll. A lock hands over at once.
        self._writer: AbstractContextManager[Any] = threading.Lock() if self._is_sqlite else nullcontext()
        self._migrated = False

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection on which each statement stands alone."""
        self._migrate()
        with _translated(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """One transaction. Lock a job's row before any of its items, so that none deadlock."""
        self._migrate()
        with self._transaction() as connection:
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with _translated(), self._writer, self._engine.connect() as connection:
            # A deferred SQLite transaction fails at once if another process writes after its first read.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self._is_sqlite else "BEGIN")
            yield connection  # on an error, the pool rolls back as it takes the connection
            connection.exec_driver_sql("COMMIT")

    def _migrate(self) -> None:
        if self._migrated:
            return
        try:
            self._upgrade()
        except CommandError as error:
            raise DatabaseError(f"the job database is from a newer unhaze: {error}") from error
        except sa.exc.DBAPIError as error:
            raise DatabaseError(f"the job database cannot be used: {error.orig}") from error
        self._migrated = True

    def _upgrade(self) -> None:
        with self._transaction() as connection:
            if not self._is_sqlite:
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
        connect_args: dict[str, Any] = {"timeout": 10}
        setup = ["PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL"]
    elif url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        url = url.set(drivername="postgresql+psycopg")
        connect_args = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 15_000}
        connect_args |= url.query
        # A frozen gateway must not keep a job's row locked.
        setup = ["SET idle_in_transaction_session_timeout = '10s'"]
    else:
        raise DatabaseError("the database URL must be sqlite:///PATH or postgresql://USER@HOST/NAME")

    try:
        engine = sa.create_engine(
            url,
            connect_args=connect_args,
            isolation_level="AUTOCOMMIT",
            pool_pre_ping=url.drivername != "sqlite",
            pool_timeout=10,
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


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
        away = isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError | sa.exc.TimeoutError)
        if not away and not getattr(error, "connection_invalidated", False):
            raise
        # The cause names hosts and users, so it is for the log and not for the caller.
        raise DatabaseUnavailableError("the job database is not answering") from error
