"""Checks files against their size and hash, and downloads them so that a broken download resumes."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from unhaze.models.releases.errors import AlteredFileError, IncompleteFileError
from unhaze.models.releases.manifest import Blob
from unhaze.models.releases.origins import Origin
from unhaze.storage import LocalStorage, MissingFileError

PARTIAL_SUFFIX = ".part"


def measure(chunks: Iterable[bytes]) -> Blob:
    digest, size = hashlib.sha256(), 0
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
    return Blob(digest.hexdigest(), size)


def holds(path: Path, blob: Blob) -> bool:
    """Whether a local file is exactly this blob."""
    if not path.is_file() or path.stat().st_size != blob.size:
        return False
    with LocalStorage(path.parent).open(path.name) as reader:
        return measure(reader) == blob


def download(origin: Origin, blob: Blob, target: Path) -> None:
    """Bring a blob to `target`, going on from whatever an earlier call left beside it.

    Raises AlteredFileError, IncompleteFileError, the origin's StorageError, or OSError.
    """
    partial = target.with_suffix(PARTIAL_SUFFIX)
    # What was kept may be wrong, as after a power cut, so the origin is blamed only for a fresh download.
    for _ in range(2 if partial.exists() else 1):
        _extend(partial, origin, blob)
        if holds(partial, blob):
            partial.replace(target)
            return
        partial.unlink()
    raise AlteredFileError(f"{blob.name} at {origin.location} is not what the manifest says")


def _extend(partial: Path, origin: Origin, blob: Blob) -> None:
    with partial.open("ab") as file:
        try:
            if file.tell() < blob.size:
                with closing(origin.read(blob.name, file.tell())) as chunks:
                    while file.tell() <= blob.size and (chunk := next(chunks, b"")):
                        file.write(chunk)
                        file.flush()
        except MissingFileError as error:
            raise IncompleteFileError(f"{blob.name} is missing from {origin.location}") from error
        finally:
            os.fsync(file.fileno())
        if file.tell() < blob.size:
            raise IncompleteFileError(
                f"{blob.name} at {origin.location} ends after {file.tell():,} of {blob.size:,} bytes"
            )
