"""Settings of the interpreter and the allocator that suit a server."""

import ctypes
import gc
import platform
import sys

from unhaze.core.cpus import usable_cores

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8
_KEPT_BYTES = 32 * 1024**2  # the largest threshold that glibc takes
_FRUGAL_BYTES = 1024**2


def limit_arenas() -> None:
    """Call it before threads start, since glibc settles its limit once and keeps the arenas that it has."""
    # With the usual eight a core, each comes to hold the freed pictures of its threads, and memory creeps up.
    _set_allocator(_M_ARENA_MAX, max(usable_cores(), 2))


def tune_process(frugal: bool = False) -> None:
    """Call it once everything is loaded. It changes the whole process, so only a command should.

    `frugal` is for a board with little memory, and gives freed pictures back to the kernel at once.
    """
    # A full collection of what the imports made would stop every request for 100 ms.
    gc.freeze()
    # A request needs the GIL some twenty times, and would wait 5 ms each time while S3 listings are parsed.
    sys.setswitchinterval(0.0005)
    # glibc would give each picture's buffers back to the kernel, only to fault them in for the next one.
    for parameter in (_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD):
        _set_allocator(parameter, _FRUGAL_BYTES if frugal else _KEPT_BYTES)


def _set_allocator(parameter: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(parameter, value)
