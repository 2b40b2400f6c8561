"""Remembers the camera's files, and names their results so that none replaces another's.

A camera starts again at DJI_0001.JPG when its card is formatted, and a drone has no date to tell flights
apart by. So results go into numbered rolls, and a name that comes again on an emptied card begins the next.
"""

import os
import secrets
from collections.abc import Mapping
from dataclasses import astuple, dataclass

from unhaze.core.text import printable
from unhaze_edge.ledger import Ledger

WAITING, BEGUN, FAILED = "waiting", "begun", "failed"


@dataclass(frozen=True)
class Taken:
    """`take` counts the pictures that have had its name in its roll. `status` ends as its result's."""

    roll: int
    take: int
    stamp: str
    status: str = WAITING
    size: int = 0
    fingerprint: str = ""
    message: str = ""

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
        rows = ledger.run("SELECT name, roll, take, stamp, status, size, fingerprint, message FROM sources")
        self.taken = {os.fsdecode(name): Taken(*facts) for name, *facts in rows}

    def is_done(self, name: str, stamp: str) -> bool:
        known = self.taken.get(name)
        return bool(known and known.stamp == stamp and known.is_finished)

    def place(self, name: str, is_picture: bool, present: Mapping[str, str]) -> Taken:
        """Where new content goes. `present` has the stamp of each file that the camera now holds."""
        known, roll, take = self.taken.get(name), max(self._tags, default=0) or self._new_roll(), 1
        if known and known.roll == roll:
            if known.status in (WAITING, FAILED):  # it has no result
                take = known.take
            elif self._was_emptied(roll, present):
                roll = self._new_roll()
            else:  # an index that the camera keeps rewriting replaces its earlier state
                take = known.take + is_picture
        self.taken[name] = Taken(roll, take, present[name])
        return self.taken[name]

    def record(self, name: str, taken: Taken) -> None:
        row = os.fsencode(name), *astuple(taken)
        self._ledger.run("REPLACE INTO sources VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)
        self.taken[name] = taken

    def result_name(self, name: str, taken: Taken) -> str:
        again = f"-take{taken.take}" if taken.take > 1 else ""
        return f"frames/{taken.roll:04}-{self._tags[taken.roll]}{again}/{name}"

    def _was_emptied(self, roll: int, present: Mapping[str, str]) -> bool:
        earlier = self.taken.copy().items()
        return not any(taken.roll == roll and present.get(name) == taken.stamp for name, taken in earlier)

    def _new_roll(self) -> int:
        # The tag keeps apart, in one bucket, the rolls of several drones or of one that was reinstalled.
        roll, tag = max(self._tags, default=0) + 1, secrets.token_hex(4)
        self._ledger.run("INSERT INTO rolls VALUES (?, ?)", roll, tag)
        self._tags[roll] = tag
        return roll
