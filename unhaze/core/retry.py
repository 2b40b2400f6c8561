"""Trying again, after pauses that grow."""

import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from unhaze.errors import TemporaryError

T = TypeVar("T")


def backoff(failures: int, first: float, longest: float) -> float:
    """The pause after some failures in a row: `first` after one, and doubling up to `longest`."""
    return min(first * 2.0 ** min(failures - 1, 64), longest)


def retry(
    attempt: Callable[[], T],
    patience: float,
    stopping: threading.Event | None = None,
    hopeful: Callable[[TemporaryError], bool] = lambda _: True,
) -> T:
    """Call `attempt`, which must be safe to repeat, until it raises no TemporaryError.

    The error is raised once it has lasted `patience` seconds, when `stopping` is set, or when `hopeful`
    says that waiting will not help.
    """
    failures, deadline = 0, None
    while True:
        try:
            return attempt()
        except TemporaryError as error:
            failures, deadline = failures + 1, deadline or time.monotonic() + patience
            # Callers that failed together should not all come back together.
            pause = max(backoff(failures, 0.25, 4), error.retry_after) * random.uniform(1, 1.25)
            if not hopeful(error) or time.monotonic() + pause > deadline:
                raise
            if (stopping or threading.Event()).wait(pause):
                raise
