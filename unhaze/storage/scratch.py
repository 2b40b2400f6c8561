"""The hidden file in which every write begins. A sweep removes those of a killed process."""

import errno
import os
import re
import secrets
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from unhaze.core.retry import retry
from unhaze.errors import TemporaryError

# A virus scanner or an indexer lets go of a file within moments; a viewer does not.
HELD_OPEN_SECONDS = 2.0

_PARTIAL_NAME = re.compile(r"\.unhaze-[0-9a-f]{16}\.part")
_WINDOWS_FILE_IN_USE = (5, 32, 33)
_placing = threading.Lock()


@dataclass(frozen=True)
class Permissions:
    """The most that a new file may allow. With a `group`, the mode's group bits are for that group only."""

    mode: int = 0o666
    group: int | None = None

    @classmethod
    def of(cls, source: os.stat_result) -> "Permissions":
        """Those of a file that is no more readable than its source."""
        if source.st_mode & 0o044 == 0o044:
            return cls()
        return cls(0o660, source.st_gid) if source.st_mode & 0o040 else cls(0o600)

    def __and__(self, other: "Permissions") -> "Permissions":
        groups = {self.group, other.group} - {None}
        return Permissions(self.mode & other.mode if len(groups) < 2 else 0o600, next(iter(groups), None))


ORDINARY, PRIVATE = Permissions(), Permissions(0o600)


class PartialFile:
    """A new hidden file in `folder`, which no sweep takes. Closing removes it, unless it was placed.

    Write to `file`, or give `path` to a library that writes there. Raises OSError.
    """

    def __init__(self, folder: Path, permissions: Permissions = ORDINARY) -> None:
        while True:
            # Not derived from the target's name, which may already be as long as the file system allows.
            self.path = folder / f".unhaze-{secrets.token_hex(8)}.part"
            self.file: BinaryIO = open(  # noqa: SIM115 (held until `close`)
                self.path, "x+b", opener=lambda path, flags: os.open(path, flags, permissions.mode)
            )
            if self._hold():
                break
            self.close()
        if permissions.group not in (None, os.fstat(self.file.fileno()).st_gid):
            with suppress(OSError):  # a file system without permissions
                self.path.chmod(PRIVATE.mode)

    def _hold(self) -> bool:
        """False if a sweep came between the file's creation and its lock."""
        try:
            hold(self.file)
        except BlockingIOError:
            return False
        except OSError:  # some network file systems have no locks, and there a sweep takes nothing
            pass
        return self.path.exists()

    def flush(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def place(self, target: Path, overwrite: bool = True) -> None:
        """Give the flushed file its name. Without `overwrite`, raises FileExistsError if that is taken."""
        if sys.platform == "win32":  # which will not rename an open file
            self.file.close()

        def attempt() -> None:
            try:
                self.path.replace(target) if overwrite else _place_new(self.path, target)
            except PermissionError as error:
                if getattr(error, "winerror", None) in _WINDOWS_FILE_IN_USE:
                    raise TemporaryError from error
                raise

        try:
            retry(attempt, HELD_OPEN_SECONDS)
        except TemporaryError as error:
            raise PermissionError(errno.EACCES, "it is read-only, or open in another program") from error

    def close(self) -> None:
        with suppress(OSError):  # it may fail to write what is being thrown away
            self.file.close()
        with suppress(OSError):
            self.path.unlink()

    def __enter__(self) -> "PartialFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _place_new(path: Path, target: Path) -> None:
    """A link, unlike a rename, refuses a name that is taken. FAT has no links, so there we look first."""
    try:
        os.link(path, target)
    except OSError:
        with _placing:
            if os.path.lexists(target):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target)) from None
            path.rename(target)


def is_partial(name: str) -> bool:
    """Whether this base name is an unfinished write's, which only a killed process leaves behind."""
    return _PARTIAL_NAME.fullmatch(name) is not None


def sweep_folder(folder: Path) -> None:
    """Remove the partial files in one folder whose writers have died."""
    with suppress(OSError):
        for name in filter(is_partial, os.listdir(folder)):  # noqa: PTH208 (a Path for each name is slow)
            with suppress(OSError), (folder / name).open("rb") as file:
                hold(file)
                if sys.platform == "win32":
                    file.close()
                # Still under the lock, so that a writer who gets the lock next sees that its file is gone.
                (folder / name).unlink()


def hold(file: BinaryIO) -> None:
    """Mark a file as in use, or raise OSError if it is. Windows will not delete an open file anyway."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
