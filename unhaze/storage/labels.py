"""Labels of local files: one hidden journal in each folder, a line of JSON for each file written.

A line ties a label to a name and a content hash, and is appended before the file is renamed into place. So
whenever the writer dies, both the old content and the new have their line, and edited content has none.
The journal is not flushed: a line lost to a power cut only makes a file look like someone else's.
"""

import json
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from unhaze.storage.base import Label

JOURNAL_NAME = ".unhaze-records.jsonl"
FORMAT = 1

# On Windows an append is a seek and then a write, between which another thread may come.
_appending = threading.Lock()


def record_label(path: Path, content_hash: str, label: Label) -> None:
    line = json.dumps({"format": FORMAT, "name": path.name, "xxh128": content_hash, "label": label})
    # One write, so that processes do not interleave. The newline comes first to end any torn line.
    with _appending, path.with_name(JOURNAL_NAME).open("ab", buffering=0) as journal:
        journal.write(f"\n{line}".encode())


def labels_by_hash(path: Path) -> dict[str, Label]:
    """The label of each content that has been written at `path`."""
    return _journal(path.with_name(JOURNAL_NAME)).lookup(path.name)


@dataclass
class _Journal:
    """Parses only what was appended since the last lookup, so that resuming a folder takes linear time."""

    path: Path
    labels: dict[str, dict[str, Label]] = field(default_factory=dict)
    last_line: bytes = b""
    last_line_start: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def lookup(self, name: str) -> dict[str, Label]:
        with self.lock:
            try:
                self._catch_up()
            except FileNotFoundError:
                return {}
            return dict(self.labels.get(name, {}))

    def _catch_up(self) -> None:
        with self.path.open("rb") as file:
            file.seek(self.last_line_start)
            if file.read(len(self.last_line)) != self.last_line:  # deleted and begun again
                self.labels, self.last_line, self.last_line_start = {}, b"", 0
            file.seek(self.last_line_start)
            self.last_line = b""
            for line in file:
                self.last_line_start += len(self.last_line)
                self.last_line = line
                self._remember(line)

    def _remember(self, line: bytes) -> None:
        try:
            record = json.loads(line)
            if record["format"] == FORMAT and isinstance(record["label"], dict):
                self.labels.setdefault(record["name"], {})[record["xxh128"]] = record["label"]
        except (ValueError, KeyError, TypeError):
            pass  # torn by a crash


@lru_cache(maxsize=16)
def _journal(path: Path) -> _Journal:
    return _Journal(path)
