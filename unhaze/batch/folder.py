"""`unhaze run` as a function."""

import os
from typing import Any

from unhaze.batch.plan import make_plan
from unhaze.batch.reporting import RunReport
from unhaze.batch.run import run_plan
from unhaze.core.file_result import FileResult
from unhaze.core.options import Options
from unhaze.pipeline import Dehazer, StrPath


def dehaze_folder(
    src: StrPath,
    dst: StrPath,
    *,
    independent: bool = False,
    dry_run: bool = False,
    report: StrPath | None = None,
    overwrite: bool = False,
    model_repository: StrPath | None = None,
    **options: Any,
) -> list[FileResult]:
    """Dehaze a folder or an s3:// prefix into another, with its flights steadied, on every core.

    `options` are the fields of `Options`. A `dry_run` only says what would be done.
    Returns what became of each file, in name order: one that fails raises nothing. `report` is where to
    write the flight report. Raises InputError or StorageError for a wrong call, and ModelError or
    TemporaryError if the run must stop, in which case the same call does the rest.
    """
    dehazer = Dehazer(model_repository)
    pinned = dehazer.pin(Options.parse(options))
    plan = make_plan(os.fspath(src), os.fspath(dst))
    page = None if report is None else RunReport(report, plan, pinned, overwrite)
    results: list[FileResult] = []
    run_plan(
        plan,
        dehazer,
        pinned,
        results.append,
        overwrite=overwrite,
        independent=independent,
        dry_run=dry_run,
        report=page,
    )
    return sorted(results, key=lambda result: result.name)
