"""Files that are whole or absent: written beside their place, flushed, then renamed."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from unhaze.storage.scratch import ORDINARY, PartialFile, Permissions


@contextmanager
def open_atomic(path: Path, permissions: Permissions = ORDINARY) -> Iterator[BinaryIO]:
    """A file to write, which replaces `path` if the block ends without error. The folder must exist.

    After a power cut `path` is the old file or the new one; the folder itself is not flushed.
    """
    with PartialFile(path.parent, permissions) as partial:
        yield partial.file
        partial.flush()
        partial.place(path)


def write_atomic(path: Path, data: bytes) -> None:
    """Write `data` as `open_atomic` does."""
    with open_atomic(path) as file:
        file.write(data)


def flush_folder(folder: Path) -> None:
    """Make the names in a folder outlast a power cut."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Make a folder and those above it, so that they outlast a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        flush_folder(folder.parent)
