"""What every storage promises, run on a folder and on a real MinIO."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from unhaze.errors import OutputExistsError
from unhaze.storage import Entry, InvalidNameError, MissingFileError, open_storage, s3

MEGABYTE = 1024**2


@pytest.fixture(params=["local", "s3"])
def storage(request, tmp_path):
    if request.param == "local":
        return open_storage(tmp_path / "root")
    return open_storage(f"{request.getfixturevalue('minio').new_bucket()}/some/root")


def names(storage, after=""):
    return [entry.name for entry in storage.list(after)]


@pytest.mark.parametrize(
    "name", ["a.jpg", "Vol été/DJI 0001.JPG", "a+b%20c?#&=.txt", "<b>'\";.png", "写真/一"]
)
def test_a_file_comes_back_under_its_own_name(storage, name):
    storage.write(name, b"content")
    assert storage.read(name) == b"content"
    assert storage.stat(name) == Entry(name, 7)
    assert list(storage.list()) == [Entry(name, 7)]


def test_an_empty_file_is_a_file(storage):
    storage.write("empty", b"")
    assert storage.read("empty") == b""
    assert list(storage.list()) == [Entry("empty", 0)]


def test_a_missing_file_is_absent_in_every_way(storage):
    storage.check()
    storage.delete("nothing")
    storage.clear()
    assert (storage.stat("nothing"), storage.label("nothing"), names(storage)) == (None, None, [])
    for call in (storage.open, storage.fingerprint):
        with pytest.raises(MissingFileError, match="nothing"):
            call("nothing")


@pytest.mark.parametrize("name", ["", "/abs", "../up", "a/../../up", "a//b", "a/", ".", "nul\0"])
def test_a_name_cannot_leave_the_tree(storage, name):
    for call in (storage.open, storage.create, storage.stat, storage.delete, storage.child):
        with pytest.raises(InvalidNameError):
            call(name)


def test_listings_are_ordered_and_continue_across_pages(storage, monkeypatch):
    monkeypatch.setattr(s3, "PAGE_KEYS", 2)
    expected = ["B", "a-b", "a.b/c", "a/b", "a/c/d", "a0", "é"]
    for name in reversed(expected):
        storage.write(name, b"x", {"label": "is not listed"})
    assert names(storage) == expected
    for index, name in enumerate(expected):
        assert names(storage, after=name) == expected[index + 1 :]
    storage.clear()
    assert names(storage) == []


def test_a_child_does_not_reach_a_sibling_with_a_longer_name(storage):
    storage.write("flight/a", b"1")
    storage.write("flight2/a", b"2")
    assert names(storage.child("flight")) == ["a"]
    storage.child("flight").clear()
    assert names(storage) == ["flight2/a"]


def test_a_large_file_streams_both_ways_and_appears_only_when_whole(storage, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 * MEGABYTE)
    data = random.Random(0).randbytes(11 * MEGABYTE + 1)
    with storage.create("video.mp4", {"n": 1}) as writer:
        for start in range(0, len(data), 700_000):
            writer.write(data[start : start + 700_000])
        storage.sweep()
        assert (storage.stat("video.mp4"), names(storage)) == (None, [])
    with storage.open("video.mp4") as reader:
        assert reader.size == len(data)
        chunks = [reader.read(16), *reader]
    assert b"".join(chunks) == data
    assert max(map(len, chunks)) <= MEGABYTE
    assert storage.label("video.mp4") == {"n": 1}


def test_a_failed_write_leaves_the_old_file(storage):
    storage.write("a", b"old", {"n": 1})
    with pytest.raises(KeyboardInterrupt), storage.create("a", {"n": 2}) as writer:
        writer.write(b"new")
        raise KeyboardInterrupt
    assert (storage.read("a"), storage.label("a"), names(storage)) == (b"old", {"n": 1}, ["a"])


def test_abort_after_commit_does_nothing(storage):
    writer = storage.create("a")
    writer.write(b"kept")
    writer.commit()
    writer.abort()
    assert storage.read("a") == b"kept"


def test_a_label_goes_when_someone_else_changes_the_file(storage):
    storage.write("a", b"ours", {"text": "é  \n"})
    assert storage.label("a") == {"text": "é  \n"}
    storage.write("a", b"edit")
    assert storage.label("a") is None


def test_the_fingerprint_follows_content_of_the_same_size(storage):
    storage.write("a", b"one")
    first = storage.fingerprint("a")
    assert storage.fingerprint("a") == first
    storage.write("a", b"two")
    assert storage.fingerprint("a") != first


def test_racing_writers_leave_one_whole_file_with_its_own_label(storage):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: storage.write("a", bytes([n]) * 100_000, {"n": n}), range(12)))
    assert storage.read("a") == bytes([storage.label("a")["n"]]) * 100_000


def test_another_process_can_be_given_the_storage(storage):
    storage.write("a", b"shared")
    assert pickle.loads(pickle.dumps(storage)).read("a") == b"shared"
    assert open_storage(storage.location).read("a") == b"shared"


def test_without_overwrite_a_file_that_appears_meanwhile_is_kept(storage):
    with pytest.raises(OutputExistsError), storage.create("a", {"n": 1}, overwrite=False) as writer:
        writer.write(b"ours")
        storage.write("a", b"theirs")
    assert (storage.read("a"), storage.label("a"), names(storage)) == (b"theirs", None, ["a"])


def test_files_are_found_among_names_and_renamed(storage):
    for name in ("d/a.tfw", "d/a.txt", "d/a.wld/inside"):
        storage.write(name, b"1")
    assert storage.find(["d/a.tfw", "d/a.wld", "d/a_" + "x" * 300]) == [Entry("d/a.tfw", 1)]
    storage.rename("d/a.tfw", "d/b")
    assert (storage.find(["d/a.tfw"]), storage.find([]), storage.read("d/b")) == ([], [], b"1")
