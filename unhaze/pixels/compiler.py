"""Compiles loops with Numba, and keeps their machine code between runs, even in a read-only install."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.runtime import rtsys


class _ReadOnlyFolder(caching.InTreeCacheLocator):
    """Numba will not read a cache that it cannot write, such as the one compiled into an image."""

    def ensure_cache_path(self) -> None:
        pass


class _FilledFolder(_ReadOnlyFolder):
    def ensure_cache_path(self) -> None:
        if not any(Path(self.get_cache_path()).glob("*.nbi")):
            raise FileNotFoundError


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes = [  # noqa: RUF012 (it is Numba's)
        caching.UserProvidedCacheLocator,
        caching.InTreeCacheLocator,
        _FilledFolder,
        caching.UserWideCacheLocator,
        _ReadOnlyFolder,
    ]


class _Cache(caching.FunctionCache):
    _impl_class = _Storage

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it can compile, which takes longer than dehazing a frame.
        rtsys.initialize(context)
        with suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def compiled(function: Callable[..., Any]) -> Any:
    """A loop that frees the GIL. With NUMBA_BOUNDSCHECK=1 it checks each index, and is not cached."""
    loop: Any = numba.njit(nogil=True, fastmath={"contract", "nsz"}, error_model="numpy")(function)
    if not os.environ.get("NUMBA_BOUNDSCHECK"):
        loop._cache = _Cache(function)
    return loop
