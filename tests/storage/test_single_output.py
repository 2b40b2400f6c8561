"""One file written from another, as `dehaze_file` does in the library and in the client."""

import os
import stat

import pytest

from tests.support.runs import read_tree
from unhaze.errors import OutputExistsError
from unhaze.storage.errors import SourceChangedError
from unhaze.storage.single_output import open_output


@pytest.fixture
def source(tmp_path):
    (tmp_path / "a.tif").write_bytes(b"source")
    return tmp_path / "a.tif"


def write(source, target, overwrite=False, meanwhile=lambda: None):
    with open_output(source, target, overwrite) as file:
        file.write(b"result")
        meanwhile()


def test_the_source_is_never_written_over(source, tmp_path):
    (tmp_path / "link.tif").symlink_to(source)
    for first, second in [(source, source), (source, tmp_path / "link.tif"), (tmp_path / "link.tif", source)]:
        with pytest.raises(OutputExistsError, match="source"):
            write(first, second, overwrite=True)
    assert source.read_bytes() == b"source"


def test_a_file_that_is_there_or_appears_meanwhile_needs_overwrite(source, tmp_path):
    target = tmp_path / "new/b.tif"
    for _ in ("appears", "is there"):
        with pytest.raises(OutputExistsError, match="exists"):
            write(source, target, meanwhile=lambda: target.write_bytes(b"theirs"))
        assert read_tree(target.parent) == {"b.tif": b"theirs"}
    write(source, target, overwrite=True)
    assert read_tree(target.parent) == {"b.tif": b"result"}


def test_a_source_that_changes_meanwhile_gives_nothing(source, tmp_path):
    with pytest.raises(SourceChangedError):
        write(source, tmp_path / "b.tif", meanwhile=lambda: source.write_bytes(b"another"))
    assert read_tree(tmp_path) == {"a.tif": b"another"}


def test_another_pictures_sidecars_are_set_aside_and_the_sources_own_stay(source, tmp_path, caplog):
    for name, data in {"a.tfw": b"here", "b.tfw": b"here", "b.wld": b"far", "b.tif.ovr": b"old"}.items():
        (tmp_path / name).write_bytes(data)
    with pytest.raises(OutputExistsError, match=r"b\.wld"):
        write(source, tmp_path / "b.tif")
    write(source, tmp_path / "b.tif", overwrite=True)
    assert read_tree(tmp_path).keys() == {
        "a.tif",
        "a.tfw",
        "b.tif",
        "b.tfw",
        "b.wld.stale",
        "b.tif.ovr.stale",
    }
    assert "b.tif.ovr.stale" in caplog.text


@pytest.mark.parametrize(
    ("mode", "other_group", "expected"), [(0o400, 0, 0o600), (0o640, 0, 0o640), (0o640, 1, 0o600)]
)
def test_nobody_may_read_the_output_who_may_not_read_the_source(
    source, tmp_path, mode, other_group, expected
):
    source.chmod(mode)
    try:
        os.chown(source, -1, source.stat().st_gid + other_group)
    except PermissionError:
        pytest.skip("only root may give a file to another group")
    write(source, tmp_path / "b.tif")
    assert stat.S_IMODE((tmp_path / "b.tif").stat().st_mode) & 0o644 == expected
