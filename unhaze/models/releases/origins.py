"""Where a published repository is read from. An origin need not be trusted: all that it gives is checked."""

from collections.abc import Generator, Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Protocol, cast

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from unhaze.models.releases.manifest import MANIFEST_NAME, MAX_MANIFEST_BYTES, Manifest, verify
from unhaze.storage import (
    InvalidNameError,
    MissingFileError,
    StorageUnavailableError,
    is_s3,
    open_storage,
    split_s3,
)

if TYPE_CHECKING:
    from unhaze.storage.s3 import S3Storage

CHUNK_BYTES = 64 * 1024  # the most that is lost when a link breaks


class Origin(Protocol):
    location: str

    def read(self, name: str, start: int = 0) -> Generator[bytes, None, None]:
        """A file from byte `start` on, in chunks of bounded size; nothing if it is no longer than that.

        Raises MissingFileError, or another StorageError: also when a link stalls, rather than wait for ever.
        """


def read_manifest(origin: Origin, trusted: Iterable[Ed25519PublicKey]) -> Manifest:
    """Raises RepositoryError, or StorageError: MissingFileError where nothing is published."""
    data = bytearray()
    try:
        with closing(origin.read(MANIFEST_NAME)) as chunks:
            while len(data) <= MAX_MANIFEST_BYTES and (chunk := next(chunks, b"")):
                data += chunk
    except MissingFileError as error:
        raise MissingFileError(f"nothing is published at {origin.location}: no {MANIFEST_NAME}") from error
    return verify(bytes(data), trusted)


class StoredOrigin:
    """A folder or `s3://bucket/prefix`, which is not contacted yet. Raises InvalidNameError."""

    def __init__(self, location: str) -> None:
        if is_s3(location):
            split_s3(location)
        elif "://" in location:
            raise InvalidNameError(f"{location} is neither a folder nor s3://BUCKET/PREFIX")
        self.location = location

    def read(self, name: str, start: int = 0) -> Generator[bytes, None, None]:
        # Not before it is needed: boto3 is slow to import, and looks for credentials as it makes a client.
        storage = open_storage(self.location)
        if start and is_s3(self.location):
            yield from _rest_of_object(cast("S3Storage", storage), name, start)
            return
        with storage.open(name) as reader:
            reader.read(start)
            while chunk := reader.read(CHUNK_BYTES):
                yield chunk


def _rest_of_object(storage: "S3Storage", name: str, start: int) -> Generator[bytes, None, None]:
    """A storage reads only from the start, which on a poor link might never reach the end."""
    from botocore.exceptions import BotoCoreError
    from urllib3.exceptions import HTTPError

    if storage.call("head_object", name)["ContentLength"] > start:  # any other range is an error to S3
        with closing(storage.call("get_object", name, Range=f"bytes={start}-")["Body"]) as body:
            try:
                yield from body.iter_chunks(CHUNK_BYTES)
            except (BotoCoreError, HTTPError) as error:
                raise StorageUnavailableError(f"{name}: {error}") from error
