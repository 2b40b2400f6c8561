"""Takes one file of a batch from its source to its output, wherever both are."""

import logging
import time
from dataclasses import dataclass, replace
from itertools import chain

from unhaze import formats
from unhaze.batch.budget import LARGE_FILE_BYTES, PixelBudget
from unhaze.batch.estimates import Steadied
from unhaze.batch.names import described_raster, is_gis_sidecar, is_system_file, promises_picture
from unhaze.batch.outputs import Output, digest
from unhaze.core.file_result import FileResult
from unhaze.core.options import Options
from unhaze.core.report import Reason
from unhaze.errors import ModelError, ModelOutputError, TemporaryError, UnhazeError, UnknownModelError
from unhaze.flights.frame_estimate import unpack_field
from unhaze.formats import sidecars
from unhaze.pipeline import Dehazer
from unhaze.storage import Label, Reader, Storage
from unhaze.storage.base import CHUNK_BYTES

log = logging.getLogger(__name__)

# Raise this when the same source and settings come to give another output, so that old ones are redone.
REVISION = 1

_PLAIN_COPY, _VIDEO_COPY, _FRESHENED = (f"{REVISION}/{how}" for how in ("copy", "copy/video", "freshened"))
_SIDECAR = ("sidecar", "not a format that unhaze dehazes")


@dataclass(frozen=True)
class FileTask:
    """One file to mirror. It can be pickled, and the process that gets it needs nothing but a dehazer.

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
            result = _Mirror(task, dehazer, budget).run()
    except ModelOutputError as error:
        result = FileResult.failure(task.name, error)
    except (TemporaryError, UnknownModelError, ModelError):
        raise
    except UnhazeError as error:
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
        mirror = _Mirror(task, dehazer, budget) if task.destination.stat(task.target) else None
    except (TemporaryError, UnknownModelError, ModelError):
        raise
    except UnhazeError:
        return None
    label = mirror and mirror.earlier()
    if not label:
        return None
    return Finished(
        FileResult(task.name, resumed=True, **label["result"]), label["source"], label.get("flight")
    )


class _Mirror:
    def __init__(self, task: FileTask, dehazer: Dehazer, budget: PixelBudget) -> None:
        self._task, self._dehazer, self._budget = task, dehazer, budget
        model = dehazer.resolve(task.options)
        self._options = replace(task.options, version=model.version)
        self._dehazes_video = task.options.video or task.asked_for
        picture = (
            f"{REVISION}/{model.name}/{model.version}/{model.digest[:32]}/{float(task.options.strength)}"
        )
        self._settings = {
            "picture": picture,
            "tiff": f"{picture}/bands={','.join(map(str, task.options.bands or ()))}",
            "video": f"{picture}/video" if self._dehazes_video else _VIDEO_COPY,
            "other": _PLAIN_COPY,
        }
        # Taken before the read: if the source changes in between, the next run sees that and does it again.
        self._fingerprint = task.source.fingerprint(task.name)
        self._output = Output(task.destination, task.target, task.overwrite)
        # A field that was found for other content is of no use.
        fits = task.steadied and task.steadied.fingerprint == self._fingerprint
        self._flight = task.steadied.flight if task.steadied and fits else None
        self._field = task.steadied.field if task.steadied and fits else None
        self._field_hash = digest([self._field]) if self._field else None

    def earlier(self) -> Label | None:
        """The output's label, if it was made from this source with these settings."""
        label = self._output.label
        is_right = (
            label and label["source"] == self._fingerprint and label["settings"] in self._settings.values()
        )
        return label if is_right else None

    def run(self) -> FileResult:
        task = self._task
        if self._describes_changed_raster():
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
                return self._copy(head, reader, "other", *_SIDECAR)
            format = formats.identify(head, task.name)
            kind = format.name if format and format.streamed else None
            if kind == "video" and not self._dehazes_video:
                return self._copy(head, reader, "video", "video", "videos are dehazed only on request")
            if kind and not self._field:
                return self._stream(kind, head, reader)
            found = promises_picture(task.name) or format
            if not found and not task.asked_for:
                return self._copy(head, reader, "other", *_SIDECAR)
            if format is formats.RAW:
                return self._copy(head, reader, "other", Reason.RAW.value, Reason.RAW.text)
            return self._dehaze(head, reader)

    def _origin(self, kind: str) -> dict[str, str | None]:
        origin = {"source": self._fingerprint, "settings": self._settings.get(kind, kind)}
        return origin | {"flight": self._flight, "field": self._field_hash}

    def _copy(self, head: bytes, reader: Reader, kind: str, code: str, message: str) -> FileResult:
        """Stream a file across unread, whatever its size."""
        result = FileResult(self._task.name, "copied", code, message, size=reader.size)
        return self._output.write(result, chain([head], reader), **self._origin(kind))

    def _dehaze(self, head: bytes, reader: Reader) -> FileResult:
        name, dehazer = self._task.name, self._dehazer
        dehazer.limits.check_bytes(reader.size)
        with self._budget.turn(reader.size, dehazer.limits) as take_turn:
            data = head + reader.read()
            end_turn = take_turn(dehazer.probe(data, name, self._options).pixels)
            field = unpack_field(self._field) if self._field else None
            output = dehazer.process(data, name, self._options, field)
            end_turn()
            result = FileResult.of(name, output.report, len(output.data), steadied=field is not None)
            kind = "tiff" if output.report.format == "tiff" else "picture"
            return self._output.write(result, [output.data], **self._origin(kind))

    def _stream(self, kind: str, head: bytes, reader: Reader) -> FileResult:
        """A TIFF or a video goes from one path to another, piece by piece."""
        task, dehazer, budget = self._task, self._dehazer, self._budget
        with (
            task.source.local_copy(task.name, chain([head], reader)) as source,
            task.destination.scratch(task.target) as target,
        ):
            pixels = dehazer.probe_path(source, task.name, self._options).pixels
            # Small TIFFs come in numbers, and so use the cores side by side.
            is_small = kind == "tiff" and reader.size <= LARGE_FILE_BYTES and not task.asked_for
            with budget.long_turn(pixels) as give_way:
                threads = 1 if is_small else budget.slots
                report = dehazer.process_path(source, target, task.name, self._options, threads, give_way)
            if not report.reason:
                result = FileResult.of(task.name, report, target.stat().st_size)
                return self._output.adopt(result, target, **self._origin(kind))
            with source.open("rb") as file:
                chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
                result = FileResult.of(task.name, report, reader.size)
                return self._output.write(result, chunks, **self._origin(kind))

    def _describes_changed_raster(self) -> bool:
        """Batches do a raster before the files that describe it, so its output says what became of it."""
        task = self._task
        raster, output = described_raster(task.name), described_raster(task.target)
        if task.asked_for or not raster or not output or not task.source.stat(raster):
            return False
        label = Output(task.destination, output).label
        return not label or label["result"]["status"] != "copied"

    def _freshen(self) -> FileResult:
        """Drop overviews and statistics that would show the raster as it was."""
        task = self._task
        if sidecars.pyramid_of(task.name):
            self._output.withdraw()
            return FileResult(task.name, "skipped", "stale_overviews", "overviews of the hazy picture")
        label = self._output.label
        if label and (label["source"], label["settings"]) == (self._fingerprint, _FRESHENED):
            return FileResult(task.name, resumed=True, **label["result"])
        with task.source.open(task.name) as reader:
            self._dehazer.limits.check_bytes(reader.size)
            before = reader.read()
        after = sidecars.without_statistics(before)
        why = _SIDECAR if after == before else ("stale_statistics", "less its statistics")
        result = FileResult(task.name, "copied", *why, size=len(after))
        return self._output.write(result, [after], **self._origin(_FRESHENED))
