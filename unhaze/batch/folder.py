"""`unhaze run` as a function."""

import os

from unhaze.batch.plan import make_plan
from unhaze.batch.reporting import RunReport
from unhaze.batch.run import run_plan
from unhaze.core.file_result import FileResult
from unhaze.core.options import DEFAULT_MODEL, Options
from unhaze.pipeline import Dehazer, StrPath


def dehaze_folder(
    src: StrPath,
    dst: StrPath,
    model: str = DEFAULT_MODEL,
    strength: float = 1.0,
    *,
    independent: bool = False,
    report: StrPath | None = None,
    overwrite: bool = False,
    bands: tuple[int, ...] | None = None,
    video: bool = False,
    version: int | None = None,
    model_repository: StrPath | None = None,
) -> list[FileResult]:
    """Mirror a folder or an s3:// prefix with its pictures dehazed and its flights steadied, on every core.

    Returns what became of each file, in name order: one that fails raises nothing. `report` is where to
    write the flight report. Raises InputError or StorageError for a wrong call, and ModelError or
    TemporaryError if the run must stop, in which case the same call does the rest.
    """
    dehazer = Dehazer(model_repository)
    options = dehazer.pin(Options(model, strength, version, bands, video))
    plan = make_plan(os.fspath(src), os.fspath(dst))
    page = None if report is None else RunReport(report, plan, options, overwrite)
    results: list[FileResult] = []
    run_plan(
        plan, dehazer, options, results.append, overwrite=overwrite, independent=independent, report=page
    )
    return sorted(results, key=lambda result: result.name)
