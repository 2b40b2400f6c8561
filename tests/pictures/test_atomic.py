import pytest

from unhaze.storage.atomic import open_atomic, write_atomic
from unhaze.storage.scratch import is_partial


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.jpg"
    write_atomic(path, b"old")
    with pytest.raises(KeyboardInterrupt), open_atomic(path) as file:
        file.write(b"half")
        assert sorted(is_partial(entry.name) for entry in tmp_path.iterdir()) == [False, True]
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_the_longest_name_is_written_with_ordinary_permissions(tmp_path):
    path, plain = tmp_path / ("a" * 255), tmp_path / "plain"
    write_atomic(path, b"new")
    plain.write_bytes(b"")
    assert (path.read_bytes(), path.stat().st_mode) == (b"new", plain.stat().st_mode)
