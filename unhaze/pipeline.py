"""The one path that every picture takes: open, survey, estimate, judge, apply and write."""

import copy
import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from unhaze import formats
from unhaze.core.cpus import usable_cores
from unhaze.core.field import Field
from unhaze.core.limits import Limits
from unhaze.core.options import SPECTRAL_MODEL, Options
from unhaze.core.report import Reason, Report, Result, timing
from unhaze.core.verdict import Estimate, Verdict, is_grey, judge, judge_along, judge_field
from unhaze.errors import OutputExistsError, PictureError
from unhaze.formats.arrays import Array
from unhaze.formats.sidecars import read_descriptions
from unhaze.formats.source import NOTE_START, FieldFor, Header, Joinable, Reading, Source, UnsuitedError, View
from unhaze.models.estimator import Estimator
from unhaze.models.loaded import LoadedModels
from unhaze.models.providers import Providers
from unhaze.models.repository import Model, ModelRepository
from unhaze.models.runtime import Runtime
from unhaze.pixels.warm_up import compile_loops
from unhaze.storage.single_output import open_output
from unhaze.tiles.terms import TileTerms
from unhaze.video.smoothing import FrameSmoother

__all__ = ["Dehazer", "Header", "Limits", "Model", "Options", "Reason", "Report", "Result"]

StrPath = str | os.PathLike[str]
Target = TypeVar("Target")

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
        self._descriptions: tuple[bytes, ...] = ()

    def described_by(self, texts: tuple[bytes, ...]) -> "Dehazer":
        """This dehazer, for a file that has these beside it: its .aux.xml, or ENVI's header."""
        if texts == self._descriptions:
            return self
        other = copy.copy(self)
        other._descriptions = texts
        return other

    def resolve(self, options: Options) -> Model:
        """The model that `options` means now, with its `name`, `version` and `digest`."""
        return self.repository.resolve(options.model, options.version)

    def pin(self, options: Options) -> Options:
        """`options` with the versions filled in."""
        estimator = self.estimator(options)
        spectral_version = estimator.spectral.version if estimator.spectral else None
        return replace(options, version=estimator.model.version, spectral_version=spectral_version)

    def estimator(self, options: Options = DEFAULT_OPTIONS) -> Estimator:
        """What turns surveys into estimates, with the model that `options` means now."""
        model, spectral = self.resolve(options), None
        if options.every_band and not model.is_spectral:
            spectral = self.repository.resolve(SPECTRAL_MODEL, options.spectral_version)
        return Estimator(self.loaded, model, options, spectral)

    def warm_up(self, options: Options = DEFAULT_OPTIONS) -> Model:
        """Load the model and check it against its reference outputs, before a service takes pictures."""
        estimator = self.estimator(options)
        for model in estimator.models:
            self.loaded.check(model)
        compile_loops()
        return estimator.model

    @contextmanager
    def open(
        self, file: bytes | BinaryIO, name: str, options: Options = DEFAULT_OPTIONS, **how: Any
    ) -> Iterator[tuple[Source[BinaryIO], Reading]]:
        """A file as a source, checked against the limits. `how` sets more fields of its `Reading`."""
        reading = Reading(name, options, self.limits, descriptions=self._descriptions, **how)
        try:
            if isinstance(file, bytes):
                self.limits.check_bytes(len(file))
                source = formats.open_source(io.BytesIO(file), reading)
                self.limits.check_pixels(source.header.width, source.header.height)
            else:
                source = formats.open_source(file, reading)
            yield source, reading
        except PictureError as error:
            error.args = (f"{name}: {error}",)
            raise

    def probe(self, data: bytes, name: str, options: Options = DEFAULT_OPTIONS) -> Header:
        """A whole file's format and size, checked against the limits without decoding it."""
        with self.open(data, name, options) as (source, _):
            return replace(source.header, held_pixels=None)  # a TIFF's result is held too

    def probe_path(self, source: StrPath, name: str, options: Options = DEFAULT_OPTIONS) -> Header:
        """`probe` for a file on disk. Its `pixels` is the memory that `process_path` needs."""
        with Path(source).open("rb") as file, self.open(file, name, options) as (opened, _):
            return opened.header

    def estimate(self, data: bytes, name: str, options: Options = DEFAULT_OPTIONS) -> Estimate | Reason:
        """A picture's field at full strength, to give to `process` later, or why it can have none."""
        with self.open(data, name, options) as (source, reading):
            found = estimate_picture(source, self.estimator(options), reading)
        if isinstance(found, Estimate) and judge(found, replace(options, strength=1)).reason:
            return replace(found, field=found.field.scaled(0), haze_level=0.0)
        return found

    def process(
        self,
        data: bytes,
        name: str,
        options: Options = DEFAULT_OPTIONS,
        field: Field | None = None,
        evidence: float | None = None,
        tile: TileTerms | None = None,
    ) -> Result:
        """Dehaze an encoded picture, with the model's estimate or else with the `field` given.

        `name` is for messages, and tells masks (`*_mask.*`) and RAW files apart. `evidence` is the log-odds
        of haze that the picture's flight gives it, to be used in place of its own. `tile` is what its mosaic
        has settled, if it is part of one.
        """
        output = io.BytesIO()
        with self.open(data, name, options) as (source, reading):
            report = dehaze_source(source, output, self.estimator(options), reading, field, evidence, tile)
        return Result(data if report.reason else output.getvalue(), report)

    def process_path(
        self,
        source: StrPath,
        target: StrPath,
        name: str,
        options: Options = DEFAULT_OPTIONS,
        threads: int | None = None,
        checkpoint: Callable[[], None] | None = None,
        field: Field | None = None,
        evidence: float | None = None,
        tile: TileTerms | None = None,
    ) -> Report:
        """Dehaze a TIFF or video piece by piece, on `threads` cores (by default all), whatever its size.

        `target` is a scratch file, which is created or emptied, and neither flushed nor removed. It holds
        the result only if the outcome is "dehazed". No file beside `source` is read. `checkpoint` is called
        between pieces, on the caller's thread, and may raise to stop the work. The rest is as for `process`.
        Raises OSError too.
        """
        if Path(target).exists() and Path(target).samefile(source):
            raise OutputExistsError(f"{target} is the source itself, which is never changed")
        how = {"threads": threads or usable_cores(), "checkpoint": checkpoint or (lambda: None)}
        with (
            Path(source).open("rb") as file,
            Path(target).open("wb") as output,
            self.open(file, name, options, **how) as (opened, reading),
        ):
            return dehaze_source(opened, output, self.estimator(options), reading, field, evidence, tile)

    def process_file(
        self,
        src: StrPath,
        dst: StrPath,
        options: Options = DEFAULT_OPTIONS,
        overwrite: bool = False,
    ) -> Report:
        """Dehaze one file into another, which is whole or absent. Raises OutputExistsError or OSError too."""
        estimator, dehazer = self.estimator(options), self.described_by(read_descriptions(Path(src), options))
        with (
            open_output(Path(src), Path(dst), overwrite) as output,
            Path(src).open("rb") as file,
            dehazer.open(file, str(src), options, threads=usable_cores()) as (opened, reading),
        ):
            report = dehaze_source(opened, output, estimator, reading)
            if report.reason:
                file.seek(0)
                output.seek(0)
                shutil.copyfileobj(file, output)
                output.truncate()
        return report

    def process_pixels(
        self, array: np.ndarray, options: Options = DEFAULT_OPTIONS, channels: str = "rgb"
    ) -> tuple[np.ndarray, Report]:
        """H × W × 3 colours, or 4 with alpha, to a new array of the same shape and type, and its report.

        `channels` is rgb or bgr. Samples are uint8, uint16, int16, or floats in 0..1. With all bands and
        their wavelengths, there may be any number. Raises InvalidOptionError for any other array.
        """
        array, reading = np.asarray(array), Reading("the array", options, self.limits)
        source = Array(array, channels, reading)
        report = dehaze_source(source, None, self.estimator(options), reading)
        return source.pixels.astype(array.dtype, copy=False), report

    def process_array(self, array: np.ndarray, options: Options = DEFAULT_OPTIONS) -> np.ndarray:
        """`process_pixels` without the report."""
        return self.process_pixels(array, options)[0]


def estimate_picture(source: Source[Any], estimator: Estimator, reading: Reading) -> Estimate | Reason:
    """What the model makes of a still, before any verdict, or why it is no colour photograph."""
    estimator = estimator.suited_to(bool(source.header.wavelengths))
    try:
        estimate = next(_estimates(source, estimator, reading))[1]
    except UnsuitedError as error:
        return error.reason
    return Reason.GREYSCALE if not estimate.spectrum and is_grey(estimate.thumbnail) else estimate


def dehaze_source(
    source: Source[Target],
    target: Target,
    estimator: Estimator,
    reading: Reading,
    field: Field | None = None,
    evidence: float | None = None,
    tile: TileTerms | None = None,
) -> Report:
    """Write a source with its haze removed. If the report has a reason, whatever was written is void.

    `field`, `evidence` and `tile` are those that its group has settled on, if it has one.
    """
    estimator = estimator.suited_to(bool(source.header.wavelengths))
    model, options, header = estimator.model, estimator.options, source.header
    try:
        if tile and field and not header.copy_reason:
            verdict, field_for = _as_tile(source, reading, tile.fit(field, header.height, header.width), tile)
        else:
            verdict, field_for = _decide(source, estimator, reading, field, evidence)
        if not verdict.reason and not reading.dry_run:
            source.write(target, field_for, note_for(model, options))
    except UnsuitedError as error:
        verdict = Verdict(error.reason)
    return Report(
        outcome="copied" if verdict.reason else "dehazed",
        reason=verdict.reason,
        haze_level=None if verdict.haze_level is None else round(verdict.haze_level, 4),
        model=model.name,
        version=model.version,
        strength=options.strength,
        format=header.format,
        media_type=header.media_type,
        width=header.width,
        height=header.height,
        seconds=reading.seconds,
        warnings=tuple(dict.fromkeys(reading.warnings)),
        confidence=verdict.confidence,
        ndvi=verdict.ndvi,
    )


def note_for(model: Model, options: Options) -> str:
    """The comment that an output carries, by which it is known if it comes back."""
    return f"{NOTE_START.decode()}{model.name} version={model.version} strength={options.strength:g}"


def _decide(
    source: Source[Any], estimator: Estimator, reading: Reading, field: Field | None, evidence: float | None
) -> tuple[Verdict, FieldFor]:
    options = estimator.options
    if source.header.moving:
        verdict, share_at = judge_along(_estimates(source, estimator, reading), options)
        smoother = FrameSmoother(estimator, options.strength)

        def field_for(view: View) -> Field | None:
            with timing(reading.seconds, "estimate"):
                survey = view.survey(estimator.size)
                return smoother.field(survey, view.time, share_at(view.time)) if survey else None

        return verdict, field_for
    if field and not source.header.copy_reason:
        verdict = judge_field(field, evidence, options)
    else:
        estimate = next(_estimates(source, estimator, reading))[1]
        verdict = judge(estimate if evidence is None else replace(estimate, evidence=evidence), options)
        field = estimate.field
    scaled = field.scaled(options.strength)
    return verdict, lambda _: scaled


def _as_tile(
    source: Source[Any], reading: Reading, field: Field, tile: TileTerms
) -> tuple[Verdict, FieldFor]:
    """The mosaic's verdict holds. A tile of a hazy one is copied only if no pixel of it would move."""
    verdict, scaled = tile.verdict, field.scaled(reading.options.strength)
    if not verdict.reason:
        own = judge_field(field, None, reading.options)
        verdict = replace(verdict, reason=own.reason, haze_level=own.haze_level)
    for view in () if verdict.reason or reading.dry_run else source.views():
        if isinstance(view, Joinable):
            view.join(tile.levels, tile.collars)
    return verdict, lambda _: scaled


def _estimates(
    source: Source[Any], estimator: Estimator, reading: Reading
) -> Iterator[tuple[float, Estimate]]:
    """That of each view, with its time. Raises UnsuitedError."""
    if source.header.copy_reason:
        raise UnsuitedError(source.header.copy_reason)
    if len(source.header.wavelengths) == 1:
        raise UnsuitedError(Reason.LONE_BAND)
    for view in source.views():
        with timing(reading.seconds, "estimate"):
            survey = view.survey(estimator.size)
            if survey is None:
                raise UnsuitedError(Reason.TRANSPARENT)
            estimate = estimator.estimate(survey, reading.checkpoint)
        yield view.time, estimate
