"""Dehazes frames that follow each other, from a file or a live camera, without flicker."""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from unhaze.core.field import Field
from unhaze.core.report import Reason
from unhaze.core.verdict import Estimate, follow, judge, says_haze
from unhaze.models.estimator import Estimator
from unhaze.pixels.kernels import resize
from unhaze.pixels.raster import Raster
from unhaze.pixels.survey import Survey

# The air changes slowly, and so may a field's broad shape. Its detail follows the ground as that moves
# through the frame, and would leave trails if it were held as long.
BROAD_SECONDS = 1.0
DETAIL_SECONDS = 0.1
# So asking the model more often than this would change little. It is just under three frames at 30 a second.
ESTIMATE_SECONDS = 0.095

_IDENTITY = np.array([1, 0], np.float32)[:, None, None, None]
_BROAD_CELLS = 4
_SKETCH_CELLS = 12
_PULSE = 1 / 255
_CUT_CONTRAST = 0.6  # a cut changes a sketch by this much of its own contrast,
_CUT_LEVEL = 3 / 255  # and by more than noise does in a blank view


class _Target(NamedTuple):
    """What the model last said, which the field moves toward. Each array has the gain, then the offset."""

    time: float
    evidence: float | None
    broad: np.ndarray
    detail: np.ndarray


class FrameSmoother:
    """Follows one stream. Times are in seconds from any start; frames may be dropped or come unevenly."""

    def __init__(self, estimator: Estimator, strength: float = 1.0) -> None:
        self.estimator, self.strength = estimator, strength
        self.haze_level = 0.0
        """That of the latest frame."""
        self.reason: Reason | None = None
        """Why the latest frame was left as it was, if it was."""
        self._time = 0.0
        self._count = 0
        self._evidence: float | None = None
        self._latest: _Target | None = None
        self._sketch = self._broad = self._detail = self._colour = np.zeros(0, np.float32)

    def process(self, frame: np.ndarray, time: float) -> None:
        """Dehaze the next frame in place: contiguous H × W × 3 RGB, of uint8, uint16 or float32."""
        raster = Raster(frame)
        survey = raster.survey(self.estimator.size)
        if survey and (field := self.field(survey, time)):
            raster.apply(field)

    def field(self, survey: Survey, time: float, share: float | None = None) -> Field | None:
        """What to apply to the next frame, strength included; None to leave it. Raises ModelError.

        `share` is how much of its field a verdict on the whole video allows. Without one, the frames so far
        decide.
        """
        options = replace(self.estimator.options, strength=self.strength)
        thumbnail = survey.thumbnail(self.estimator.size)
        sketch = resize(thumbnail, _SKETCH_CELLS, _SKETCH_CELLS)
        is_cut = not self._count or time < self._time or _is_cut(self._sketch, sketch)
        if is_cut or not self._latest or time - self._latest.time >= ESTIMATE_SECONDS:
            self._latest = self._ask(survey, time)
        _, evidence, broad, detail = self._latest
        self._evidence = follow(None if is_cut else self._evidence, evidence, time - self._time)
        share = says_haze(self._evidence, options) if share is None else share
        if share != 1:
            broad, detail = _IDENTITY + (broad - _IDENTITY) * np.float32(share), detail * np.float32(share)
        colour = sketch.mean(axis=(0, 1))
        if is_cut or broad.shape != self._broad.shape:
            self._count, self._broad, self._detail, self._colour = 1, broad.copy(), detail.copy(), colour
        else:
            self._count += 1
            for held, new, seconds in (
                (self._broad, broad, BROAD_SECONDS),
                (self._detail, detail, DETAIL_SECONDS),
                (self._colour, colour, BROAD_SECONDS),
            ):
                # A shot's first frames are averaged evenly, so that its very first does not weigh for long.
                held += (new - held) * max(1 - math.exp((self._time - time) / seconds), 1 / (self._count + 3))
        self._time, self._sketch = time, sketch
        field = Field(*(self._broad + self._detail))
        self.haze_level = field.haze_level
        self.reason = judge(Estimate(field, thumbnail, self.haze_level), options).reason
        if self.reason:
            return None
        # The source's codec makes its frames pulse by a fraction of a level, which the gain would multiply.
        pulse, field = (colour - self._colour).clip(-_PULSE, _PULSE), field.scaled(self.strength)
        return Field(field.gain, field.offset - (field.gain - 1).clip(min=0) * pulse)

    def _ask(self, survey: Survey, time: float) -> _Target:
        estimate = self.estimator.estimate(survey)
        cells = np.stack([estimate.field.gain, estimate.field.offset])
        broad = np.stack([_blur(part) for part in cells])
        return _Target(time, estimate.evidence, broad, cells - broad)


def _blur(cells: np.ndarray) -> np.ndarray:
    return cv2.resize(resize(cells, _BROAD_CELLS, _BROAD_CELLS), cells.shape[1::-1])


def _is_cut(before: np.ndarray, after: np.ndarray) -> bool:
    """Judged against the scene's own contrast, since haze makes all scenes alike."""
    contrast = min(float(np.abs(sketch - sketch.mean(axis=(0, 1))).mean()) for sketch in (before, after))
    return float(np.abs(after - before).mean()) > max(_CUT_CONTRAST * contrast, _CUT_LEVEL)
