"""`unhaze run`: dehazes a file or a tree, and says what became of each file."""

import io
import json
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import click

from unhaze.core.file_result import FileResult, verdict_on
from unhaze.core.limits import Limits
from unhaze.core.options import Options
from unhaze.core.text import printable
from unhaze.errors import InputError, TemporaryError, UnhazeError
from unhaze_cli.options import dehazing_options

NAMES_SHOWN = 3


@click.command("run")
@click.argument("src")
@click.argument("dst")
@dehazing_options
@click.option("--overwrite", is_flag=True, help="Replace files in DST that were not made from these sources.")
@click.option("--independent", is_flag=True, help="Dehaze each frame alone, without steadying its flight.")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and write nothing to DST.")
@click.option("--report", metavar="FILE", help="Write a flight report, as one HTML file.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each file.")
@click.option(
    "--workers",
    type=click.IntRange(1, 1024),
    envvar="UNHAZE_WORKERS",
    help="Pictures at once [default: one for each core].",
)
@click.option(
    "--max-pixels",
    type=click.IntRange(1),
    default=Limits.max_pixels,
    envvar="UNHAZE_MAX_PIXELS",
    help="Larger pictures fail.",
)
@click.option(
    "--max-mosaic-pixels",
    type=click.IntRange(1),
    default=Limits.max_mosaic_pixels,
    envvar="UNHAZE_MAX_MOSAIC_PIXELS",
    help="Larger TIFFs fail.",
)
@click.option(
    "--max-bytes",
    type=click.IntRange(1),
    default=Limits.max_bytes,
    envvar="UNHAZE_MAX_BYTES",
    help="Larger pictures fail.",
)
@click.option(
    "--model-repository",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Models other than the packaged ones.",
)
def command(
    src: str, dst: str, options: Options, overwrite: bool, as_json: bool, workers: int | None, **choices: Any
) -> None:
    """Dehaze a picture, mosaic or video, or a whole folder with its other files copied.

    SRC and DST are two files or two folders; either may be an s3:// URL. Overlapping frames in a folder are
    steadied together. Sources are never changed. Run the same command again to finish an interrupted run.
    The exit status is 0 when all is done, 1 when some files are not, and 2 for a wrong call.
    """
    # Imported here, so that --help loads no picture libraries.
    from unhaze.batch.budget import PixelBudget
    from unhaze.batch.plan import make_plan
    from unhaze.batch.reporting import RunReport
    from unhaze.batch.run import run_plan
    from unhaze.pipeline import Dehazer
    from unhaze.storage import StorageError

    escape_what_cannot_be_encoded()
    limits = Limits(choices["max_bytes"], choices["max_pixels"], choices["max_mosaic_pixels"])
    dehazer = Dehazer(choices["model_repository"], limits)
    try:
        options = dehazer.pin(options)
        plan = make_plan(src, dst)
        report = None if choices["report"] is None else RunReport(choices["report"], plan, options, overwrite)
    except TemporaryError:
        raise
    except (InputError, StorageError) as error:
        raise click.UsageError(printable(str(error))) from error

    progress = Progress(len(plan.files), as_json, choices["dry_run"])
    try:
        run_plan(
            plan,
            dehazer,
            options,
            progress.add,
            overwrite=overwrite,
            independent=choices["independent"],
            dry_run=choices["dry_run"],
            budget=PixelBudget(slots=workers),
            on_estimate=progress.estimating,
            report=report,
        )
    except (UnhazeError, KeyboardInterrupt) as error:
        progress.finish(stopped_by=str(error) or "interrupted")
        sys.exit(1 if isinstance(error, UnhazeError) else 130)
    progress.finish()
    sys.exit(1 if progress.counts["failed"] else 0)


def escape_what_cannot_be_encoded() -> None:
    """Redirected output has the system's code page on Windows, which lacks most of the world's letters."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


class Progress:
    """A bar and the failures on standard error; the summary, or else the JSON records, on standard output."""

    def __init__(self, total: int, as_json: bool, dry_run: bool = False) -> None:
        self.counts: Counter[str] = Counter()
        self._total, self._as_json, self._dry_run = total, as_json, dry_run
        self._results: list[FileResult] = []
        self._listed: dict[str, list[str]] = {}
        self._kept_outputs = False
        self._started = time.monotonic()
        self._bar = None
        if total > 1 and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=total, unit="file", leave=False, dynamic_ncols=True)

    def estimating(self, left: int) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"estimating, {left:,} to go" if left else "", refresh=left % 8 == 0)

    def add(self, result: FileResult) -> None:
        self.counts["already done" if result.resumed else result.status] += 1
        self._results.append(result)
        if self._as_json:
            self._say(json.dumps(result.to_dict()), err=False)
        if result.status == "failed":
            self._kept_outputs |= result.code == "output_exists"
            self._say(printable(f"failed: {result.name}: {result.message}"), err=True)
        elif result.status == "dehazed" and not result.resumed:
            for note in filter(None, (result.message, *result.warnings)):
                self._say(printable(f"note: {result.name}: {note}"), err=True)
        elif result.may_be_hazy:
            self._list(f"copied, and still as hazy as before ({result.message})", result)
        elif not result.resumed:
            self._list(f"{result.status} ({result.message})", result)
        if result.is_doubtful:
            self._list("doubtful, so worth a look", result)
        if self._bar is not None:
            self._bar.update()

    def finish(self, stopped_by: str | None = None) -> None:
        if self._bar is not None:
            self._bar.close()
        lines = []
        for why, names in sorted(self._listed.items()):
            more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
            lines.append(f"{why}: {', '.join(sorted(names)[:NAMES_SHOWN])}{more}")
        counts = self.counts + Counter({"not done": self._total - self.counts.total()})
        order = ("dehazed", "copied", "already done", "skipped", "failed", "not done")
        summary = ", ".join(f"{counts[kind]:,} {kind}" for kind in order if counts[kind])
        summary += f" in {time.monotonic() - self._started:.1f} s"
        if levels := [result.haze_level for result in self._results if result.haze_level is not None]:
            summary += f"; haze level {sum(levels) / len(levels):.2f}{' on average' * (len(levels) > 1)}"
        if self._dry_run:
            summary = f"Dry run, nothing was written. It would be {summary}"
        verdict = verdict_on(self._results) if self._dry_run or len(levels) > 1 else None
        for line in filter(None, (*lines, verdict, summary)):
            click.echo(printable(line), err=self._as_json)
        if self._kept_outputs:
            click.echo(
                "Choose another folder as DST, or add --overwrite to replace the files there.", err=True
            )
        if stopped_by:
            click.echo(printable(f"Stopped: {stopped_by}. The same command will do the rest."), err=True)

    def _list(self, heading: str, result: FileResult) -> None:
        self._listed.setdefault(heading, []).append(result.name)

    def _say(self, line: str, err: bool) -> None:
        if self._bar is None:
            click.echo(line, err=err)
        else:
            self._bar.write(line, file=sys.stderr if err else sys.stdout)
