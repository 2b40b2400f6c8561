import os
import re

import pytest

from tests.support.edge import edge, status
from unhaze.errors import InvalidOptionError
from unhaze.storage import StorageError, StorageUnavailableError, open_storage
from unhaze_edge.ledger import FORMAT, Ledger
from unhaze_edge.outbox import DiskFullError, Outbox, count_waiting, refusals
from unhaze_edge.uploader import REFUSED_PAUSE_SECONDS, Uploader


@pytest.fixture
def add(outbox, tmp_path):
    def write(name, data):
        with outbox.room(len(data)):
            (tmp_path / "staged").write_bytes(data)
            outbox.add(name, tmp_path / "staged")

    return write


def contents(storage):
    return {entry.name: storage.read(entry.name) for entry in storage.list()}


def test_room_is_made_only_from_what_was_uploaded_oldest_first(outbox, add, disk):
    disk.size = 3000
    for name in "c.jpg", "b.jpg", "a.jpg":
        add(name, bytes(1000))
    with pytest.raises(DiskFullError):
        add("d.jpg", bytes(1000))
    assert outbox.is_full and contents(outbox.storage).keys() == {"a.jpg", "b.jpg", "c.jpg"}
    for _ in range(2):
        outbox.mark_sent(outbox.next_waiting(0)[0])
    add("d.jpg", bytes(1000))
    assert contents(outbox.storage).keys() == {"a.jpg", "b.jpg", "d.jpg"}
    with outbox.room(1000), pytest.raises(DiskFullError):
        add("e.jpg", bytes(1))
    assert contents(outbox.storage).keys() == {"a.jpg", "d.jpg"}


def test_a_file_that_is_replaced_during_its_upload_goes_on_waiting(outbox, add, ledger):
    add("a.log", b"old")
    number, _ = outbox.next_waiting(0)
    add("a.log", b"newer")
    outbox.mark_sent(number)
    assert count_waiting(ledger) == (1, 5)


def send_all(uploader):
    """As the agent's loop does, until a round ends. Returns the errors that would have made it pause."""
    errors = []
    while len(errors) < 10:
        try:
            if not uploader.send_next():
                break
        except StorageError as error:
            errors.append(error)
    return errors


def test_what_s3_refuses_fails_by_name_stays_here_and_holds_up_no_other(outbox, add, minio, disk, tmp_path):
    bucket, large = minio.new_bucket(), os.urandom(1024) * 17 * 1024
    refused = {os.fsdecode(b"\xff.txt"): b"x", "DCIM/ ./a.jpg": b"x"}
    for name, data in (refused | {"gone.jpg": b"x", "é #1.mp4": large}).items():
        add(name, data)
    outbox.storage.delete("gone.jpg")
    uploader = Uploader(outbox, bucket)
    assert not send_all(uploader), "a refused name must not even pause the uploads"
    add("later.jpg", b"y")
    assert not send_all(uploader)
    assert contents(open_storage(bucket)) == {"é #1.mp4": large, "later.jpg": b"y"}
    held = status(tmp_path)
    assert held["outbox"]["files"] == held["refused"]["files"] == 2
    assert re.search(
        r"refused +2 files.*\n.*\n +DCIM/ \./a.jpg: \w", edge("status", "--data-dir", tmp_path).output
    )
    disk.size = 0
    with pytest.raises(DiskFullError):
        add("large.jpg", bytes(1000))
    assert contents(outbox.storage) == refused


def test_a_file_that_keeps_breaking_its_upload_holds_up_no_other(outbox, add, minio, monkeypatch):
    def open_but_one(name, usual=outbox.storage.open):
        if name == "a.jpg":
            raise StorageUnavailableError("it cannot be read just now")
        return usual(name)

    bucket = minio.new_bucket()
    add("a.jpg", b"x")
    add("b.jpg", b"x")
    monkeypatch.setattr(outbox.storage, "open", open_but_one)
    assert send_all(Uploader(outbox, bucket))
    assert contents(open_storage(bucket)).keys() == {"b.jpg"}


def test_refused_files_are_sent_once_the_bucket_is_mended(outbox, add, ledger, minio):
    now, name = 0, f"late-{os.getpid()}"
    uploader = Uploader(outbox, f"s3://{name}", lambda: now)
    add("a.jpg", b"x")
    assert len(send_all(uploader)) == 1
    minio.client().create_bucket(Bucket=name)
    assert (send_all(uploader), count_waiting(ledger)) == ([], (1, 1))
    now += REFUSED_PAUSE_SECONDS
    send_all(uploader), send_all(uploader)
    assert (count_waiting(ledger), refusals(ledger)) == ((0, 0), {})
    with pytest.raises(InvalidOptionError):
        Uploader(outbox, "bucket/results")


def test_a_log_that_has_grown_replaces_its_upload(outbox, add, minio):
    uploader = Uploader(outbox, bucket := minio.new_bucket())
    for data in b"one", b"one two":
        add("a.log", data)
        assert not send_all(uploader)
    assert contents(open_storage(bucket)) == {"a.log": b"one two"}


def test_after_the_ledger_is_lost_every_result_waits_again(outbox, add, ledger, tmp_path):
    add("a.jpg", b"x")
    ledger.close()
    (tmp_path / "ledger.sqlite").write_bytes(b"torn" * 1000)
    Outbox(outbox.storage.root, ledger, 0).adopt_strays()
    assert count_waiting(ledger) == (1, 1)


def test_a_newer_ledger_is_left_alone(ledger, tmp_path):
    ledger.run(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(StorageError, match="newer unhaze"):
        count_waiting(Ledger(tmp_path / "ledger.sqlite", owner=True))
