"""Files that are whole or absent: written beside their place, flushed, then renamed."""

import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_PARTIAL_NAME = re.compile(r"\.unhaze-[0-9a-f]{16}\.part")


def is_partial(name: str) -> bool:
    """Whether this base name is an unfinished write's, which only a killed process leaves behind."""
    return _PARTIAL_NAME.fullmatch(name) is not None


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which replaces `path` if the block ends without error. The folder must exist.

    After a power cut `path` is the old file or the new one; the folder itself is not flushed.
    """
    # Not derived from the target's name, which may already be as long as the file system allows.
    partial = path.with_name(f".unhaze-{secrets.token_hex(8)}.part")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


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
