import tarfile
from pathlib import Path

import pytest

from tests.release.interfaces import only_fast_2


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpacks one of the archives that make_fixtures.py made, and works in its folder."""

    def into_work_folder(name):
        with tarfile.open(Path(__file__).with_name("stored") / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        monkeypatch.chdir(tmp_path)

    return into_work_folder


@pytest.fixture(scope="session")
def released_models(tmp_path_factory):
    return only_fast_2(tmp_path_factory.mktemp("models"))
