"""Migrations, wrong URLs and outages."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.support.jobs import current, submit
from tests.support.programs import require_program
from tests.support.servers import Postgres
from unhaze.storage import open_storage
from unhaze_workers.jobs import DatabaseError, DatabaseUnavailableError, JobStore, database
from unhaze_workers.jobs.database import Database
from unhaze_workers.jobs.schema import jobs, metadata


def test_the_migrations_build_the_schema_that_the_code_uses(store):
    with store.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_gateways_may_start_together_on_an_empty_database(store, database_url):
    def start(_):
        other = JobStore(database_url, store.storage)
        submit(other, 1)
        other.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(4)))
    assert len(store.list("ann").items) == 4


def test_a_failed_transaction_changes_nothing(store):
    job = submit(store, 1)
    with pytest.raises(ZeroDivisionError), store.database.write() as connection:
        connection.execute(jobs.delete())
        raise ZeroDivisionError
    assert current(store, job) == job


def test_a_database_from_a_newer_release_is_left_alone(store, database_url):
    with store.database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    older = JobStore(database_url, store.storage)
    with pytest.raises(DatabaseError, match="newer unhaze"):
        older.check()
    older.close()


@pytest.mark.parametrize("url", ["", "jobs.db", "sqlite://", "mysql://ann:hunter2@127.0.0.1/jobs"])
def test_a_wrong_url_is_explained_without_its_password(url):
    with pytest.raises(DatabaseError, match="must be sqlite") as caught:
        Database(url)
    assert "hunter2" not in str(caught.value)


def test_a_store_works_again_after_postgresql_crashes(tmp_path):
    require_program("postgres")
    with Postgres() as server:
        store = JobStore(server.new_database(), open_storage(tmp_path))
        job = submit(store, 1)
        server.stop()
        with pytest.raises(DatabaseUnavailableError):
            store.cancel("ann", job.id)
        server.start()
        assert current(store, job) == job
        store.close()


def test_a_file_that_is_no_database_is_named_as_such_and_kept(tmp_path):
    (tmp_path / "jobs.db").write_text("some notes" * 100)
    with pytest.raises(DatabaseError, match="not a database"):
        JobStore(f"sqlite:///{tmp_path}/jobs.db", open_storage(tmp_path)).check()
    assert (tmp_path / "jobs.db").read_text() == "some notes" * 100


def test_writers_wait_for_a_locked_sqlite_together_and_not_one_after_another(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.5)
    store = JobStore(f"sqlite:///{tmp_path}/jobs.db", open_storage(tmp_path))
    job, together, waits = submit(store, 1), threading.Barrier(20), []

    def cancel(_):
        together.wait()
        with pytest.raises(DatabaseUnavailableError):
            store.cancel("ann", job.id)

    def note(connection, cursor, statement, *_):
        if statement == "BEGIN IMMEDIATE":
            waits.append(cursor.execute("PRAGMA busy_timeout").fetchone()[0] / 1000)

    sa.event.listen(store.database._engine, "before_cursor_execute", note)
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as other, ThreadPoolExecutor(20) as pool:
        other.execute("BEGIN IMMEDIATE")
        list(pool.map(cancel, range(20)))
    assert 0 < sum(waits) < 20 * 0.5 / 4, "the seconds for which SQLite was told to wait, in all"
    assert store.cancel("ann", job.id).status == "cancelled"
    store.close()


@pytest.mark.parametrize("server", ["postgres", "pgbouncer"])
def test_every_transaction_is_ended_by_postgresql_if_its_gateway_freezes(request, server):
    with closing(Database(request.getfixturevalue(server).new_database())) as shared:
        for _ in range(10):  # often enough for psycopg to prepare the statement, if it may
            with shared.write() as connection:
                assert connection.scalar(sa.text("SHOW idle_in_transaction_session_timeout")) == "10s"
