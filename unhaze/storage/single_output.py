"""Writes one local file that is made from another, with all the care that a folder run takes."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from unhaze.core.text import printable
from unhaze.errors import OutputExistsError
from unhaze.storage.errors import SourceChangedError
from unhaze.storage.guard import guard_sources
from unhaze.storage.local import LocalStorage, stamp_of
from unhaze.storage.scratch import PartialFile, Permissions
from unhaze.storage.stale_sidecars import is_overviews, refuse_misplacing, set_aside, sidecar_names

log = logging.getLogger(__name__)


@contextmanager
def open_output(source: Path, target: Path, overwrite: bool = False) -> Iterator[BinaryIO]:
    """A file to write, seek and read, which becomes `target` if the block ends without error.

    Enter the block before reading `source`. The folder is made, the output is no more readable than the
    source, and an earlier picture's sidecars are set aside. Raises OutputExistsError if `target` is the
    source or, without `overwrite`, if it exists or appears meanwhile; SourceChangedError; and OSError.
    """
    before = source.stat()
    guard_sources([source], [target])
    exists = OutputExistsError(f"{target} exists: choose another name, or pass overwrite=True to replace it")
    if os.path.lexists(target) and not (overwrite and (target.is_file() or target.is_symlink())):
        raise OutputExistsError(f"{target} is a folder or a device") if overwrite else exists
    folder = LocalStorage(target.parent)
    if not overwrite:
        refuse_misplacing(folder, _stale_sidecars(source, folder, target.name))

    target.parent.mkdir(parents=True, exist_ok=True)
    with PartialFile(target.parent, Permissions.of(before)) as partial:
        yield partial.file
        partial.flush()
        if stamp_of(source.stat()) != stamp_of(before):
            raise SourceChangedError(f"{source}: it changed while it was being read")
        if not overwrite and os.path.lexists(target):  # and so its sidecars are not ours to move
            raise exists
        for name in _stale_sidecars(source, folder, target.name):
            if folder.stat(name):  # a disk that ignores case finds one file under two spellings
                log.warning("%s", printable(set_aside(folder, name)))
        try:
            partial.place(target, overwrite)
        except FileExistsError:
            raise exists from None


def _stale_sidecars(source: Path, folder: LocalStorage, name: str) -> list[str]:
    """Those beside the output, but for any that says just what one of the source's says."""
    found = [entry.name for entry in folder.find(sidecar_names(name))]
    origin = LocalStorage(source.parent)
    own = origin.find(sidecar_names(source.name)) if found else []
    right = {origin.fingerprint(entry.name) for entry in own if not is_overviews(entry.name)}
    return [each for each in found if is_overviews(each) or folder.fingerprint(each) not in right]
