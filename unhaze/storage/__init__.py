"""Where files live: a local folder or an S3 prefix, behind one interface."""

import os

from unhaze.storage.base import Entry, Label, Reader, Storage, Writer
from unhaze.storage.errors import (
    DoesNotFitError,
    InvalidNameError,
    InvalidPathError,
    MissingFileError,
    StorageDeniedError,
    StorageError,
    StorageUnavailableError,
)
from unhaze.storage.local import LocalStorage
from unhaze.storage.names import check_name, check_portable_name, is_s3, is_within, overlap, split_s3

__all__ = [
    "DoesNotFitError",
    "Entry",
    "InvalidNameError",
    "InvalidPathError",
    "Label",
    "LocalStorage",
    "MissingFileError",
    "Reader",
    "Storage",
    "StorageDeniedError",
    "StorageError",
    "StorageUnavailableError",
    "Writer",
    "check_name",
    "check_portable_name",
    "is_s3",
    "is_within",
    "open_storage",
    "overlap",
    "split_s3",
]


def open_storage(location: str | os.PathLike[str]) -> Storage:
    """The storage at a folder or at `s3://bucket/prefix`, which is not contacted yet.

    S3 takes its endpoint and credentials from boto3's usual sources. Raises InvalidNameError.
    """
    location = os.fspath(location)
    if is_s3(location):
        from unhaze.storage.s3 import S3Storage  # boto3 is slow to import

        return S3Storage(*split_s3(location))
    return LocalStorage(location)
