"""Where a published repository is read from. An origin need not be trusted: all that it gives is checked."""

from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path
from typing import Protocol

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from unhaze.models.releases.manifest import MANIFEST_NAME, MAX_MANIFEST_BYTES, Manifest, verify
from unhaze.storage import InvalidNameError, MissingFileError, StorageUnavailableError, is_s3, split_s3

CHUNK_BYTES = 64 * 1024  # the most that is lost when a link breaks


class Origin(Protocol):
    location: str

    def read(self, name: str, start: int = 0) -> Generator[bytes, None, None]:
        """A file from byte `start` on, in chunks of bounded size; nothing if it is no longer than that.

        Raises MissingFileError, or another StorageError: also when a link stalls, rather than wait for ever.
        """


def open_origin(location: str) -> Origin:
    """A folder or `s3://bucket/prefix`, which is not contacted yet. Raises InvalidNameError."""
    if is_s3(location):
        return S3Origin(location)
    if "://" in location:
        raise InvalidNameError(f"{location} is neither a folder nor s3://BUCKET/PREFIX")
    return FolderOrigin(location)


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


class FolderOrigin:
    def __init__(self, location: str) -> None:
        self.location = location

    def read(self, name: str, start: int = 0) -> Generator[bytes, None, None]:
        path = Path(self.location, name)
        try:
            if not path.is_file():  # opening a pipe would wait for ever
                raise MissingFileError(f"{path}: no such file")
            with path.open("rb") as file:
                file.seek(start)
                while chunk := file.read(CHUNK_BYTES):
                    yield chunk
        except OSError as error:
            raise StorageUnavailableError(f"{path}: {error.strerror}") from error


class S3Origin:
    def __init__(self, location: str) -> None:
        self.location = location
        self._place = split_s3(location)

    def read(self, name: str, start: int = 0) -> Generator[bytes, None, None]:
        # Not before it is needed: boto3 is slow to import, and looks for credentials as it makes a client.
        from botocore.exceptions import BotoCoreError
        from urllib3.exceptions import HTTPError

        from unhaze.storage.s3 import S3Storage

        storage = S3Storage(*self._place)
        if start and storage.call("head_object", name)["ContentLength"] <= start:
            return  # such a range is an error to S3
        rest = {"Range": f"bytes={start}-"} if start else {}
        with closing(storage.call("get_object", name, **rest)["Body"]) as body:
            try:
                yield from body.iter_chunks(CHUNK_BYTES)
            except (BotoCoreError, HTTPError) as error:
                raise StorageUnavailableError(f"{name}: {error}") from error
