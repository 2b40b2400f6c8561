"""Storage in a folder. Links are followed when reading; writing replaces a link, never its target."""

import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import xxhash

from unhaze.storage.atomic import flush_folder, is_partial, open_atomic
from unhaze.storage.base import Entry, Label, Reader, Storage, Writer
from unhaze.storage.errors import (
    InvalidNameError,
    MissingFileError,
    StorageDeniedError,
    StorageError,
    StorageUnavailableError,
    from_os_errors,
)
from unhaze.storage.labels import JOURNAL_NAME, labels_by_hash, record_label
from unhaze.storage.names import check_name
from unhaze.storage.scratch import hold, scratch_file, sweep_folder


class LocalStorage(Storage):
    """With `durable`, each write also flushes its folder, for callers that then record it as done."""

    def __init__(self, root: str | os.PathLike[str], *, durable: bool = False) -> None:
        self.root = Path(os.path.realpath(root))
        self.location = str(self.root)
        self.durable = durable

    def path(self, name: str) -> Path:
        path = self.root / check_name(name)
        if sys.platform == "win32" and ("\\" in name or ":" in name):
            raise InvalidNameError(f"{name!r} cannot be a file's name on Windows")
        return path

    def child(self, prefix: str) -> "LocalStorage":
        return LocalStorage(self.path(prefix), durable=self.durable)

    def check(self) -> None:
        with from_os_errors(self.location):
            nearest = next(folder for folder in (self.root, *self.root.parents) if folder.exists())
        if not nearest.is_dir():
            raise InvalidNameError(f"{nearest} is not a folder")
        if not os.access(nearest, os.W_OK):
            raise StorageDeniedError(f"{nearest} may not be written to")

    def list(self, after: str = "") -> Iterator[Entry]:
        """What cannot be read (a broken link, a closed folder, a pipe) is listed too: opening it says why."""
        return (entry for entry in self.walk() if entry.name > after and not entry.name.endswith("/"))

    def walk(self) -> Iterator[Entry]:
        """As `list`, and each folder too, its name ending in a slash."""
        with from_os_errors(self.location):
            if self.root.exists():
                yield from _walk(self.location, "", frozenset({self.location, *map(str, self.root.parents)}))

    def stat(self, name: str) -> Entry | None:
        with from_os_errors(name):
            try:
                return Entry(name, self.path(name).stat().st_size)
            except (FileNotFoundError, NotADirectoryError):
                return Entry(name, 0) if self.path(name).is_symlink() else None

    def fingerprint(self, name: str) -> str:
        digest = xxhash.xxh3_128()
        with self.open(name) as reader:
            while chunk := reader.read(64 * 1024):  # small enough to be hashed from the cache
                digest.update(chunk)
        return digest.hexdigest()

    def label(self, name: str) -> Label | None:
        with from_os_errors(name):
            labels = labels_by_hash(self.path(name))
            return labels.get(self.fingerprint(name)) if labels and self.path(name).is_file() else None

    def open(self, name: str) -> Reader:
        return _FileReader(self.path(name), name)

    def create(self, name: str, label: Label | None = None) -> Writer:
        return _FileWriter(self.path(name), name, label, self.durable)

    @contextmanager
    def local_copy(self, name: str, chunks: Iterable[bytes]) -> Iterator[Path]:
        yield self.path(name)

    @contextmanager
    def scratch(self, name: str) -> Iterator[Path]:
        with from_os_errors(name):
            _make_way(self.path(name), name)
            with scratch_file(self.path(name).parent) as path:
                yield path

    def adopt(self, name: str, path: Path, label: Label) -> None:
        with from_os_errors(name):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
            record_label(self.path(name), LocalStorage(path.parent).fingerprint(path.name), label)
            path.replace(self.path(name))
            if self.durable:
                flush_folder(path.parent)

    def delete(self, name: str) -> None:
        with from_os_errors(name):
            self.path(name).unlink(missing_ok=True)

    def clear(self) -> None:
        with from_os_errors(self.location), suppress(FileNotFoundError):
            shutil.rmtree(self.root)

    def sweep(self) -> None:
        for folder, _, _ in os.walk(self.root):
            sweep_folder(Path(folder))


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[Entry]:
    with os.scandir(folder) as scan:
        found = [item for item in scan if item.name != JOURNAL_NAME and not is_partial(item.name)]
    # A folder sorts as if its name ended in a slash, which is the order of S3.
    for name, item in sorted((prefix + item.name + "/" * _is_folder(item), item) for item in found):
        try:
            if not name.endswith("/"):
                yield Entry(name, item.stat().st_size)
            elif (real := os.path.realpath(item.path)) in ancestors:
                yield Entry(name[:-1], 0)
            else:
                yield from _walk(real, name, ancestors | {real})
                yield Entry(name, 0)
        except OSError:
            yield Entry(name.removesuffix("/"), 0)


def _is_folder(item: os.DirEntry[str]) -> bool:
    try:
        return item.is_dir()
    except OSError:
        return False


class _FileReader(Reader):
    def __init__(self, path: Path, name: str) -> None:
        self._name = name
        with from_os_errors(name):
            status = path.stat()
            if stat.S_ISDIR(status.st_mode):
                raise StorageError(f"{name}: a folder that cannot be listed, or a link back to one above it")
            if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
                raise StorageError(f"{name}: not a regular file")
            self._file = path.open("rb")
            self.size = os.fstat(self._file.fileno()).st_size

    def read(self, count: int = -1) -> bytes:
        with from_os_errors(self._name):
            return self._file.read(count)

    def fingerprint(self, content: bytes) -> str:
        return xxhash.xxh3_128_hexdigest(content)

    def close(self) -> None:
        self._file.close()


class _FileWriter(Writer):
    def __init__(self, path: Path, name: str, label: Label | None, durable: bool) -> None:
        self._path, self._name, self._label, self._durable = path, name, label, durable
        self._digest = xxhash.xxh3_128()
        self._pending = ExitStack()
        with from_os_errors(name):
            _make_way(path, name)
            self._file = self._pending.enter_context(open_atomic(path))
        with suppress(OSError):  # some network file systems have no locks
            hold(self._file)

    def write(self, chunk: bytes) -> None:
        with from_os_errors(self._name):
            self._file.write(chunk)
        if self._label is not None:
            self._digest.update(chunk)

    def commit(self) -> None:
        try:
            with from_os_errors(self._name):
                with self._pending:
                    if self._label is not None:
                        record_label(self._path, self._digest.hexdigest(), self._label)
                if self._durable:
                    flush_folder(self._path.parent)
        except MissingFileError as error:
            raise StorageUnavailableError(f"{self._name}: removed while it was being written") from error

    def abort(self) -> None:
        with suppress(OSError), self._pending:
            raise InterruptedError  # open_atomic drops its file when its block fails


def _make_way(path: Path, name: str) -> None:
    if path.exists() and not path.is_file():  # renaming over /dev/null would replace it
        raise InvalidNameError(f"{name}: a folder or a device has that name")
    path.parent.mkdir(parents=True, exist_ok=True)
