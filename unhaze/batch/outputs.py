"""Puts one output in its place, with a label that names the source's fingerprint and the settings.

That label is all the state there is: it says whether an output is ours to replace, and whether it is right.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from unhaze.core.file_result import FileResult
from unhaze.errors import OutputExistsError
from unhaze.storage import Label, LocalStorage, Storage, StorageUnavailableError

LABEL_FORMAT = 1
_REMEMBERED = (
    "status",
    "code",
    "message",
    "size",
    "haze_level",
    "model",
    "version",
    "strength",
    "width",
    "height",
    "steadied",
)


class Output:
    """A name in the destination. `label` is that of the file there now, if unhaze wrote it as it is."""

    def __init__(self, storage: Storage, name: str, overwrite: bool = False) -> None:
        self._storage, self._name = storage, name
        self._existing = storage.stat(name)
        self.label: Label | None = None
        if self._existing and (label := storage.label(name)) and label.get("format") == LABEL_FORMAT:
            # The size catches S3 tools that carry an object's metadata over to its edited version.
            self.label = label if label["result"]["size"] == self._existing.size else None
        self._protected = bool(self._existing and not self.label and not overwrite)

    def write(self, result: FileResult, chunks: Iterable[bytes], **origin: Any) -> FileResult:
        """Write `result.size` bytes, with `origin` in their label. Raises OutputExistsError."""
        if self._protected:
            return self._accept_existing(result, chunks)
        with self._storage.create(self._name, _label(result, origin)) as writer:
            size = 0
            for chunk in chunks:
                writer.write(chunk)
                size += len(chunk)
            if size != result.size:
                raise StorageUnavailableError(f"{result.name}: it changed while it was being copied")
        return result

    def adopt(self, result: FileResult, path: Path, **origin: Any) -> FileResult:
        """As `write`, for the file that the storage's `scratch` gave."""
        if self._protected:
            with LocalStorage(path.parent).open(path.name) as reader:
                return self._accept_existing(result, reader)
        self._storage.adopt(self._name, path, _label(result, origin))
        return result

    def withdraw(self) -> None:
        """Delete what is there, unless it is someone else's."""
        if self._existing and not self._protected:
            self._storage.delete(self._name)

    def _accept_existing(self, result: FileResult, chunks: Iterable[bytes]) -> FileResult:
        """Someone else's file will do if it is just what we would write. It stays theirs, without a label."""
        if self._existing and self._existing.size == result.size:
            with self._storage.open(self._name) as reader:
                if digest(reader) == digest(chunks):
                    return replace(result, resumed=True)
        raise OutputExistsError(
            "the output exists, and unhaze did not write it or it was edited since; it was kept, "
            "as overwriting is off"
        )


def _label(result: FileResult, origin: dict[str, Any]) -> Label:
    return {"format": LABEL_FORMAT, **origin, "result": {key: getattr(result, key) for key in _REMEMBERED}}


def digest(chunks: Iterable[bytes]) -> str:
    total = xxhash.xxh3_128()
    for chunk in chunks:
        total.update(chunk)
    return total.hexdigest()
