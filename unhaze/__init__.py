"""Removes haze from drone and aerial imagery, and leaves everything else as it was."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unhaze.errors import InputError, ModelError, PictureError, TemporaryError, UnhazeError

if TYPE_CHECKING:
    from unhaze.batch.folder import dehaze_folder
    from unhaze.client import Client
    from unhaze.core.limits import Limits
    from unhaze.core.options import Options
    from unhaze.core.report import Reason, Report
    from unhaze.pipeline import Dehazer
    from unhaze.shortcuts import dehaze, dehaze_file

__all__ = [
    "Client",
    "Dehazer",
    "InputError",
    "Limits",
    "ModelError",
    "Options",
    "PictureError",
    "Reason",
    "Report",
    "TemporaryError",
    "UnhazeError",
    "dehaze",
    "dehaze_file",
    "dehaze_folder",
]

# Imported on first use, so that a command pays only for what it needs.
_MODULES = {
    "Client": "client",
    "Dehazer": "pipeline",
    "Limits": "core.limits",
    "Options": "core.options",
    "Reason": "core.report",
    "Report": "core.report",
    "dehaze": "shortcuts",
    "dehaze_file": "shortcuts",
    "dehaze_folder": "batch.folder",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
