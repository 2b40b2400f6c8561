"""Dehazes frames that follow each other, from a file or a live camera, without flicker."""

import math
from dataclasses import replace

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

_BROAD_CELLS = 4
_SKETCH_CELLS = 12
_PULSE = 1 / 255
_CUT_CONTRAST = 0.6  # a cut changes a sketch by this much of its own contrast,
_CUT_LEVEL = 3 / 255  # and by more than noise does in a blank view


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
        estimate = self.estimator.estimate(survey)
        thumbnail, options = estimate.thumbnail, replace(self.estimator.options, strength=self.strength)
        sketch = resize(thumbnail, _SKETCH_CELLS, _SKETCH_CELLS)
        is_cut = not self._count or time < self._time or _is_cut(self._sketch, sketch)
        self._evidence = follow(None if is_cut else self._evidence, estimate.evidence, time - self._time)
        fresh = estimate.field.scaled(says_haze(self._evidence, options) if share is None else share)
        cells = np.stack([fresh.gain, fresh.offset])
        broad = np.stack([_blur(part) for part in cells])
        colour = sketch.mean(axis=(0, 1))
        if is_cut or cells.shape != self._broad.shape:
            self._count, self._broad, self._detail, self._colour = 1, broad, cells - broad, colour
        else:
            self._count += 1
            for held, new, seconds in (
                (self._broad, broad, BROAD_SECONDS),
                (self._detail, cells - broad, DETAIL_SECONDS),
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


def _blur(cells: np.ndarray) -> np.ndarray:
    return cv2.resize(resize(cells, _BROAD_CELLS, _BROAD_CELLS), cells.shape[1::-1])


def _is_cut(before: np.ndarray, after: np.ndarray) -> bool:
    """Judged against the scene's own contrast, since haze makes all scenes alike."""
    contrast = min(float(np.abs(sketch - sketch.mean(axis=(0, 1))).mean()) for sketch in (before, after))
    return float(np.abs(after - before).mean()) > max(_CUT_CONTRAST * contrast, _CUT_LEVEL)
