"""How many cores this process may use, and a way to use them."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

CGROUP = Path("/sys/fs/cgroup")

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """The cores that this process may run on, or its container's quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # without a limit, the file says "max"
        quota, period = map(int, (CGROUP / "cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, checkpoint: Callable[[], None]
) -> Iterator[Result]:
    """A `map` that runs only a little ahead of its reader, so that memory stays flat.

    `checkpoint` is called before each item, on the reader's thread.
    """
    pool, pending = ThreadPoolExecutor(threads, "unhaze-chunks"), deque[Future[Result]]()
    try:
        for item in items:
            checkpoint()
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
