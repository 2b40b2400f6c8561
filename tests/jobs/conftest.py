import pytest

from tests.support.pgbouncer import PgBouncer
from tests.support.programs import require_program
from unhaze.storage import open_storage
from unhaze_workers.jobs import JobQueue, JobStore


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    require_program("pgbouncer")
    with PgBouncer(postgres) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/jobs.db"
    return request.getfixturevalue(request.param).new_database()


@pytest.fixture
def store(database_url, tmp_path):
    store = JobStore(database_url, open_storage(tmp_path / "files"))
    yield store
    store.close()


@pytest.fixture
def queue(store):
    return JobQueue(store.database)
