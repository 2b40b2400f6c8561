from pathlib import PurePosixPath, PureWindowsPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unhaze.storage import InvalidNameError, check_portable_name, is_within, split_s3
from unhaze.storage.names import check_windows_name, long_windows_path


@settings(max_examples=400, derandomize=True, database=None)
@given(st.lists(st.sampled_from(["a", "é", ".", "..", "/", "\\", "C:", " ", "\0"]), max_size=7).map("".join))
def test_an_accepted_name_stays_inside_its_folder_on_every_system(name):
    try:
        check_portable_name(name)
    except InvalidNameError:
        return
    for root in (PurePosixPath("/job"), PureWindowsPath("D:/job")):
        assert root in (root / name).parents
        assert ".." not in (root / name).parts


@pytest.mark.parametrize(
    ("url", "parts"),
    [("s3://bk", ("bk", "")), ("s3://bk/", ("bk", "")), ("s3://bk/a b/%2F?x#y/", ("bk", "a b/%2F?x#y"))],
)
def test_a_prefix_is_taken_literally(url, parts):
    assert split_s3(url) == parts


@pytest.mark.parametrize(
    "url", ["s3://", "s3:///a", "s3://u@host/a", "s3://bk:9000/a", "s3://bk//", "s3://bk/a/.."]
)
def test_a_malformed_url_is_refused(url):
    with pytest.raises(InvalidNameError):
        split_s3(url)


def test_a_prefix_covers_whole_parts_only():
    assert all(is_within("s3://bk/team/a", outer) for outer in ("s3://bk", "s3://bk/team/", "s3://bk/team/a"))
    assert not any(
        is_within("s3://bk/team/a", outer) for outer in ("s3://bk/te", "s3://bk2", "s3://bk/team/a/b")
    )


def test_windows_takes_no_device_stream_or_name_that_it_would_trim():
    for name in ("NUL", "a/con.jpg", "Com1 .tar.gz", "aux/a", "a:b", "a\\b", "a?", "a.", "a /b"):
        with pytest.raises(InvalidNameError):
            check_windows_name(name)
    for name in ("console.jpg", "a.aux.xml", "COM10", "a b/.hidden", "null"):
        assert check_windows_name(name) == name


@pytest.mark.parametrize(("path", "long"), [(r"C:\a", r"\\?\C:\a"), (r"\\nas\s\a", r"\\?\UNC\nas\s\a")])
def test_a_long_windows_path_gets_its_prefix_once(path, long):
    assert long_windows_path(path) == long == long_windows_path(long)
