"""The second phase for files of one band: an estimate for each capture, steadied along its flight."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from unhaze.core.field import Field
from unhaze.core.options import Options
from unhaze.core.verdict import IN_TIME, Estimate, judge, says_haze, weigh
from unhaze.flights.decision import Decision
from unhaze.pixels.levels import Levels
from unhaze.pixels.survey import Survey
from unhaze.tiles.mosaic import Load
from unhaze.tiles.stacks import Stack, find_stacks
from unhaze.tiles.tile import Tile

Ask = Callable[[str, Survey], tuple[Field, float | None] | None]
"""From a group's first name and its survey, to its field and evidence. None if the model hung or crashed."""

_KEPT_SIDE = 48
_NEIGHBOURS = 4
# A capture with darker ground than its neighbours has shown that its veil cannot be much thicker.
_LEAST_CHANGE, _MOST_CHANGE = 0.5, 1.25


class _Seen(NamedTuple):
    stack: Stack
    levels: Levels
    estimate: Estimate

    @property
    def amounts(self) -> np.ndarray:
        """2 × bands: the mean optical depth, and the mean veil in the camera's calibrated unit."""
        field, unit = self.estimate.field, self.levels.span * np.array(self.stack.units.scale)
        return np.array([np.log(field.gain).mean((0, 1)), field.veil.mean((0, 1)) * unit])


def settle_captures(
    tiles: Mapping[str, Tile], load: Load, ask: Ask, options: Options
) -> Iterator[tuple[str, Decision]]:
    """Each file that is one of several bands, with what its capture has decided for it."""

    def flight_of(stack: Stack) -> object:
        return (
            (stack.first.camera, stack.first.calibration, stack.units.wavelengths)
            if stack.first.camera
            else stack
        )

    for _, stacks in groupby(find_stacks(tiles), flight_of):
        flight = [seen for stack in stacks if (seen := _look(stack, load, ask))]
        ties = [(n, n + 1, IN_TIME) for n in range(len(flight) - 1)]
        weighed = (
            weigh([seen.estimate.evidence for seen in flight], ties)
            if ties
            else [s.estimate.evidence for s in flight]
        )
        is_steadied = [
            says_haze(odds, options) and bool(s.stack.first.calibration)
            for s, odds in zip(flight, weighed, strict=True)
        ]
        for n, (seen, odds) in enumerate(zip(flight, weighed, strict=True)):
            reach = min(_NEIGHBOURS, n, len(flight) - 1 - n) or min(_NEIGHBOURS, len(flight) - 1)
            near = [m for m in range(max(n - reach, 0), min(n + reach + 1, len(flight))) if is_steadied[m]]
            field = _agreed(seen, [flight[m] for m in near]) if is_steadied[n] else seen.estimate.field
            verdict = judge(
                replace(seen.estimate, field=field, haze_level=field.haze_level, evidence=odds), options
            )
            for name, its_field, terms in seen.stack.cut(field, verdict, seen.levels):
                yield name, Decision(its_field, steadied=not terms.verdict.reason, tile=terms)


def _look(stack: Stack, load: Load, ask: Ask) -> _Seen | None:
    if not (surveyed := stack.survey(load)) or not (answer := ask(stack.names[0], surveyed[0])):
        return None
    (survey, levels), (field, evidence) = surveyed, answer
    estimate = Estimate(field, survey.thumbnail(_KEPT_SIDE), field.haze_level, evidence, survey.spectrum)
    return _Seen(stack, levels, estimate)


def _agreed(own: _Seen, around: Sequence[_Seen]) -> Field:
    """Its field, with the median amount of haze of the captures around it, which keeps ramps and steps."""
    usual, field = np.median([each.amounts for each in around], axis=0), own.estimate.field
    depth, veil = (
        ((usual + 1e-30) / (own.amounts + 1e-30)).clip(_LEAST_CHANGE, _MOST_CHANGE).astype(np.float32)
    )
    gain = field.gain**depth
    return Field(gain, -gain * field.veil * veil)
