"""Storage under an S3 prefix. Nothing depends on conditional writes, which several servers ignore."""

import base64
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import boto3
from botocore import exceptions as boto
from botocore.config import Config
from urllib3.exceptions import HTTPError

from unhaze.storage.base import Entry, Label, Reader, Storage, Writer
from unhaze.storage.errors import (
    DoesNotFitError,
    InvalidNameError,
    MissingFileError,
    OutputAppearedError,
    StorageDeniedError,
    StorageError,
    StorageUnavailableError,
)
from unhaze.storage.names import check_name
from unhaze.storage.scratch import ORDINARY, Permissions

PAGE_KEYS = 1000
PART_BYTES = 16 * 1024**2
MAX_KEY_BYTES = 1024
READ_RESUMES = 3
LABEL_KEY = "unhaze"

_CONFIG = Config(
    # Few retries here: runs and jobs retry whole files, and a health check must answer soon.
    retries={"mode": "standard", "total_max_attempts": 3},
    connect_timeout=5,
    read_timeout=60,
    tcp_keepalive=True,
    max_pool_connections=128,
    signature_version="s3v4",
    # Several S3-compatible servers refuse the optional checksums. TLS or the signature covers the body.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_ERRORS: dict[str, type[StorageError]] = {
    code: kind
    for kind, codes in {
        StorageUnavailableError: "RequestTimeout RequestTimeTooSkewed PreconditionFailed InternalError "
        "OperationAborted NoSuchUpload BadDigest ExpiredToken TokenRefreshRequired "
        "ThrottlingException KMS.ThrottlingException",
        MissingFileError: "404 NoSuchKey",
        InvalidNameError: "KeyTooLongError InvalidURI XMinioInvalidObjectName XMinioInvalidResourceName "
        "XMinioObjectExistsAsDirectory",
        DoesNotFitError: "413 EntityTooLarge MaxMessageLengthExceeded",
        StorageError: "InvalidObjectState",
    }.items()
    for code in codes.split()
}
_CAUSES = {
    **dict.fromkeys(("404", "NoSuchKey"), "no such object"),
    **dict.fromkeys(("ExpiredToken", "TokenRefreshRequired"), "the AWS credentials have expired"),
    "InvalidObjectState": "the object is archived, and must be restored before it can be read",
}
_TEMPORARY_FAULTS = (
    boto.ConnectionError,
    boto.HTTPClientError,
    boto.IncompleteReadError,
    boto.CredentialRetrievalError,
    boto.NoCredentialsError,  # also what a busy instance metadata service looks like
    HTTPError,
)


class S3Storage(Storage):
    can_presign = True

    def __init__(self, bucket: str, prefix: str = "") -> None:
        self.bucket = bucket
        self.prefix = f"{prefix}/" if prefix else ""
        self.location = f"s3://{bucket}/{prefix}".removesuffix("/")
        with _translated(self.location):
            self._client = _client(_aws_variables())

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Storage, (self.bucket, self.prefix.removesuffix("/"))

    def child(self, prefix: str) -> "S3Storage":
        return S3Storage(self.bucket, self.prefix + check_name(prefix))

    def check(self) -> None:
        with _translated(self.location):
            self._client.list_objects_v2(Bucket=self.bucket, Prefix=self.prefix, MaxKeys=1)

    def list(self, after: str = "") -> Iterator[Entry]:
        for item in self._objects(**({"StartAfter": self.prefix + after} if after else {})):
            if not (item["Key"].endswith("/") and item["Size"] == 0):  # a console's empty "folder"
                yield Entry(item["Key"].removeprefix(self.prefix), item["Size"])

    def stat(self, name: str) -> Entry | None:
        with suppress(MissingFileError):
            head = self._head(name)
            return Entry(name, head["ContentLength"], head["ETag"])
        return None

    def find(self, names: Sequence[str]) -> Sequence[Entry]:
        wanted = {self.prefix + name: name for name in names}
        start = os.path.commonprefix(list(wanted))  # noqa: RUF071 (by character, as S3 compares)
        objects = self._objects(Prefix=start, Delimiter="/") if names else ()
        return [Entry(wanted[o["Key"]], o["Size"], o["ETag"]) for o in objects if o["Key"] in wanted]

    def fingerprint(self, name: str) -> str:
        return self._head(name)["ETag"].strip('"')

    def label(self, name: str) -> Label | None:
        with suppress(MissingFileError, ValueError):
            metadata = self._head(name)["Metadata"]
            label = json.loads({key.lower(): value for key, value in metadata.items()}.get(LABEL_KEY, ""))
            return label if isinstance(label, dict) else None
        return None

    def open(self, name: str) -> Reader:
        return _ObjectReader(self, name)

    def create(
        self,
        name: str,
        label: Label | None = None,
        overwrite: bool = True,
        permissions: Permissions = ORDINARY,
    ) -> Writer:
        self._key(name)
        return _ObjectWriter(self, name, label, overwrite)

    def delete(self, name: str) -> None:
        self.call("delete_object", name)

    def clear(self) -> None:
        objects = self._objects()
        while page := [{"Key": item["Key"]} for item in islice(objects, PAGE_KEYS)]:
            with _translated(self.location):
                reply = self._client.delete_objects(
                    Bucket=self.bucket, Delete={"Objects": page, "Quiet": True}
                )
            for failure in reply.get("Errors", ()):  # these come with status 200
                raise StorageError(f"{failure['Key']}: {failure['Message']}")

    def sweep(self) -> None:
        """An unfinished multipart upload is unseen, and may be live: a bucket's lifecycle rule ends it."""

    def presign_upload(
        self, name: str, seconds: int, size: int | None = None, endpoint: str | None = None
    ) -> str:
        extra = {} if size is None else {"ContentLength": size}
        return self._presign("put_object", name, seconds, extra, endpoint)

    def presign_download(self, name: str, seconds: int) -> str:
        return self._presign("get_object", name, seconds, {})

    def call(self, operation: str, name: str, **arguments: Any) -> dict[str, Any]:
        """One boto3 operation on one object, with its errors translated."""
        with _translated(name):
            return getattr(self._client, operation)(Bucket=self.bucket, Key=self._key(name), **arguments)

    def _head(self, name: str) -> dict[str, Any]:
        try:
            return self.call("head_object", name)
        except StorageError as error:
            # The answer to a HEAD has no body, so an expired token and a bad name are both "Bad Request".
            if type(error) is StorageError:
                self.call("get_object", name)["Body"].close()
            raise

    def _key(self, name: str) -> str:
        key = self.prefix + check_name(name)
        with suppress(UnicodeEncodeError):
            if len(key.encode()) <= MAX_KEY_BYTES:
                return key
        raise InvalidNameError(f"{name!r}: an S3 key is at most {MAX_KEY_BYTES:,} bytes of valid UTF-8")

    def _objects(self, **query: str) -> Iterator[dict[str, Any]]:
        with _translated(self.location):
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(
                Bucket=self.bucket, MaxKeys=PAGE_KEYS, **{"Prefix": self.prefix} | query
            ):
                yield from page.get("Contents", ())

    def _presign(
        self, operation: str, name: str, seconds: int, extra: dict[str, Any], endpoint: str | None = None
    ) -> str:
        with _translated(name):
            target = {"Bucket": self.bucket, "Key": self._key(name), **extra}
            # The host is signed, so it cannot be replaced afterwards.
            client = _client(_aws_variables(), endpoint) if endpoint else self._client
            return client.generate_presigned_url(operation, Params=target, ExpiresIn=seconds)


def _aws_variables() -> frozenset[tuple[str, str]]:
    return frozenset(item for item in os.environ.items() if item[0][:4] == "AWS_")


@lru_cache(maxsize=4)
def _client(_environment: frozenset[tuple[str, str]], endpoint: str | None = None) -> Any:
    """A client is slow to make and pools connections, so storages with the same settings share one."""
    try:
        client = boto3.Session().client("s3", endpoint_url=endpoint, config=_CONFIG)
    except ValueError as error:
        raise StorageError(f"the AWS settings are wrong: {error}") from error
    client.meta.events.register("before-sign.s3.DeleteObjects", _add_content_md5)
    client.meta.events.register_first("before-endpoint-resolution.s3", _use_regional_endpoint)
    return client


def _use_regional_endpoint(context: dict[str, Any], **_: object) -> None:
    """boto3 presigns for the global endpoint, which regions opened since March 2019 reject."""
    context["use_global_endpoint"] = False


def _add_content_md5(request: Any, **_: object) -> None:
    """Older servers require this header, which boto3 has dropped: github.com/fsspec/s3fs/issues/931."""
    del request.headers["Content-MD5"]
    request.headers["Content-MD5"] = _md5(request.body)


def _md5(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


@contextmanager
def _translated(name: str) -> Iterator[None]:
    try:
        yield
    except boto.ClientError as error:
        details = error.response.get("Error", {})
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = details.get("Code", "")
        kind = StorageDeniedError if status == 403 else StorageError
        kind = _ERRORS.get(code, StorageUnavailableError if status >= 500 or status in (408, 429) else kind)
        raise kind(f"{name}: {_CAUSES.get(code) or details.get('Message') or code}") from error
    except _TEMPORARY_FAULTS as error:
        raise StorageUnavailableError(f"{name}: {error}") from error
    except (boto.BotoCoreError, UnicodeEncodeError) as error:
        raise StorageError(f"{name}: {error}") from error


class _ObjectReader(Reader):
    """Resumes a broken download from where it stopped, provided that the object is still the same."""

    def __init__(self, storage: S3Storage, name: str) -> None:
        self._storage, self._name = storage, name
        reply = storage.call("get_object", name)
        self.size, self._etag, self._body = reply["ContentLength"], reply["ETag"], reply["Body"]
        self._position = 0

    def read(self, count: int = -1) -> bytes:
        end = self.size if count < 0 else min(self.size, self._position + count)
        pieces, resumes = [], 0
        while self._position < end:
            try:
                with _translated(self._name):
                    pieces.append(self._body.read(end - self._position))
                self._position += len(pieces[-1])
            except StorageUnavailableError:
                if (resumes := resumes + 1) > READ_RESUMES:
                    raise
                self._body.close()
                rest = {"Range": f"bytes={self._position}-", "IfMatch": self._etag}
                self._body = self._storage.call("get_object", self._name, **rest)["Body"]
        return b"".join(pieces)

    def fingerprint(self, content: bytes) -> str:
        return self._etag.strip('"')

    def close(self) -> None:
        self._body.close()


class _ObjectWriter(Writer):
    """One PUT for a small file, and a multipart upload once a part's worth has come."""

    def __init__(self, storage: S3Storage, name: str, label: Label | None, overwrite: bool) -> None:
        self._storage, self._name, self._overwrite = storage, name, overwrite
        self._metadata = {} if label is None else {LABEL_KEY: json.dumps(label, separators=(",", ":"))}
        self._chunks: list[bytes] = []
        self._buffered = 0
        self._upload: str | None = None
        self._parts: list[dict[str, Any]] = []

    def write(self, chunk: bytes) -> None:
        # A full part waits for more, so that a file written in one piece is one request.
        # Parts double after each thousand, as an upload may have only 10,000.
        if self._buffered >= PART_BYTES << len(self._parts) // 1000:
            self._send_part()
        self._chunks.append(bytes(chunk))
        self._buffered += len(chunk)

    def commit(self) -> None:
        try:
            if self._upload is None:
                body = self._take()
                self._check_free()
                self._call("put_object", Metadata=self._metadata, **body)
            else:
                self._send_part()
                self._check_free()
                parts = {"Parts": self._parts}
                self._call("complete_multipart_upload", UploadId=self._upload, MultipartUpload=parts)
                self._upload = None
        finally:
            self.abort()

    def abort(self) -> None:
        self._chunks, upload, self._upload = [], self._upload, None
        if upload is not None:
            with suppress(StorageError):
                self._call("abort_multipart_upload", UploadId=upload)

    def _send_part(self) -> None:
        if self._upload is None:
            self._upload = self._call("create_multipart_upload", Metadata=self._metadata)["UploadId"]
        number = len(self._parts) + 1
        reply = self._call("upload_part", UploadId=self._upload, PartNumber=number, **self._take())
        self._parts.append({"PartNumber": number, "ETag": reply["ETag"]})

    def _check_free(self) -> None:
        if not self._overwrite and self._storage.stat(self._name):
            raise OutputAppearedError

    def _take(self) -> dict[str, Any]:
        data, self._chunks, self._buffered = b"".join(self._chunks), [], 0
        return {"Body": data, "ContentMD5": _md5(data)}  # a bucket with Object Lock demands a checksum

    def _call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        return self._storage.call(operation, self._name, **arguments)
