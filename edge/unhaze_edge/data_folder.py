"""The data folder, which the agent, `sync` and `status` share."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from stat import S_IRWXO
from typing import Any

from unhaze.errors import UnhazeError
from unhaze.storage.atomic import flush_folder, make_folder, write_atomic
from unhaze.storage.errors import from_os_errors
from unhaze.storage.scratch import hold

log = logging.getLogger(__name__)

NOTE_FORMAT = 1


class AgentRunningError(UnhazeError):
    code = "agent_running"


class DataFolder:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.models = self.root / "models"
        self.engines = self.root / "engines"
        self.results = self.root / "results"
        self.work = self.root / "work"
        self.ledger = self.root / "ledger.sqlite"
        self._lock = self.root / "agent.lock"

    def make_private(self) -> None:
        """Make the folder if need be, and close it to all but its owner and group. Raises StorageError."""
        with from_os_errors(str(self.root)):
            make_folder(self.root.parent)
            if not self.root.is_dir():
                self.root.mkdir(0o700, exist_ok=True)
                flush_folder(self.root.parent)
        # The results too, since a mounted volume's root may be someone else's.
        for folder in self.root, self.results:
            with suppress(OSError):  # a full disk must not stop a start
                make_folder(folder)
                folder.chmod(folder.stat().st_mode & ~S_IRWXO)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Be the folder's one agent. Raises AgentRunningError or StorageError."""
        self.make_private()
        with ExitStack() as held:
            with from_os_errors(str(self.root)):
                file = held.enter_context(self._lock.open("ab"))
            for _ in range(10):  # `has_agent` takes the lock for a moment
                try:
                    hold(file)
                    break
                except OSError:
                    time.sleep(0.02)
            else:
                raise AgentRunningError(f"another agent is running in {self.root}")
            yield

    def has_agent(self) -> bool:
        try:
            with self._lock.open("rb") as file:
                hold(file)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def write_note(self, name: str, facts: dict[str, Any]) -> bool:
        """Leave word for `status`. Nothing depends on a note, so failing to is only a false result."""
        try:
            write_atomic(self.root / f"{name}.json", json.dumps({"format": NOTE_FORMAT} | facts).encode())
        except OSError as error:
            log.debug("the %s note is not written: %s", name, error)
            return False
        return True

    def read_note(self, name: str) -> dict[str, Any] | None:
        try:
            facts = json.loads((self.root / f"{name}.json").read_bytes())
        except (OSError, ValueError):
            return None
        return facts if isinstance(facts, dict) and facts.pop("format", None) == NOTE_FORMAT else None
