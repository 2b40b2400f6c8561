"""Keeps the machine's other users out of the files that the gateway holds for its callers."""

import logging
import stat
from contextlib import suppress
from pathlib import Path

from unhaze.storage import LocalStorage
from unhaze_workers.jobs import JobStore

log = logging.getLogger(__name__)

_FOLDERS = ("jobs", "devices")
_BESIDE_DATABASE = ("", "-wal", "-shm", "-ballast")


def keep_private(store: JobStore, data_dir: Path) -> None:
    """Call it before the database is opened: SQLite gives the files beside it the database's own mode."""
    ours: list[Path] = []
    # What cannot be made here is reported by the store's own checks, which say more.
    if isinstance(store.storage, LocalStorage):
        ours += [store.storage.root / name for name in _FOLDERS]
        for folder in ours:
            with suppress(OSError):
                folder.mkdir(0o700, parents=True)
    if store.database.file:
        ours += [Path(f"{store.database.file}{suffix}") for suffix in _BESIDE_DATABASE]
        with suppress(OSError):
            store.database.file.touch(0o600, exist_ok=False)
    with suppress(OSError):
        # A folder that holds anything else may be one that others need, such as a home or a disk's root.
        if (inside := set(data_dir.resolve().iterdir())) and inside <= set(ours):
            ours.append(data_dir)
    for path in ours:
        _close(path)


def _close(path: Path) -> None:
    """A path that is open only to its group was made so on purpose, and stays as it is."""
    try:
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & stat.S_IRWXO:
            path.chmod(mode & ~(stat.S_IRWXG | stat.S_IRWXO))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        log.warning("other users of this machine can read the jobs", extra={"cause": str(error)})
