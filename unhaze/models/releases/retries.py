"""Spaces out the attempts at a release that was refused, each of which may be a download or a load."""

import time
from collections.abc import Callable

from unhaze.errors import TemporaryError, UnhazeError

MAX_DELAY_SECONDS = 300.0


class Retries:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last: tuple[object, UnhazeError, float, float] | None = None

    def attempt(self, subject: object, action: Callable[[], object]) -> None:
        """Run `action`, or raise its last error again if it is too soon. A new subject is tried at once."""
        delay = 1.0
        if self._last and self._last[0] == subject:
            _, refusal, when, delay = self._last
            if self._clock() < when + delay:
                raise refusal.with_traceback(None)
            delay = min(2 * delay, MAX_DELAY_SECONDS)
        try:
            action()
        except UnhazeError as error:
            if not isinstance(error, TemporaryError):
                self._last = subject, error, self._clock(), delay
            raise
