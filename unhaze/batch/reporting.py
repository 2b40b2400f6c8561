"""Gathers a run's flight report as the run goes."""

import os
from pathlib import Path

from unhaze.batch.plan import InvalidPathError, Plan
from unhaze.core.file_result import FileResult
from unhaze.core.options import Options
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.flights.report import OPENING, Row, before_and_after, render
from unhaze.formats.exif import Capture
from unhaze.storage import LocalStorage, is_s3
from unhaze.storage.atomic import open_atomic
from unhaze.storage.errors import from_os_errors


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
        self._check(overwrite)

    def add_result(self, result: FileResult) -> None:
        self._results[result.name] = result

    def add_frame(self, name: str, sighting: FrameEstimate, field: bytes | None) -> None:
        self._captures[name] = sighting.capture
        self._previews[name] = before_and_after(sighting, field, self._options.strength)

    def write(self) -> None:
        """Raises StorageError."""
        names = (entry.name for entry in self._plan.files)
        rows = (Row(name, self._results.get(name), self._captures.get(name, Capture())) for name in names)
        # Only the folder's own name, as a report is passed around.
        title = self._plan.asked_for or Path(self._plan.source.location).name
        with from_os_errors(str(self._path)):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with open_atomic(self._path) as file:
                file.writelines(render(title, self._options, rows, self._previews.get))

    def _check(self, overwrite: bool) -> None:
        path, plan = self._path, self._plan
        LocalStorage(path.parent).check()
        names = [entry.name for entry in plan.files]
        for storage, taken in (
            (plan.source, names),
            (plan.destination, [plan.renamed.get(n, n) for n in names]),
        ):
            if isinstance(storage, LocalStorage) and any(
                os.path.realpath(storage.root / n) == str(path) for n in taken
            ):
                raise InvalidPathError(f"the report would replace {path}, which is a source or an output")
        if (
            isinstance(plan.source, LocalStorage)
            and not plan.asked_for
            and path.is_relative_to(plan.source.root)
        ):
            raise InvalidPathError(f"the report {path} would be inside the source, which is never changed")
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
