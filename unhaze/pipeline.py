"""The one path that every picture takes: probe, decode, estimate, apply, encode."""

import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from unhaze import formats, streamed
from unhaze.core.cpus import usable_cores
from unhaze.core.field import Field
from unhaze.core.limits import Limits
from unhaze.core.options import Options
from unhaze.core.report import Outcome, Reason, Report, Result, timing
from unhaze.errors import OutputExistsError, PictureError
from unhaze.estimator import Estimate, Estimator, reason_to_copy
from unhaze.formats.base import Header
from unhaze.models.loaded import LoadedModels
from unhaze.models.providers import Providers
from unhaze.models.repository import Model, ModelRepository
from unhaze.models.runtime import Runtime
from unhaze.pixels.raster import Raster
from unhaze.storage.atomic import open_atomic, write_atomic
from unhaze.streamed import Work

__all__ = ["Dehazer", "Header", "Limits", "Model", "Options", "Reason", "Report", "Result"]

StrPath = str | os.PathLike[str]

DEFAULT_OPTIONS = Options()
DEFAULT_LIMITS = Limits()


class Dehazer:
    """Dehazes pictures. Share one between threads: a call uses one core, and its heavy work frees the GIL.

    `open_runtime` decides where the network runs: by default on $UNHAZE_PROVIDER, or else the best provider
    present. It is called once for each model version that is used.
    Every method that takes options raises UnknownModelError or ModelError, and every one that takes a file
    raises PictureError, whose message starts with the file's name.
    """

    def __init__(
        self,
        repository: ModelRepository | StrPath | None = None,
        limits: Limits = DEFAULT_LIMITS,
        open_runtime: Callable[[Model], Runtime] | None = None,
    ) -> None:
        self.repository = (
            repository if isinstance(repository, ModelRepository) else ModelRepository(repository)
        )
        self.limits = limits
        self.loaded = LoadedModels(open_runtime or Providers().open)

    def resolve(self, options: Options) -> Model:
        """The model that `options` means now, with its `name`, `version` and `digest`."""
        return self.repository.resolve(options.model, options.version)

    def pin(self, options: Options) -> Options:
        """`options` with the version filled in."""
        return replace(options, version=self.resolve(options).version)

    def estimator(self, options: Options = DEFAULT_OPTIONS) -> Estimator:
        """What turns thumbnails into fields, with the model that `options` means now."""
        return Estimator(self.loaded, self.resolve(options))

    def warm_up(self, options: Options = DEFAULT_OPTIONS) -> Model:
        """Load the model and check it against its reference outputs, before a service takes pictures."""
        model = self.resolve(options)
        self.loaded.check(model)
        raster = Raster(np.zeros((1, 1, 3), np.uint8))  # using the pixel loops compiles them
        raster.thumbnail(1)
        raster.apply(Field.identity())
        return model

    def probe(self, data: bytes, name: str, options: Options = DEFAULT_OPTIONS) -> Header:
        """A whole file's format and size, checked against the limits without decoding it."""
        with _naming(name):
            self.limits.check_bytes(len(data))
            if streamed.kind(data, name) == "tiff":
                header = streamed.open_source(io.BytesIO(data), name, options, self.limits).header
                header = replace(header, held_pixels=None)  # its result is held too
            else:
                header = formats.probe(data, name)
            self.limits.check_pixels(header.width, header.height)
        return header

    def probe_path(self, source: StrPath, name: str, options: Options = DEFAULT_OPTIONS) -> Header:
        """`probe` for a TIFF or video on disk. Its `pixels` is the memory that `process_path` needs."""
        with Path(source).open("rb") as file, _naming(name):
            return streamed.open_source(file, name, options, self.limits).header

    def estimate(self, data: bytes, name: str, options: Options = DEFAULT_OPTIONS) -> Estimate | Reason:
        """A picture's field at full strength, to give to `process` later, or why it can have none."""
        estimator, header = self.estimator(options), self.probe(data, name, options)
        with _naming(name):
            if header.format == "tiff" and not header.copy_reason:
                from unhaze.formats.tiff.mosaic import Mosaic

                return Mosaic(io.BytesIO(data), name, options.bands, self.limits).estimate(Work(estimator))
            picture = formats.decode(data, header)
        if isinstance(picture, Reason):
            return picture
        estimate, reason = _plan(picture.raster, estimator, strength=1)
        return estimate or cast(Reason, reason)

    def process(
        self,
        data: bytes,
        name: str,
        options: Options = DEFAULT_OPTIONS,
        field: Field | None = None,
    ) -> Result:
        """Dehaze an encoded picture, with the model's estimate or else with the `field` given.

        `name` is for messages, and tells masks (`*_mask.*`) and RAW files apart.
        """
        estimator = self.estimator(options)
        seconds: dict[str, float] = {}
        with timing(seconds, "decode"):
            header = self.probe(data, name, options)
            with _naming(name):
                picture = None if header.format == "tiff" else formats.decode(data, header)
        if picture is None:
            output = io.BytesIO()
            report = self._stream(io.BytesIO(data), output, name, options, 1, field=field)
            return Result(data if report.reason else output.getvalue(), report)
        if isinstance(picture, Reason):
            return Result(data, _report(header, estimator.model, options, Outcome(picture, None, seconds)))

        with timing(seconds, "estimate"):
            estimate, reason = _plan(picture.raster, estimator, options.strength, field)
        if estimate and not reason:
            with timing(seconds, "apply"):
                picture.raster.apply(estimate.field.scaled(options.strength))
            with timing(seconds, "encode"):
                data = picture.encode(_note(estimator.model, options))
        outcome = Outcome(reason, estimate.field.haze_level if estimate else None, seconds)
        return Result(data, _report(header, estimator.model, options, outcome))

    def process_path(
        self,
        source: StrPath,
        target: StrPath,
        name: str,
        options: Options = DEFAULT_OPTIONS,
        threads: int | None = None,
        checkpoint: Callable[[], None] | None = None,
    ) -> Report:
        """Dehaze a TIFF or video piece by piece, on `threads` cores (by default all), whatever its size.

        `target` is a scratch file, which is created or emptied, and neither flushed nor removed. It holds
        the result only if the outcome is "dehazed". No file beside `source` is read. `checkpoint` is called
        between pieces, on the caller's thread, and may raise to stop the work. Raises OSError too.
        """
        if Path(target).exists() and Path(target).samefile(source):
            raise OutputExistsError(f"{target} is the source itself, which is never changed")
        with Path(source).open("rb") as file, Path(target).open("wb") as output:
            return self._stream(file, output, name, options, threads, checkpoint)

    def process_file(
        self,
        src: StrPath,
        dst: StrPath,
        options: Options = DEFAULT_OPTIONS,
        overwrite: bool = False,
    ) -> Report:
        """Dehaze one file into another, which is whole or absent. Raises OutputExistsError or OSError too."""
        source, target = Path(src), Path(dst)
        with source.open("rb") as file:
            if target.exists():
                if target.samefile(source):
                    raise OutputExistsError(f"{target} is the source itself, which is never changed")
                if not overwrite:
                    raise OutputExistsError(f"{target} exists: pass overwrite=True to replace it")
            if streamed.kind(file.read(formats.SNIFF_BYTES), str(source)):
                target.parent.mkdir(parents=True, exist_ok=True)
                with open_atomic(target) as output:
                    report = self._stream(file, output, str(source), options)
                    if report.reason:
                        file.seek(0)
                        output.seek(0)
                        shutil.copyfileobj(file, output)
                        output.truncate()
                return report
        with _naming(str(source)):
            self.limits.check_bytes(source.stat().st_size)
        result = self.process(source.read_bytes(), str(source), options)
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(target, result.data)
        return result.report

    def process_array(self, array: np.ndarray, options: Options = DEFAULT_OPTIONS) -> np.ndarray:
        """H × W × 3 RGB (uint8, uint16, or floats in 0..1) to a new array of the same shape and type.

        Raises InvalidOptionError for any other array.
        """
        estimator, array = self.estimator(options), np.asarray(array)
        raster = Raster.copy_of(array)
        estimate, reason = _plan(raster, estimator, options.strength)
        if reason or not estimate:
            return array.copy()
        raster.apply(estimate.field.scaled(options.strength))
        return raster.pixels.astype(array.dtype, copy=False)

    def _stream(
        self,
        file: BinaryIO,
        output: BinaryIO,
        name: str,
        options: Options,
        threads: int | None = None,
        checkpoint: Callable[[], None] | None = None,
        field: Field | None = None,
    ) -> Report:
        estimator = self.estimator(options)
        note, threads = _note(estimator.model, options), threads or usable_cores()
        work = Work(estimator, options.strength, note, threads, checkpoint or (lambda: None), field)
        with _naming(name):
            source = streamed.open_source(file, name, options, self.limits)
            reason = source.header.copy_reason
            outcome = Outcome(reason, None, {}) if reason else source.dehaze(output, work)
        return _report(source.header, estimator.model, options, outcome)


def _plan(
    raster: Raster, estimator: Estimator, strength: float, field: Field | None = None
) -> tuple[Estimate | None, Reason | None]:
    """The field at full strength, if the picture can have one, and any reason not to apply it."""
    thumbnail = raster.glimpse() if field else raster.thumbnail(estimator.size)
    if thumbnail is None:
        return None, Reason.TRANSPARENT
    field = field or estimator.field(thumbnail, max(raster.pixels.shape[:2]) <= estimator.size)
    reason = reason_to_copy(field, thumbnail, strength)
    return None if reason is Reason.GREYSCALE else Estimate(field, thumbnail), reason


def _note(model: Model, options: Options) -> str:
    return f"unhaze model={model.name} version={model.version} strength={options.strength:g}"


def _report(header: Header, model: Model, options: Options, outcome: Outcome) -> Report:
    return Report(
        outcome="copied" if outcome.reason else "dehazed",
        reason=outcome.reason,
        haze_level=None if outcome.haze_level is None else round(outcome.haze_level, 4),
        model=model.name,
        version=model.version,
        strength=options.strength,
        format=header.format,
        media_type=header.media_type,
        width=header.width,
        height=header.height,
        seconds=outcome.seconds,
    )


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except PictureError as error:
        error.args = (f"{name}: {error}",)
        raise
