"""Spaces out the attempts at a release that was refused, each of which may be a download or a load."""

import time
from collections.abc import Callable

from unhaze.core.retry import backoff
from unhaze.errors import TemporaryError, UnhazeError

MAX_DELAY_SECONDS = 300.0


class Retries:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last: tuple[object, UnhazeError, float, int] | None = None

    def attempt(self, subject: object, action: Callable[[], object]) -> None:
        """Run `action`, or raise its last error again if it is too soon. A new subject is tried at once."""
        failures = 0
        if self._last and self._last[0] == subject:
            _, refusal, when, failures = self._last
            if self._clock() < when + backoff(failures, 1, MAX_DELAY_SECONDS):
                raise refusal.with_traceback(None)
        try:
            action()
        except UnhazeError as error:
            if not isinstance(error, TemporaryError):
                self._last = subject, error, self._clock(), failures + 1
            raise
