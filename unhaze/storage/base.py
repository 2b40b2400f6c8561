"""The storage interface. Every method may raise a StorageError, and all are safe to call from threads."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unhaze.storage.errors import from_os_errors
from unhaze.storage.scratch import ORDINARY, PRIVATE, PartialFile, Permissions, sweep_folder

CHUNK_BYTES = 1024**2

Label = dict[str, Any]
"""Under 1 KB of JSON that a writer attaches to a file. It is lost when anyone else changes the file."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A file: its name relative to the storage, and its size in bytes.

    `stat` and `find` also give a `stamp`, which changes when the file is written, and the `permissions` for
    what is made from it.
    """

    name: str
    size: int
    stamp: str = field(default="", compare=False, repr=False)
    permissions: Permissions = field(default=ORDINARY, compare=False, repr=False)


class Reader(ABC):
    """One version of a file, read from start to end. Close it, or use it as a context manager."""

    size: int

    @abstractmethod
    def read(self, count: int = -1) -> bytes:
        """`count` bytes, or fewer at the end of the file; by default all that is left."""

    @abstractmethod
    def fingerprint(self, content: bytes) -> str:
        """The storage's fingerprint of this version, given all that was read of it."""

    @abstractmethod
    def close(self) -> None: ...

    def __iter__(self) -> Iterator[bytes]:
        """The rest of the file, in chunks of bounded size."""
        while chunk := self.read(CHUNK_BYTES):
            yield chunk

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Writer(ABC):
    """A file that appears whole at `commit`, or not at all. As a context manager it commits or aborts."""

    @abstractmethod
    def write(self, chunk: bytes) -> None: ...

    @abstractmethod
    def commit(self) -> None:
        """Put the file in place. If that fails, the write is aborted."""

    @abstractmethod
    def abort(self) -> None:
        """Drop what was written. Raises nothing, and does nothing after a commit."""

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.commit()
        else:
            self.abort()


class Storage(ABC):
    """A tree of files. Another process opens the same tree by its `location`."""

    location: str
    """An absolute path or an s3:// URL, as `open_storage` takes."""

    can_presign = False

    @abstractmethod
    def child(self, prefix: str) -> "Storage":
        """The subtree at `prefix`, which need not exist."""

    @abstractmethod
    def check(self) -> None:
        """Raise unless the folder can be written to, or the bucket exists and answers."""

    @abstractmethod
    def list(self, after: str = "") -> Iterator[Entry]:
        """The files whose names sort after `after`, in code point order, fetched a page at a time."""

    @abstractmethod
    def stat(self, name: str) -> Entry | None:
        """None if nothing has that name."""

    @abstractmethod
    def find(self, names: Sequence[str]) -> Sequence[Entry]:
        """Those of these files that exist. It is quick for names in one folder that begin alike."""

    @abstractmethod
    def fingerprint(self, name: str) -> str:
        """A text that changes whenever the file's content does, whatever its size and times."""

    @abstractmethod
    def label(self, name: str) -> Label | None:
        """The label that the file's present content was written with, if any."""

    @abstractmethod
    def open(self, name: str) -> Reader: ...

    @abstractmethod
    def create(
        self,
        name: str,
        label: Label | None = None,
        overwrite: bool = True,
        permissions: Permissions = ORDINARY,
    ) -> Writer:
        """Start a write in bounded memory. No crash can leave the file in place without its label.

        Without `overwrite`, the commit raises OutputAppearedError if the name is taken by then.
        """

    @abstractmethod
    def delete(self, name: str) -> None:
        """A missing file is no error."""

    @abstractmethod
    def clear(self) -> None:
        """Delete the whole tree."""

    @abstractmethod
    def sweep(self) -> None:
        """Remove what killed writers left in the tree, where it can be told from writes in progress."""

    def read(self, name: str) -> bytes:
        with self.open(name) as reader:
            return reader.read()

    def write(self, name: str, data: bytes, label: Label | None = None) -> None:
        with self.create(name, label) as writer:
            writer.write(data)

    def rename(self, name: str, new_name: str) -> None:
        with self.open(name) as reader, self.create(new_name, overwrite=False) as writer:
            for chunk in reader:
                writer.write(chunk)
        self.delete(name)

    def check_room(self, name: str, size: int) -> None:  # noqa: B027 (a bucket cannot tell beforehand)
        """Raises DoesNotFitError if the file will not fit though smaller ones would."""

    @contextmanager
    def scratch(self, name: str, permissions: Permissions = ORDINARY) -> Iterator[PartialFile]:
        """An empty file on this machine, to fill and `adopt` as `name`. An OSError becomes a StorageError."""
        folder = Path(tempfile.gettempdir())
        sweep_folder(folder)
        with from_os_errors(f"{name}, in {folder}"), PartialFile(folder, PRIVATE) as partial:
            yield partial

    def adopt(self, name: str, partial: PartialFile, label: Label, overwrite: bool = True) -> None:
        """Put the file from `scratch` in place, whole or not at all."""
        with partial.path.open("rb") as file, self.create(name, label, overwrite) as writer:
            while chunk := file.read(CHUNK_BYTES):
                writer.write(chunk)

    @contextmanager
    def local_copy(self, name: str, chunks: Iterable[bytes]) -> Iterator[Path]:
        """A path to read a file from. `chunks`, its content, is consumed only if it must be fetched."""
        with self.scratch(name) as partial:
            partial.file.writelines(chunks)
            partial.file.flush()
            yield partial.path

    def presign_upload(
        self, name: str, seconds: int, size: int | None = None, endpoint: str | None = None
    ) -> str:
        """Where `can_presign`, a URL that takes a PUT of the file: of exactly `size` bytes, if given.

        `endpoint` is the storage's address as the URL's user reaches it, if that is not as we do.
        """
        raise NotImplementedError(f"{self.location} has no URLs")

    def presign_download(self, name: str, seconds: int) -> str:
        """Where `can_presign`, a URL that gives the file to anyone who holds it."""
        raise NotImplementedError(f"{self.location} has no URLs")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.location!r})"
