"""What is particular to S3, on a real MinIO."""

import os

import httpx
import pytest

from tests.support.programs import require_program
from tests.support.servers import Minio
from unhaze.storage import InvalidNameError, StorageDeniedError, StorageUnavailableError, open_storage, s3

MEGABYTE = 1024**2


def test_presigned_urls_take_a_file_of_the_declared_size_and_give_it_back(minio):
    storage, name = open_storage(f"{minio.new_bucket()}/in"), "Vol été/a+b.jpg"
    upload = storage.presign_upload(name, 60, size=4)
    assert httpx.put(upload, content=b"longer").status_code == 403
    assert httpx.put(upload, content=b"four").status_code == 200
    assert httpx.get(storage.presign_download(name, 60)).content == storage.read(name) == b"four"


def test_an_aborted_multipart_upload_leaves_no_parts(minio, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 * MEGABYTE)
    storage = open_storage(minio.new_bucket())

    def uploads():
        return minio.client().list_multipart_uploads(Bucket=storage.bucket, Prefix="big").get("Uploads", [])

    writer = storage.create("big")
    for _ in range(7):
        writer.write(bytes(MEGABYTE))
    assert len(uploads()) == 1
    writer.abort()
    assert uploads() == []


def test_folder_markers_are_not_files_but_are_cleared(minio):
    storage, client = open_storage(f"{minio.new_bucket()}/in"), minio.client()
    for key in ("in/", "in/day/"):
        client.put_object(Bucket=storage.bucket, Key=key)
    assert list(storage.list()) == []
    storage.clear()
    assert client.list_objects_v2(Bucket=storage.bucket)["KeyCount"] == 0


@pytest.mark.parametrize("name", ["caf\udce9", "a/" * 600 + "b"], ids=["not text", "too long"])
def test_a_name_that_s3_cannot_hold_is_refused(minio, name):
    with pytest.raises(InvalidNameError):
        open_storage("s3://unused").write(name, b"")


def test_wrong_credentials_are_not_an_outage(minio, monkeypatch):
    bucket = minio.new_bucket()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StorageDeniedError):
        open_storage(bucket).stat("a")


def test_a_download_resumes_after_a_restart_unless_the_object_changed(monkeypatch):
    require_program("minio")
    data = os.urandom(32 * MEGABYTE)  # more than the sockets buffer
    with Minio() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        storage = open_storage(server.new_bucket())
        storage.write("same", data)
        storage.write("changed", data)
        with storage.open("same") as same, storage.open("changed") as changed:
            start = same.read(1000)
            server.stop()
            with pytest.raises(StorageUnavailableError):
                storage.check()
            server.start()
            storage.write("changed", data[::-1])
            assert start + same.read() == data
            with pytest.raises(StorageUnavailableError):
                changed.read()


def test_a_name_that_the_server_refuses_is_that_files_fault(minio):
    storage = open_storage(minio.new_bucket())
    for call in (storage.stat, lambda name: storage.write(name, b"1")):
        with pytest.raises(InvalidNameError):
            call(" ./a.jpg")
