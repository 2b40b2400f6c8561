"""Takes one file of a batch from its source to its output, wherever both are."""

import io
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from unhaze import formats
from unhaze.batch.budget import LARGE_FILE_BYTES, PixelBudget
from unhaze.batch.described import with_description
from unhaze.batch.estimates import Steadied
from unhaze.batch.names import is_gis_sidecar, is_system_file, promises_picture
from unhaze.batch.outputs import Output, digest
from unhaze.batch.pairing import Pairing
from unhaze.core.file_result import FileResult
from unhaze.core.options import Options
from unhaze.core.report import Reason
from unhaze.errors import UnhazeError, is_fault_of_file
from unhaze.flights.decision import Decision
from unhaze.formats import sidecars
from unhaze.pipeline import Dehazer, dehaze_source
from unhaze.storage import Label, Reader, Storage
from unhaze.storage.base import CHUNK_BYTES
from unhaze.storage.errors import OutputAppearedError, SourceChangedError
from unhaze.storage.scratch import ORDINARY, PartialFile

log = logging.getLogger(__name__)

# Raise this when the same source and settings come to give another output, so that old ones are redone.
REVISION = 2

_PLAIN_COPY, _VIDEO_COPY, _FRESHENED = (f"{REVISION}/{how}" for how in ("copy", "copy/video", "freshened"))
_SIDECAR = ("sidecar", "not a format that unhaze dehazes")


@dataclass(frozen=True)
class FileTask:
    """One file to dehaze or copy. The process that gets it needs nothing but a dehazer.

    `output_name` is for a file that was asked for by name, or a sidecar that goes with one.
    """

    source: Storage
    destination: Storage
    name: str
    options: Options
    overwrite: bool = False
    output_name: str | None = None
    steadied: Steadied | None = None
    asked_for: bool = False
    """It must be a picture or a video, and is dehazed even if it is a video."""
    dry_run: bool = False

    @property
    def target(self) -> str:
        return self.output_name or self.name


def produce_output(task: FileTask, dehazer: Dehazer, budget: PixelBudget) -> FileResult:
    """Dehaze a picture, or copy any other file, unless its output is already right. Safe to repeat.

    A fault of the file is a failed result. What is not its fault is raised: TemporaryError, and
    UnknownModelError or ModelError when the model cannot be had here.
    """
    started = time.perf_counter()
    try:
        if not task.asked_for and is_system_file(task.name):
            result = FileResult(task.name, "skipped", "system_file", "a system file")
        else:
            try:
                result = _Attempt(task, dehazer, budget).run()
            except OutputAppearedError:  # perhaps from another worker with this task, which a new look shows
                result = _Attempt(task, dehazer, budget).run()
    except UnhazeError as error:
        if not is_fault_of_file(error):
            raise
        result = FileResult.failure(task.name, error)
    except Exception as error:  # one file's surprise must not end the batch
        log.exception("unexpected error", extra={"file": task.name})
        result = FileResult(task.name, "failed", "internal_error", f"unexpected {type(error).__name__}")
    return replace(result, seconds=result.seconds | {"total": round(time.perf_counter() - started, 6)})


@dataclass(frozen=True)
class Finished:
    """An output from this source and these settings, which is right if its `flight` is still the same."""

    result: FileResult
    fingerprint: str
    flight: str | None


def find_finished(task: FileTask, dehazer: Dehazer, budget: PixelBudget) -> Finished | None:
    """What an earlier run made of a frame, without estimating it. Raises what `produce_output` does."""
    try:
        label = _Attempt(task, dehazer, budget).earlier() if task.destination.stat(task.target) else None
    except UnhazeError as error:
        if not is_fault_of_file(error):
            raise
        return None
    if not label:
        return None
    return Finished(
        FileResult(task.name, resumed=True, **label["result"]), label["source"], label.get("flight")
    )


class _Attempt:
    """One look at a source and its output, and the work that follows from it."""

    def __init__(self, task: FileTask, dehazer: Dehazer, budget: PixelBudget) -> None:
        self._task, self._budget = task, budget
        self._dehazer, self._described = with_description(dehazer, task.source, task.name, task.options)
        self._model = dehazer.resolve(task.options)
        self._dehazes_video = task.options.video or task.asked_for
        self._options = replace(task.options, version=self._model.version, video=self._dehazes_video)
        # Taken before anything is read, to tell afterwards whether all of it was of one state.
        self._source = task.source.stat(task.name)
        self._permissions = self._source.permissions if self._source else ORDINARY
        self._fingerprint = task.source.fingerprint(task.name)
        self._output = Output(task.destination, task.target, self._fingerprint, task.overwrite)
        self._pairing = Pairing(task.source, task.name, task.destination, task.target, task.overwrite)
        # A field that was found for other content is of no use.
        fits = task.steadied and task.steadied.fingerprint == self._fingerprint
        self._flight = task.steadied.flight if task.steadied and fits else None
        packed = task.steadied.decision if task.steadied and fits else None
        decision, self._field_hash = Decision.unpack(packed), digest([packed]) if packed else None
        self._given, self._steadied = (decision.field, decision.evidence, decision.tile), decision.steadied

    def earlier(self) -> Label | None:
        """The output's label, if it was made from this source with these settings."""
        label = self._output.label
        if not label or not self._output.is_from_source:
            return None
        copies = (_PLAIN_COPY,) if self._dehazes_video else (_PLAIN_COPY, _VIDEO_COPY)
        return label if label["settings"] in (*copies, self._settings(label.get("kind", ""))) else None

    def _settings(self, format: str) -> str:
        model = self._model
        return f"{REVISION}/{model.name}/{model.digest[:32]}/{self._options.key(format)}{self._described}"

    def run(self) -> FileResult:
        task = self._task
        if not task.dry_run and self._describes_changed_raster():
            return self._freshen()
        label = self.earlier()
        # The same flight counts too, as another processor may round the same field differently.
        if label and (
            label.get("field") == self._field_hash or (self._flight and label.get("flight") == self._flight)
        ):
            return FileResult(task.name, resumed=True, **label["result"])

        with task.source.open(task.name) as reader:
            head = b"" if promises_picture(task.name) else reader.read(formats.SNIFF_BYTES)
            if is_gis_sidecar(task.name):
                return self._copy(head, reader, _PLAIN_COPY, *_SIDECAR)
            format = formats.identify(head, task.name)
            if not (format or promises_picture(task.name) or task.asked_for):
                return self._copy(head, reader, _PLAIN_COPY, *_SIDECAR)
            if format and not format.source:
                return self._copy(
                    head, reader, _PLAIN_COPY, format.copy_reason.value, format.copy_reason.text
                )
            if format and format.name == "video" and not self._dehazes_video:
                return self._copy(head, reader, _VIDEO_COPY, "video", "videos are dehazed only on request")
            if task.dry_run:
                return self._judge(head, reader)
            if format and format.streamed:
                return self._stream(format.name, head, reader)
            return self._dehaze(head, reader)

    def _copy(self, head: bytes, reader: Reader, settings: str, code: str, message: str) -> FileResult:
        """Stream a file across unread, whatever its size."""
        result = FileResult(self._task.name, "copied", code, message, size=reader.size)
        return self._put(result, chain([head], reader), settings=settings)

    def _put(
        self, result: FileResult, content: Iterable[bytes] | PartialFile, kind: str = "", settings: str = ""
    ) -> FileResult:
        """Write a picture or video whose format is `kind`, or else a copy with its `settings`."""
        if self._task.dry_run:
            return result
        origin: dict[str, Any] = {"kind": kind, "settings": settings or self._settings(kind)}
        origin |= {"flight": self._flight, "field": self._field_hash}
        stale: list[str] = []
        notes: list[str] = []
        if not self._output.is_protected:
            if result.code == Reason.MASK.value or not kind:
                self._pairing.check_sidecar(self._output)
            if kind not in ("", "video"):
                stale = self._pairing.stale_sidecars(self._output, result)

        def before_placing() -> None:
            self._check_source(by_content=isinstance(content, PartialFile))
            notes.extend(self._pairing.clear(stale))

        if isinstance(content, PartialFile):
            result = self._output.adopt(result, content, origin, before_placing)
        else:
            result = self._output.write(result, content, origin, before_placing, self._permissions)
        if not notes:
            return result
        message = "; ".join(filter(None, [result.message, *notes]))
        return replace(result, code=result.code or "sidecar_set_aside", message=message)

    def _check_source(self, by_content: bool) -> None:
        """`by_content` is for long work, as FAT's clock is coarse and a mapped write may not move any."""
        source, name = self._task.source, self._task.name
        now = source.stat(name)
        is_same = now and self._source and now.stamp == self._source.stamp
        if not is_same or (by_content and source.fingerprint(name) != self._fingerprint):
            raise SourceChangedError("it changed while it was being read, so nothing was written")

    def _dehaze(self, head: bytes, reader: Reader) -> FileResult:
        name, dehazer = self._task.name, self._dehazer
        dehazer.limits.check_bytes(reader.size)
        with self._budget.turn(reader.size, dehazer.limits) as take_turn:
            data = head + reader.read()
            end_turn = take_turn(dehazer.probe(data, name, self._options).pixels)
            output = dehazer.process(data, name, self._options, *self._given)
            end_turn()
            result = FileResult.of(name, output.report, len(output.data), self._steadied)
            return self._put(result, [output.data], output.report.format)

    def _judge(self, head: bytes, reader: Reader) -> FileResult:
        """What would become of a picture or a video, of any size."""
        task, dehazer = self._task, self._dehazer
        with task.source.local_copy(task.name, chain([head], reader)) as path, path.open("rb") as file:
            pixels = dehazer.probe_path(path, task.name, self._options).pixels
            with (
                self._budget.long_turn(pixels) as give_way,
                dehazer.open(file, task.name, self._options, checkpoint=give_way, dry_run=True) as (
                    source,
                    reading,
                ),
            ):
                estimator = dehazer.estimator(self._options)
                report = dehaze_source(source, io.BytesIO(), estimator, reading, *self._given)
        return FileResult.of(task.name, report, None, self._steadied)

    def _stream(self, kind: str, head: bytes, reader: Reader) -> FileResult:
        """A TIFF or a video goes from one path to another, piece by piece."""
        task, dehazer, budget = self._task, self._dehazer, self._budget
        with (
            task.source.local_copy(task.name, chain([head], reader)) as source,
            task.destination.scratch(task.target, self._permissions) as partial,
        ):
            pixels = dehazer.probe_path(source, task.name, self._options).pixels
            # Small TIFFs come in numbers, and so use the cores side by side.
            is_small = kind == "tiff" and reader.size <= LARGE_FILE_BYTES and not task.asked_for
            with budget.long_turn(pixels) as give_way:
                threads = 1 if is_small else budget.slots
                report = dehazer.process_path(
                    source, partial.path, task.name, self._options, threads, give_way, *self._given
                )
            if not report.reason:
                result = FileResult.of(task.name, report, partial.path.stat().st_size, self._steadied)
                return self._put(result, partial, kind)
            with source.open("rb") as file:
                chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
                result = FileResult.of(task.name, report, reader.size, self._steadied)
                return self._put(result, chunks, kind)

    def _describes_changed_raster(self) -> bool:
        """Batches do a raster before the files that describe it, so its output says what became of it."""
        labels = (Output(self._task.destination, name).label for name in self._pairing.described_outputs())
        return not self._task.asked_for and any(
            not each or each["result"]["status"] != "copied" for each in labels
        )

    def _freshen(self) -> FileResult:
        """Drop overviews and statistics that would show the raster as it was."""
        task = self._task
        label = self._output.label
        if label and self._output.is_from_source and label["settings"] == _FRESHENED:
            return FileResult(task.name, resumed=True, **label["result"])
        before = after = None
        if not sidecars.pyramid_of(task.name) and not task.name.lower().endswith(".rrd"):
            with task.source.open(task.name) as reader:
                self._dehazer.limits.check_bytes(reader.size)
                after = sidecars.without_stale_parts(before := reader.read())
        if after is None:
            if self._output.is_from_source:  # any other was dealt with when its raster was written
                task.destination.delete(task.target)
            return FileResult(task.name, "skipped", "stale_overviews", "overviews of the hazy picture")
        why = _SIDECAR if after == before else ("stale_statistics", "less its statistics")
        result = FileResult(task.name, "copied", *why, size=len(after))
        return self._put(result, [after], settings=_FRESHENED)
