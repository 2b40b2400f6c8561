"""Remembers the camera's files, and names their results so that none replaces another's.

A camera starts again at DJI_0001.JPG when its card is cleared, and a drone has no date to tell flights apart
by. So results go into numbered rolls, and a name that comes again within a roll goes into a further take.
Telling where a flight begins is a guess. A wrong one only puts a result in another folder.
"""

import os
import secrets
from collections.abc import Collection, Mapping
from dataclasses import astuple, dataclass
from pathlib import PurePosixPath

from unhaze.core.text import printable
from unhaze_edge.ledger import Ledger

WAITING, BEGUN, FAILED = "waiting", "begun", "failed"


@dataclass(frozen=True)
class CameraFile:
    """A row of the ledger. `take` counts the files that have had its name in its roll.

    `size` and `fingerprint` are of the content whose result may be in that roll and take. They are empty
    while there is none to lose. `status` ends as its result's.
    """

    roll: int
    take: int
    stamp: str
    status: str = WAITING
    size: int = 0
    fingerprint: str = ""
    message: str = ""
    is_picture: bool = False

    @property
    def is_finished(self) -> bool:
        return self.status not in (WAITING, BEGUN)


def failures(ledger: Ledger) -> dict[str, str]:
    rows = ledger.run("SELECT name, message FROM sources WHERE status = ? ORDER BY name", FAILED)
    return {printable(os.fsdecode(name)): message for name, message in rows}


class Rolls:
    """Raises StorageError."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._tags: dict[int, str] = dict(ledger.run("SELECT id, tag FROM rolls"))
        rows = ledger.run("SELECT * FROM sources")
        self.files = {os.fsdecode(name): CameraFile(*facts) for name, *facts in rows}

    def is_done(self, name: str, stamp: str) -> bool:
        known = self.files.get(name)
        return bool(known and known.stamp == stamp and known.is_finished)

    def place(self, names: Collection[str], present: Mapping[str, str]) -> None:
        """Find each of these new contents a free place. `present` has the stamp of each file on the card."""
        roll = max(self._tags, default=0)
        if not roll or self._is_next_flight(roll, names, present):
            roll = self._new_roll()
        for name in names:
            known = self.files.get(name)
            take = known.take + bool(known.fingerprint) if known and known.roll == roll else 1
            self.files[name] = CameraFile(roll, take, present[name])

    def record(self, name: str, file: CameraFile) -> None:
        row = os.fsencode(name), *astuple(file)
        self._ledger.run("REPLACE INTO sources VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)
        self.files[name] = file

    def result_name(self, name: str, file: CameraFile) -> str:
        again = f"-take{file.take}" if file.take > 1 else ""
        return f"frames/{file.roll:04}-{self._tags[file.roll]}{again}/{name}"

    def _is_next_flight(self, roll: int, names: Collection[str], present: Mapping[str, str]) -> bool:
        """Whether the roll's pictures have left the card, and the camera's numbers have started again.

        Other files say little, since they are left behind or rewritten all the time. So does one picture of
        many, which may have been deleted or tagged. Pictures that are moved off as they come count on.
        """
        held = {name: file for name, file in self.files.copy().items() if file.roll == roll and file.size}
        pictures = [name for name in held if held[name].is_picture] or list(held)
        gone = [name for name in pictures if present.get(name) != held[name].stamp]
        if not gone or len(gone) < min(2, len(pictures)):
            return False
        first = {_series(name): _order(name) for name in sorted(gone, key=_order, reverse=True)}
        return any(name in held or _order(name) < first.get(_series(name), (0, "")) for name in names)

    def _new_roll(self) -> int:
        # The tag keeps apart, in one bucket, the rolls of several drones or of one that was reinstalled.
        roll, tag = max(self._tags, default=0) + 1, secrets.token_hex(4)
        self._ledger.run("INSERT INTO rolls VALUES (?, ?)", roll, tag)
        self._tags[roll] = tag
        return roll


def _series(name: str) -> tuple[PurePosixPath, str]:
    path = PurePosixPath(name)
    return path.parent, path.suffix


def _order(name: str) -> tuple[int, str]:
    return len(name), name  # so that 10 comes after 9
