"""Gathers a run's flight report as the run goes."""

import os
from contextlib import suppress
from pathlib import Path

from unhaze.batch.plan import Plan
from unhaze.core.file_result import FileResult
from unhaze.core.options import Options
from unhaze.errors import OutputExistsError
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.flights.report import OPENING, Row, before_and_after, render
from unhaze.flights.report.previews import tile_before_and_after
from unhaze.formats.exif import Capture
from unhaze.storage import InvalidPathError, LocalStorage, StorageError, is_s3
from unhaze.storage.atomic import open_atomic
from unhaze.storage.errors import from_os_errors
from unhaze.storage.guard import guard_sources
from unhaze.storage.scratch import ORDINARY, Permissions


class RunReport:
    """For `run_plan`, which fills and writes it.

    Raises InvalidPathError or StorageError at once if the report could not be written, or would replace a
    source, an output or, without `overwrite`, any file but an earlier report.
    """

    def __init__(self, path: str | os.PathLike[str], plan: Plan, options: Options, overwrite: bool) -> None:
        if is_s3(os.fspath(path)):
            raise InvalidPathError("the report must be a local file")
        self._path, self._plan, self._options = Path(os.path.realpath(path)), plan, options
        self._results: dict[str, FileResult] = {}
        self._captures: dict[str, Capture] = {}
        self._previews: dict[str, tuple[bytes, bytes]] = {}
        self._overwrite = overwrite
        self._check_place()
        self._check_replaceable()

    def add_result(self, result: FileResult) -> None:
        self._results[result.name] = result

    def add_frame(self, name: str, frame: FrameEstimate, field: bytes | None) -> None:
        self._captures[name] = frame.capture
        self._previews[name] = before_and_after(frame, field, self._options.strength)

    def add_tile(self, name: str, tile: bytes, decision: bytes | None) -> None:
        if previews := tile_before_and_after(tile, decision, self._options.strength):
            self._previews[name] = previews

    def write(self) -> None:
        """Raises StorageError, or InvalidPathError if another file has taken its name meanwhile."""
        self._check_replaceable()
        names = (entry.name for entry in self._plan.files)
        rows = (Row(name, self._results.get(name), self._captures.get(name, Capture())) for name in names)
        # Only the folder's own name, as a report is passed around.
        title = self._plan.asked_for or self._plan.vrt or Path(self._plan.source.location).name
        with from_os_errors(str(self._path)):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with open_atomic(self._path, self._permissions()) as file:
                file.writelines(render(title, self._options, rows, self._previews.get))

    def _permissions(self) -> Permissions:
        """It shows the frames, so it is no more readable than any of them."""
        permissions = ORDINARY
        for name in self._previews if isinstance(self._plan.source, LocalStorage) else ():
            with suppress(StorageError):
                permissions &= entry.permissions if (entry := self._plan.source.stat(name)) else ORDINARY
        return permissions

    def _check_place(self) -> None:
        path, plan = self._path, self._plan
        LocalStorage(path.parent).check()
        taken: list[Path] = []
        for storage, names in ((plan.source, plan.outputs.keys()), (plan.destination, plan.outputs.values())):
            if isinstance(storage, LocalStorage):
                taken += (storage.root / name for name in names)
        is_tree = isinstance(plan.source, LocalStorage) and plan.is_tree
        try:
            guard_sources(taken, [path], [Path(plan.source.location)] if is_tree else [])
        except OutputExistsError as error:
            raise InvalidPathError(
                f"the report {path} would replace a source or an output, or be inside the source"
            ) from error

    def _check_replaceable(self) -> None:
        path, overwrite = self._path, self._overwrite
        with from_os_errors(str(path)):
            if not path.exists():
                return
            if not path.is_file():
                raise InvalidPathError(f"the report {path} would replace a folder or a device")
            with path.open("rb") as file:
                if not overwrite and file.read(len(OPENING)) != OPENING.encode():
                    raise InvalidPathError(
                        f"{path} exists and is not a flight report, and overwriting is off"
                    )
