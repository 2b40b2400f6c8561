"""Steadying as a task, so that a job's flights are settled side by side, wherever its files are processed."""

from dataclasses import dataclass

from unhaze.batch.budget import PixelBudget
from unhaze.batch.estimates import Steadied, steady_flight
from unhaze.core.options import Options
from unhaze.flights.frame_estimate import FrameEstimate

# With its copies and its field, a frame's estimate takes about as much memory as this many pixels.
_PIXELS_A_FRAME = 4096


@dataclass(frozen=True, eq=False)
class FlightTask:
    """`estimates` are packed, by their frames' names. `name` is that of the first."""

    name: str
    estimates: dict[str, bytes]
    options: Options


@dataclass(frozen=True, eq=False)
class FlightResult:
    steadied: dict[str, Steadied]


def settle_flight(task: FlightTask, budget: PixelBudget) -> FlightResult:
    with budget.long_turn(_PIXELS_A_FRAME * len(task.estimates)) as give_way:
        estimates = {
            name: each for name, data in task.estimates.items() if (each := FrameEstimate.unpack(data))
        }
        return FlightResult(dict(steady_flight(estimates, task.options, give_way)))
