"""The check that every local writer makes first: no output may land on a source, or on another output.

It compares what paths lead to, not their text, to see through links, bind mounts and folded case.
"""

import os
import tempfile
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from unhaze.errors import OutputExistsError
from unhaze.storage.errors import InvalidPathError
from unhaze.storage.names import check_name


def guard_sources(sources: Iterable[Path], outputs: Iterable[Path], folders: Iterable[Path] = ()) -> None:
    """Raises OutputExistsError if an output would replace a source, or lie in one of the source `folders`.

    Raises InvalidPathError if links make two outputs one file.
    """
    disk = _Disk()
    places = {disk.place(disk.resolve(path)) for path in sources}
    closed = {disk.identity(disk.resolve(folder)) for folder in folders}
    taken: dict[Path, Path] = {}
    for output in outputs:
        path = disk.resolve(output)
        if disk.place(path) in places or closed & disk.ancestry(path.parent):
            what = "is" if path == output.absolute() else f"leads to {path}, which is"
            raise OutputExistsError(f"{output} {what} part of the source, and a source is never changed")
        if taken.setdefault(path, output) != output:
            raise _one_file(taken[path], output)


def guard_trees(source: Path, destination: Path, sources: Iterable[Path] = ()) -> None:
    """Raises InvalidPathError if one folder holds the other, or a source leads into the destination."""
    disk = _Disk()
    first, second = disk.resolve(source), disk.resolve(destination)
    if disk.identity(first) in disk.ancestry(second) or disk.identity(second) in disk.ancestry(first):
        raise nested(source, destination)
    for link in sources:
        if disk.identity(second) in disk.ancestry((path := disk.resolve(link)).parent):
            raise InvalidPathError(f"{link} leads into the destination, to {path}")


def guard_spellings(destination: Path, names: Sequence[str]) -> None:
    """Raises InvalidPathError if the destination's disk takes two of these names for one.

    Disks differ in what they fold, so names that might be one are tried, in a temporary folder.
    """
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(_folded(check_name(name)), []).append(name)
    doubtful = [group for group in alike.values() if len(group) > 1]
    if not doubtful:
        return
    nearest = next(filter(os.path.isdir, (destination, *destination.parents)), destination)
    with suppress(OSError), tempfile.TemporaryDirectory(prefix=".unhaze-", dir=nearest) as trial:
        for group in doubtful:
            for name in group:
                path = Path(trial, name)
                with suppress(OSError):  # a name that the disk cannot hold fails by itself, later
                    if path.exists():
                        raise _one_file(destination / group[0], destination / name)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch()


def nested(source: object, destination: object) -> InvalidPathError:
    return InvalidPathError(
        f"{source} and {destination} are the same, or one is inside the other, so outputs could be taken "
        "for sources or written over them: choose a destination beside the source"
    )


def _one_file(first: Path, second: Path) -> InvalidPathError:
    return InvalidPathError(
        f"{first} and {second} would be one file, through a link or because the disk ignores case: "
        "rename one of their sources, or choose another destination"
    )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).upper().casefold()


class _Disk:
    """Remembers what it has looked up, so that a check takes time in proportion to its files."""

    def __init__(self) -> None:
        self.identity, self.ancestry = cache(_identity), cache(self._ancestry)
        self._spell, self._listing = cache(self._as_listed), cache(_listing)

    def resolve(self, path: Path) -> Path:
        return self._spell(Path(os.path.realpath(path)))

    def place(self, path: Path) -> tuple[object, object]:
        # With its folder, as a hard link elsewhere is safe: a rename leaves the other name's content alone.
        return self.identity(path.parent), self.identity(path)

    def _ancestry(self, folder: Path) -> frozenset[object]:
        return frozenset(map(self.identity, (folder, *folder.parents)))

    def _as_listed(self, path: Path) -> Path:
        """A FUSE disk that ignores case gives each spelling of one file a number of its own."""
        if not path.name:
            return path
        folder, name = self._spell(path.parent), path.name
        if all(os.path.lexists(folder / other) for other in (name.swapcase(), name)):
            names, by_fold = self._listing(folder)
            name = name if name in names else by_fold.get(_folded(name), name)
        return folder / name


def _listing(folder: Path) -> tuple[set[str], dict[str, str]]:
    names = set()
    with suppress(OSError):
        names = {path.name for path in folder.iterdir()}
    return names, {_folded(name): name for name in names}


def _identity(path: Path) -> object:
    with suppress(OSError):
        status = path.stat()
        if status.st_ino:  # some network file systems number nothing
            return status.st_dev, status.st_ino
    return path
