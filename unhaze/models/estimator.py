"""From a picture's survey to its estimate. This is the only place that asks a model about a picture."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from unhaze.core.field import Field
from unhaze.core.options import Options
from unhaze.core.spectrum import COLOURS, Kind, Spectrum, is_absorbed
from unhaze.core.verdict import IN_TIME, Estimate, says_haze, weigh
from unhaze.errors import ModelError
from unhaze.models import bands
from unhaze.models.loaded import LoadedModels
from unhaze.models.repository import Model
from unhaze.models.runtime import predict
from unhaze.pixels.kernels import Window, resize
from unhaze.pixels.survey import Survey

_LEVEL = 1 / 255
_CELLS_PER_WINDOW = 64
_LARGEST_THUMBNAIL = 1024
_LARGEST_GRID = 512


@dataclass(frozen=True)
class Estimator:
    """A model version, and the options that it was chosen with. `spectral` takes bands that it cannot."""

    loaded: LoadedModels
    model: Model
    options: Options
    spectral: Model | None = None

    @property
    def size(self) -> int:
        return self.model.size

    @property
    def models(self) -> list[Model]:
        return [self.model, self.spectral] if self.spectral else [self.model]

    def suited_to(self, has_wavelengths: bool) -> "Estimator":
        """The one for a picture whose bands are known by their wavelengths, or for one in colour."""
        if not has_wavelengths or self.model.is_spectral:
            return self
        if not (self.spectral and self.spectral.is_spectral):
            raise ModelError(f"model {(self.spectral or self.model).name} takes only red, green and blue")
        return replace(self, model=self.spectral)

    def estimate(self, survey: Survey, checkpoint: Callable[[], None] = lambda: None) -> Estimate:
        """Raises ModelError. `checkpoint` is called between the windows of a mosaic."""
        if survey.window:
            side = self.size * max(survey.means.shape[:2]) // max(survey.window)
            thumbnail = survey.thumbnail(min(side, _LARGEST_THUMBNAIL))
            field, evidence = self._in_windows(survey, survey.window, checkpoint)
        else:
            thumbnail = survey.thumbnail(self.size)
            field, evidence = self._inside_border(survey) or self._ask(thumbnail, survey, survey.in_full)
        if survey.known is None:
            return Estimate(field, thumbnail, field.haze_level, evidence, survey.spectrum)
        share = resize(survey.known.view(np.uint8)[..., None], *field.gain.shape[1::-1])
        level = abs(float((field.veil * share).mean() / share.mean()))
        return Estimate(field, thumbnail, level, evidence, survey.spectrum)

    def _ask(
        self, thumbnail: np.ndarray, survey: Survey, with_detail: bool = False
    ) -> tuple[Field, float | None]:
        # One colour all over leaves no scene to recover, whatever a network might make of it.
        if np.ptp(thumbnail[0], axis=0).max() < _LEVEL and np.abs(thumbnail - thumbnail[:1]).max() < _LEVEL:
            return Field.identity(thumbnail.shape[2]), None
        if self.model.is_spectral:
            return self._ask_by_band(thumbnail, survey.spectrum or Spectrum(COLOURS, Kind.PICTURE))
        gain, offset, evidence = predict(self.loaded.runtime(self.model), self.model, thumbnail, with_detail)
        return Field(gain, offset), evidence

    def _ask_by_band(self, thumbnail: np.ndarray, spectrum: Spectrum) -> tuple[Field, float | None]:
        runtime, count = self.loaded.runtime(self.model), thumbnail.shape[2]
        answers = [predict(runtime, self.model, each) for each in bands.questions(thumbnail, spectrum)]
        gains, offsets, evidence = zip(*answers, strict=True)
        gain, offset = (np.dstack(parts)[..., :count].copy() for parts in (gains, offsets))
        absorbed = list(map(is_absorbed, spectrum.wavelengths))
        gain[..., absorbed], offset[..., absorbed] = 1, 0
        return Field(gain, offset), evidence[0]

    def _inside_border(self, survey: Survey) -> tuple[Field, float | None] | None:
        """Estimated as if an empty border had been cut away, and then extended over it."""
        if survey.known is None:
            return None
        left, top, width, height = cv2.boundingRect(survey.known.view(np.uint8))
        if (height, width) == survey.known.shape:
            return None
        field, evidence = self._ask(
            survey.thumbnail(self.size, np.s_[top : top + height, left : left + width]), survey
        )

        def places(axis: int, start: int, length: int) -> np.ndarray:
            whole, cells = survey.means.shape[axis], field.gain.shape[axis]
            count = min(math.ceil(cells * whole / length), _LARGEST_GRID)
            return (((np.arange(count) + 0.5) * whole / count - start) * cells / length - 0.5).astype(
                np.float32
            )

        x, y = np.meshgrid(places(1, left, width), places(0, top, height))
        return field.at(x, y), evidence

    def _in_windows(
        self, survey: Survey, window: tuple[int, int], checkpoint: Callable[[], None]
    ) -> tuple[Field, float | None]:
        """One smooth field, blended from those of windows that overlap by half."""
        shape, count = survey.means.shape[:2], survey.means.shape[2]
        cells = self.size // bands.CELL if self.model.is_spectral else _CELLS_PER_WINDOW
        grid = [round(cells * length / span) for length, span in zip(shape, window, strict=True)]
        tops, lefts = (
            np.linspace(0, n - cells, math.ceil(2 * n / cells) - 1).round().astype(int) for n in grid
        )
        # A weight that reaches zero with no slope leaves no crease where a window ends.
        taper = np.sin(np.pi * (np.arange(cells, dtype=np.float32) + 0.5) / cells) ** 2
        found: dict[tuple[int, int], tuple[Field, np.float32]] = {}
        evidence = []
        for row, column in np.ndindex(len(tops), len(lefts)):
            checkpoint()
            down, across = (
                slice(round(start * length / n), round((start + cells) * length / n))
                for start, length, n in zip((tops[row], lefts[column]), shape, grid, strict=True)
            )
            if ground := np.float32(1 if survey.known is None else survey.known[down, across].mean()):
                field, its_evidence = self._ask(survey.thumbnail(self.size, (down, across)), survey)
                found[row, column] = field, ground
                evidence.append(its_evidence and its_evidence * float(ground))

        number = {place: n for n, place in enumerate(found)}
        beside = ((n, number.get(to)) for (y, x), n in number.items() for to in ((y + 1, x), (y, x + 1)))
        weighed = weigh(evidence, [(n, other, IN_TIME / 2) for n, other in beside if other is not None])
        total = np.zeros((*grid, 2 * count + 1), np.float32)
        for ((row, column), (field, ground)), odds in zip(found.items(), weighed, strict=True):
            field = field.scaled(says_haze(odds, self.options))
            parts = [resize(part, cells, cells) for part in (field.gain - 1, field.offset)]
            # A window that is mostly collar has seen little, and yields to its neighbours.
            weight = np.outer(taper, taper)[..., None] * ground**2
            part = Window(tops[row], lefts[column], cells, cells).slices
            total[part] += np.dstack([*parts, np.ones_like(weight)]) * weight
        total /= total[..., -1:].clip(min=1e-30)
        field = Field(total[..., :count] + 1, np.ascontiguousarray(total[..., count:-1]))
        return field, max((odds for odds in weighed if odds is not None), default=None)
