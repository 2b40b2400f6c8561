"""What is particular to folders: the journal of labels, and half files."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import xxhash

from tests.support.disks import exfat_disk
from tests.support.runs import read_tree
from unhaze.storage import DoesNotFitError, InvalidNameError, LocalStorage, StorageDeniedError, scratch
from unhaze.storage.labels import JOURNAL_NAME


def test_a_journal_of_format_1_is_read_past_torn_and_foreign_lines(tmp_path):
    (tmp_path / "a").write_bytes(b"content")
    digest = xxhash.xxh3_128_hexdigest(b"content")
    line = f'{{"format": 1, "name": "a", "xxh128": "{digest}", "label": {{"n": 1}}}}'
    (tmp_path / JOURNAL_NAME).write_bytes(b'\0\xff\n[]\n{"format": 2}\n' + f"{line}\n{line[:30]}".encode())
    storage = LocalStorage(tmp_path)
    assert storage.label("a") == {"n": 1}
    storage.write("b", b"", {"n": 2})
    assert (storage.label("a"), storage.label("b")) == ({"n": 1}, {"n": 2})


def test_a_journal_that_was_deleted_and_begun_again_is_read_afresh(tmp_path):
    storage = LocalStorage(tmp_path)
    storage.write("a", b"", {"n": 1})
    assert storage.label("a") == {"n": 1}
    (tmp_path / JOURNAL_NAME).unlink()
    for name in "bcd":
        storage.write(name, b"", {"n": 2})
    assert [storage.label(name) for name in "abcd"] == [None, {"n": 2}, {"n": 2}, {"n": 2}]


def test_sweeping_takes_only_half_files(tmp_path):
    storage = LocalStorage(tmp_path)
    storage.write("deep/.unhaze-mine.part", b"the user's")
    (tmp_path / "deep" / f".unhaze-{'0' * 16}.part").write_bytes(b"half")
    storage.sweep()
    assert [path.name for path in (tmp_path / "deep").iterdir()] == [".unhaze-mine.part"]


@pytest.mark.parametrize(("first", "second"), [("a", "a/b"), ("a", "a/b/c"), ("a/b", "a")])
def test_a_file_and_a_folder_cannot_share_a_name(tmp_path, first, second):
    storage = LocalStorage(tmp_path)
    storage.write(first, b"1")
    with pytest.raises(InvalidNameError, match="folder"):
        storage.write(second, b"2")


@pytest.mark.parametrize("sweep_holds_the_lock", [False, True])
def test_a_sweep_between_a_files_creation_and_its_lock_loses_no_write(
    tmp_path, monkeypatch, sweep_holds_the_lock
):
    hold = scratch.hold

    def swept_first(file):
        monkeypatch.undo()
        if sweep_holds_the_lock:
            with Path(file.name).open("rb") as sweeps:
                hold(sweeps)
                hold(file)
        scratch.sweep_folder(tmp_path)
        hold(file)

    monkeypatch.setattr(scratch, "hold", swept_first)
    with LocalStorage(tmp_path).create("a") as writer:
        writer.write(b"whole")
        scratch.sweep_folder(tmp_path)
    assert read_tree(tmp_path) == {"a": b"whole"}


def test_no_label_is_lost_where_an_append_is_a_seek_and_a_write(tmp_path, monkeypatch):
    open_path = Path.open

    def as_on_windows(path, mode="r", **options):
        if mode != "ab":
            return open_path(path, mode, **options)
        path.touch()
        file = open_path(path, "r+b", **options)
        file.seek(0, os.SEEK_END)
        time.sleep(0.001)
        return file

    monkeypatch.setattr(Path, "open", as_on_windows)
    storage, names = LocalStorage(tmp_path), list(map(str, range(40)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: storage.write(name, b"", {"name": name}), names))
    assert [storage.label(name) for name in names] == [{"name": name} for name in names]


def test_a_missing_drive_is_named(monkeypatch):
    storage = LocalStorage("/out")
    with monkeypatch.context() as patch, pytest.raises(InvalidNameError, match="no drive"):
        patch.setattr(Path, "exists", lambda _: False)
        storage.check()


def test_a_file_that_windows_says_is_open_is_waited_for_and_then_named(tmp_path, monkeypatch):
    replace, in_use = Path.replace, PermissionError(errno.EACCES, "Access is denied")
    in_use.winerror, refusals = 32, [1]

    def as_on_windows(path, target):
        if refusals and refusals.pop():
            raise in_use
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    LocalStorage(tmp_path).write("a", b"first")
    refusals += [1] * 100
    monkeypatch.setattr(scratch, "HELD_OPEN_SECONDS", 0)
    with pytest.raises(StorageDeniedError, match="open in another program"):
        LocalStorage(tmp_path).write("a", b"second")
    assert read_tree(tmp_path) == {"a": b"first"}


def test_a_result_that_outgrows_the_disk_is_no_outage(tmp_path):
    with exfat_disk(tmp_path) as card:
        with pytest.raises(DoesNotFitError), LocalStorage(card).scratch("mosaic.tif") as partial:
            partial.path.write_bytes(bytes(20 * 1024**2))
        assert list(card.iterdir()) == []
