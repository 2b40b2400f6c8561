"""What Amazon's S3 does and MinIO does not, against a local server that answers as Amazon documents."""

import base64
import hashlib
import os
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

import unhaze
from tests.support.runs import frames, write_tree
from unhaze.errors import is_fault_of_file
from unhaze.storage import StorageError, StorageUnavailableError, open_storage, s3


class Bucket(BaseHTTPRequestHandler):
    """A bucket with Object Lock and SSE-KMS. `refusal(method, key)` may give a status and an error code."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        url, objects = urlsplit(self.path), self.server.objects
        key, body = (
            url.path.removeprefix("/bucket"),
            self.rfile.read(int(self.headers["Content-Length"] or 0)),
        )
        if refusal := self.server.refusal(self.command, key):
            return self.refuse(*refusal)
        if not key:
            return self.reply(200, b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>")
        if self.command == "POST":
            return self.reply(200, b"<Result><UploadId>1</UploadId></Result>")
        if self.command == "PUT":
            if self.headers["Content-MD5"] != base64.b64encode(hashlib.md5(body).digest()).decode():
                return self.refuse(400, "InvalidRequest")
            headers = {"ETag": f'"{secrets.token_hex(16)}"'}  # under SSE-KMS it is no hash of the content
            headers["x-amz-meta-unhaze"] = self.headers["x-amz-meta-unhaze"] or ""
            objects[key] = (objects.get(key, [b""])[0] * bool(url.query) + body, headers)
            return self.reply(200, b"", headers)
        return self.reply(200, *objects[key]) if key in objects else self.refuse(404, "NoSuchKey")

    do_GET = do_HEAD = do_PUT = do_POST = answer

    def refuse(self, status, code):
        self.reply(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for header in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def account(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}
    settings |= {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)


@pytest.fixture
def bucket(account, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, server.refusal = {}, lambda *_: None
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_expired_credentials_stop_a_run_and_are_named(bucket, tmp_path, fixed_repository, monkeypatch):
    monkeypatch.setattr("unhaze.batch.run.PATIENCE_SECONDS", 0)
    write_tree(tmp_path, frames(2))
    bucket.refusal = lambda _, key: key and (400, "ExpiredToken")
    with pytest.raises(StorageUnavailableError, match="credentials have expired"):
        unhaze.dehaze_folder(tmp_path, "s3://bucket/out", model_repository=fixed_repository)


@pytest.mark.parametrize(
    ("status", "code", "expected", "words"),
    [
        (400, "KeyTooLongError", "invalid_name", "KeyTooLong"),
        (400, "EntityTooLarge", "does_not_fit", "TooLarge"),
        (403, "InvalidObjectState", "storage_error", "must be restored"),
        (503, "SlowDown", "storage_unavailable", "SlowDown"),
        (400, "KMS.ThrottlingException", "storage_unavailable", "Throttling"),
    ],
)
def test_a_refusal_is_the_files_fault_unless_waiting_may_help(bucket, status, code, expected, words):
    bucket.refusal = lambda *_: (status, code)
    with pytest.raises(StorageError, match=words) as raised:
        open_storage("s3://bucket").read("a")
    assert (raised.value.code, is_fault_of_file(raised.value)) == (
        expected,
        expected != "storage_unavailable",
    )


def test_object_lock_gets_a_checksum_with_each_part(bucket, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 2)
    with open_storage("s3://bucket").create("a") as writer:
        for chunk in (b"12", b"34", b"5"):
            writer.write(chunk)
    assert bucket.objects["/a"][0] == b"12345"


def test_a_run_resumes_though_no_etag_is_a_hash(bucket, fixed_repository):
    write_tree("s3://bucket/in", frames(1))

    def resumed(**options):
        places = ("s3://bucket/in/DJI_0000.JPG", "s3://bucket/out/")
        (result,) = unhaze.dehaze_folder(*places, model_repository=fixed_repository, **options)
        assert result.status == "dehazed"
        return result.resumed

    assert [resumed(), resumed(), resumed(strength=0.5)] == [False, True, False]
    write_tree("s3://bucket/in", frames(1))  # the same content, with a new ETag
    assert resumed(strength=0.5)


def test_a_presigned_url_names_the_buckets_region(account, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-south-2")
    storage = open_storage("s3://bucket")  # signing contacts nothing
    for url in (storage.presign_upload("a", 60), storage.presign_download("a", 60)):
        assert urlsplit(url).hostname == "bucket.s3.eu-south-2.amazonaws.com"
