"""The files that a caller uploads, checked as a set."""

from unhaze.storage import Entry, InvalidNameError, check_portable_name
from unhaze_api.errors import RequestTooLargeError
from unhaze_workers.jobs import TooManyFilesError


class UploadList:
    """Files that can lie in one folder tree together, up to a number and a total size."""

    def __init__(self, max_files: int, max_bytes: int) -> None:
        self.entries: list[Entry] = []
        self._max_files, self._max_bytes = max_files, max_bytes
        self._files: set[str] = set()
        self._folders: set[str] = set()
        self.size = 0

    def check(self, name: str) -> None:
        """Raises InvalidNameError or TooManyFilesError unless a file of this name can be added."""
        check_portable_name(name)
        if name in self._files:
            raise InvalidNameError(f"two files are named {name!r}: send each under its folder's name too")
        if name in self._folders or not self._files.isdisjoint(_folders_of(name)):
            raise InvalidNameError(f"{name!r}: a file and a folder would have the same name")
        if len(self.entries) >= self._max_files:
            raise TooManyFilesError(f"an upload may have at most {self._max_files:,} files")

    def add(self, entry: Entry) -> None:
        """Raises as `check` does, or RequestTooLargeError."""
        self.check(entry.name)
        self.size += entry.size
        if self.size > self._max_bytes:
            raise RequestTooLargeError(f"an upload may have at most {self._max_bytes:,} bytes")
        self.entries.append(entry)
        self._files.add(entry.name)
        self._folders.update(_folders_of(entry.name))


def _folders_of(name: str) -> list[str]:
    return [name[:position] for position, letter in enumerate(name) if letter == "/"]
