"""Puts one output in its place, with a label that names the source's fingerprint and the settings.

That label is all the state there is: it says what an output was made from, and whether it is right.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import xxhash

from unhaze.core.file_result import FileResult
from unhaze.errors import OutputExistsError
from unhaze.storage import Label, LocalStorage, Storage
from unhaze.storage.errors import OutputAppearedError
from unhaze.storage.scratch import ORDINARY, PartialFile, Permissions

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
    "confidence",
    "ndvi",
    "warnings",
)


class Output:
    """A name in the destination, for what is made from the content with the fingerprint `source`.

    `label` is that of the file there now, if unhaze wrote it as it is. Without `overwrite`, a file is
    replaced only if it is ours and `is_from_source`: another source may by now exist nowhere else.
    """

    def __init__(self, storage: Storage, name: str, source: str = "", overwrite: bool = False) -> None:
        self._storage, self._name, self._source, self._overwrite = storage, name, source, overwrite
        self.existing = storage.stat(name)
        self.label: Label | None = None
        if self.existing and (label := storage.label(name)) and label.get("format") == LABEL_FORMAT:
            # The size catches S3 tools that carry an object's metadata over to its edited version.
            self.label = label if label["result"]["size"] == self.existing.size else None
        self.is_from_source = self.label is not None and self.label["source"] == source
        self.is_protected = bool(self.existing and not self.is_from_source and not overwrite)

    def write(
        self,
        result: FileResult,
        chunks: Iterable[bytes],
        origin: dict[str, Any],
        before_placing: Callable[[], object],
        permissions: Permissions = ORDINARY,
    ) -> FileResult:
        """Write `result.size` bytes, with `origin` in their label. Raises OutputExistsError."""
        if self.is_protected:
            return self._accept_existing(result, chunks)
        self._storage.check_room(self._name, result.size or 0)
        with self._storage.create(
            self._name, self._label(result, origin), self._replaces, permissions
        ) as writer:
            for chunk in chunks:
                writer.write(chunk)
            self._check_untouched()
            before_placing()
        return result

    def adopt(
        self,
        result: FileResult,
        partial: PartialFile,
        origin: dict[str, Any],
        before_placing: Callable[[], object],
    ) -> FileResult:
        """As `write`, for the file that the storage's `scratch` gave."""
        if self.is_protected:
            with LocalStorage(partial.path.parent).open(partial.path.name) as reader:
                return self._accept_existing(result, reader)
        self._check_untouched()
        before_placing()
        self._storage.adopt(self._name, partial, self._label(result, origin), self._replaces)
        return result

    @property
    def _replaces(self) -> bool:
        return self._overwrite or self.existing is not None

    def _check_untouched(self) -> None:
        """The work took time, in which someone may have edited the earlier output."""
        if self.existing and not self._overwrite:
            now = self._storage.stat(self._name)
            if now and now.stamp != self.existing.stamp:
                raise OutputAppearedError

    def _accept_existing(self, result: FileResult, chunks: Iterable[bytes]) -> FileResult:
        """Any file will do if it is just what we would write. It gets no new label."""
        if self.existing and self.existing.size == result.size:
            with self._storage.open(self._name) as reader:
                if digest(reader) == digest(chunks):
                    return replace(result, resumed=True)
        why = (
            "was made from another file of this name, or from this one before it changed"
            if self.label
            else "unhaze did not write it or it was edited since"
        )
        raise OutputExistsError(
            f"the output exists, and {why}; it was kept, so choose another folder, or overwrite"
        )

    def _label(self, result: FileResult, origin: dict[str, Any]) -> Label:
        remembered = {key: getattr(result, key) for key in _REMEMBERED}
        return {"format": LABEL_FORMAT, "source": self._source, **origin, "result": remembered}


def digest(chunks: Iterable[bytes]) -> str:
    total = xxhash.xxh3_128()
    for chunk in chunks:
        total.update(chunk)
    return total.hexdigest()
