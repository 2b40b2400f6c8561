"""Storage in a folder. Links are followed when reading; writing replaces a link, never its target."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from unhaze.storage.atomic import flush_folder
from unhaze.storage.base import CHUNK_BYTES, Entry, Label, Reader, Storage, Writer
from unhaze.storage.errors import (
    DoesNotFitError,
    InvalidNameError,
    OutputAppearedError,
    StorageDeniedError,
    StorageError,
    StorageUnavailableError,
    from_os_errors,
)
from unhaze.storage.labels import JOURNAL_NAME, labels_by_hash, record_label
from unhaze.storage.names import check_name, check_windows_name, long_windows_path
from unhaze.storage.scratch import ORDINARY, PartialFile, Permissions, is_partial, sweep_folder

# With less than this free, or a twentieth of a small disk, the disk is full and no one file is to blame.
FULL_DISK_BYTES = 128 * 1024**2


class LocalStorage(Storage):
    """With `durable`, each write also flushes its folder, for callers that then record it as done."""

    def __init__(self, root: str | os.PathLike[str], *, durable: bool = False) -> None:
        self.root = Path(os.path.realpath(root))
        self.location = str(self.root)
        self.durable = durable

    def path(self, name: str) -> Path:
        path = self.root / check_name(name)
        if sys.platform == "win32":
            check_windows_name(name)
            if len(str(path)) > 200:  # leaving room for the hidden files beside it
                return Path(long_windows_path(str(path)))
        return path

    def child(self, prefix: str) -> "LocalStorage":
        return LocalStorage(self.path(prefix), durable=self.durable)

    def check(self) -> None:
        nearest = self._nearest()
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
                root = Path(long_windows_path(self.location)) if sys.platform == "win32" else self.root
                yield from _walk(str(root), "", frozenset(map(str, (root, *root.parents))))

    def stat(self, name: str) -> Entry | None:
        with from_os_errors(name):
            try:
                status = self.path(name).stat()
            except (FileNotFoundError, NotADirectoryError):
                return Entry(name, 0) if self.path(name).is_symlink() else None
        return Entry(name, status.st_size, stamp_of(status), Permissions.of(status))

    def find(self, names: Sequence[str]) -> Sequence[Entry]:
        found = []
        for name in names:
            # Most of a picture's possible sidecars are absent, and a Path costs more than the look.
            if sys.platform != "win32" and not os.path.lexists(f"{self.location}/{name}"):
                continue
            with suppress(InvalidNameError):  # too long to exist
                if (entry := self.stat(name)) and self.path(name).is_file():
                    found.append(entry)
        return found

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

    def create(
        self,
        name: str,
        label: Label | None = None,
        overwrite: bool = True,
        permissions: Permissions = ORDINARY,
    ) -> Writer:
        return _FileWriter(self, name, self._begin(name, permissions), label, overwrite)

    def rename(self, name: str, new_name: str) -> None:
        with from_os_errors(name):
            self.path(name).rename(self.path(new_name))

    def check_room(self, name: str, size: int) -> None:
        with from_os_errors(name):
            disk = shutil.disk_usage(self._nearest(self.path(name).parent))
        if size <= disk.free or not disk.total:  # some network disks say that they have no size
            return
        if size > disk.total or disk.free >= min(FULL_DISK_BYTES, disk.total // 20):
            raise DoesNotFitError(f"{name}: it does not fit in the {disk.free / 1e6:,.0f} MB that are free")

    @contextmanager
    def local_copy(self, name: str, chunks: Iterable[bytes]) -> Iterator[Path]:
        yield self.path(name)

    @contextmanager
    def scratch(self, name: str, permissions: Permissions = ORDINARY) -> Iterator[PartialFile]:
        with from_os_errors(name), self._begin(name, permissions) as partial:
            try:
                yield partial
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    size = partial.path.stat().st_size
                    partial.close()
                    self.check_room(name, size + CHUNK_BYTES)
                raise

    def adopt(self, name: str, partial: PartialFile, label: Label, overwrite: bool = True) -> None:
        content_hash = LocalStorage(partial.path.parent).fingerprint(partial.path.name)
        self.place(name, partial, label, content_hash, overwrite)

    def place(
        self, name: str, partial: PartialFile, label: Label | None, content_hash: str, overwrite: bool
    ) -> None:
        """The last step of every write."""
        path = self.path(name)
        with from_os_errors(name):
            partial.flush()
            try:
                if label is not None:
                    record_label(path, content_hash, label)
                partial.place(path, overwrite)
            except FileExistsError as error:
                raise OutputAppearedError from error
            except OSError as error:
                if not partial.path.exists():
                    raise StorageUnavailableError(f"{name}: removed while it was being written") from error
                _blame_name(name, error)
                raise
            if self.durable:
                flush_folder(path.parent)

    def _begin(self, name: str, permissions: Permissions) -> PartialFile:
        path = self.path(name)
        with from_os_errors(name):
            if path.exists() and not path.is_file():  # renaming over /dev/null would replace it
                raise InvalidNameError(f"{name}: a folder or a device has that name")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                _blame_name(name, error)
                raise
            return PartialFile(path.parent, permissions)

    def _nearest(self, folder: Path | None = None) -> Path:
        """The folder, by default the root, or the nearest above it that exists."""
        folder = folder or self.root
        with from_os_errors(str(folder)):
            for path in (folder, *folder.parents):
                if path.exists():
                    return path
        raise InvalidNameError(f"{folder}: there is no drive {folder.anchor}")

    def delete(self, name: str) -> None:
        with from_os_errors(name):
            self.path(name).unlink(missing_ok=True)

    def clear(self) -> None:
        with from_os_errors(self.location), suppress(FileNotFoundError):
            shutil.rmtree(self.root)

    def sweep(self) -> None:
        for folder, _, _ in os.walk(self.root):
            sweep_folder(Path(folder))


def stamp_of(status: os.stat_result) -> str:
    """Without the file's number, which some FUSE disks change at will."""
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"


def _blame_name(name: str, error: OSError) -> None:
    """Asked to make `12:30.jpg`, exFAT under FUSE says that it is missing, and others that it is invalid."""
    if error.errno in (errno.ENOENT, errno.EINVAL, errno.EILSEQ):
        raise InvalidNameError(f"{name}: the destination's disk cannot hold this name") from error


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
    def __init__(
        self, storage: LocalStorage, name: str, partial: PartialFile, label: Label | None, overwrite: bool
    ) -> None:
        self._storage, self._name, self._partial = storage, name, partial
        self._label, self._overwrite = label, overwrite
        self._digest = xxhash.xxh3_128()

    def write(self, chunk: bytes) -> None:
        with from_os_errors(self._name):
            self._partial.file.write(chunk)
        if self._label is not None:
            self._digest.update(chunk)

    def commit(self) -> None:
        with self._partial:
            content_hash = self._digest.hexdigest()
            self._storage.place(self._name, self._partial, self._label, content_hash, self._overwrite)

    def abort(self) -> None:
        self._partial.close()
