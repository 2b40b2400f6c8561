"""A file that only takes up space, so that there is some to give up when the disk is full."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

BALLAST_BYTES = 4 * 1024**2
# A little at a time, because whatever filled the disk takes all that is left over.
_SLICE_BYTES = 128 * 1024


class Ballast:
    def __init__(self, path: Path) -> None:
        self._path = path

    def refill(self) -> None:
        """Does nothing while the disk is nearly full."""
        with suppress(OSError):
            if shutil.disk_usage(self._path.parent).free > 2 * BALLAST_BYTES:
                with self._path.open("ab") as file:
                    # Zeros would take no space on a file system that compresses.
                    file.write(os.urandom(max(BALLAST_BYTES - file.tell(), 0)))

    def give_up_some(self) -> bool:
        """False if there is none left."""
        try:
            size = self._path.stat().st_size
            os.truncate(self._path, max(size - _SLICE_BYTES, 0))
        except OSError:
            return False
        return size > 0
