"""Hidden files to work in, for libraries that need a path. A sweep removes those of a killed process."""

import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from unhaze.storage.atomic import is_partial


@contextmanager
def scratch_file(folder: Path, mode: int = 0o666) -> Iterator[Path]:
    """An empty file in `folder`, which is removed when the block ends unless it was renamed."""
    path = folder / f".unhaze-{secrets.token_hex(8)}.part"
    path.touch(mode, exist_ok=False)
    try:
        with path.open("rb") as file:
            with suppress(OSError):  # some network file systems have no locks
                hold(file)
            if sys.platform == "win32":  # which will not rename an open file
                file.close()
            yield path
    finally:
        path.unlink(missing_ok=True)


def sweep_folder(folder: Path, grace: float = 0) -> None:
    """Remove the half files in one folder whose writers have died.

    A writer makes its file and then holds it, so an empty file is spared for `grace` seconds.
    """
    with suppress(OSError):
        for name in filter(is_partial, os.listdir(folder)):  # noqa: PTH208 (a Path for each name is slow)
            with suppress(OSError):
                found = (folder / name).stat()
                if grace and not found.st_size and time.time() - found.st_mtime < grace:
                    continue
                with (folder / name).open("rb") as file:
                    hold(file)
                (folder / name).unlink()


def hold(file: BinaryIO) -> None:
    """Mark a half file as in use, or raise OSError if it is. Windows will not delete an open file anyway."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
