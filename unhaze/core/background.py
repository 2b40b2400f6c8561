"""Work that is repeated on a thread of its own, and that no fault may end."""

import logging
import threading
from collections.abc import Callable

from unhaze.core.retry import backoff
from unhaze.errors import UnhazeError

log = logging.getLogger(__name__)


class BackgroundLoop:
    """Calls `step` until it is stopped, resting for `pause` seconds between calls.

    A step that returns True has found work, and is called again at once. After faults the rest grows, up to
    `longest_pause`. `error` says why the latest step failed, if it did. A fault that lasts is logged once.
    """

    def __init__(self, name: str, step: Callable[[], object], pause: float, longest_pause: float = 0) -> None:
        self.name = name
        self.error: str | None = None
        self._step, self._pause, self._longest_pause = step, pause, max(pause, longest_pause)
        self._alarm, self._stopping = threading.Event(), False
        self._thread: threading.Thread | None = None

    def start(self, after: float = 0) -> None:
        """Take the first step `after` seconds from now."""
        self._thread = threading.Thread(None, self._repeat, f"unhaze-{self.name}", (after,), daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """End the present rest, or the next one."""
        self._alarm.set()

    def stop(self) -> None:
        """Take no further step. The one in hand goes on: `join` waits for it."""
        self._stopping = True
        self._alarm.set()

    def join(self, timeout: float | None = None) -> None:
        if self._thread:
            self._thread.join(timeout)

    def _repeat(self, pause: float) -> None:
        failures = 0
        while True:
            self._alarm.wait(pause)
            self._alarm.clear()
            if self._stopping:
                return
            try:
                pause = 0 if self._step() is True else self._pause
                self.error, failures = None, 0
            except Exception as error:
                if str(error) != self.error:
                    facts = {"code": getattr(error, "code", "internal_error"), "cause": str(error)}
                    is_surprise = not isinstance(error, UnhazeError)
                    log.warning("the %s is held up", self.name, extra=facts, exc_info=is_surprise)
                self.error, failures = str(error), failures + 1
                pause = backoff(failures, self._pause, self._longest_pause)
