"""The first two phases of a batch: estimate each frame, then steady each flight. Neither writes a file."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from unhaze.batch.budget import PixelBudget
from unhaze.batch.outputs import digest
from unhaze.core.options import Options
from unhaze.errors import UnhazeError, is_fault_of_file
from unhaze.flights.first_pass import estimate_frame
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.flights.steady import steady
from unhaze.pipeline import Dehazer
from unhaze.storage import Storage

log = logging.getLogger(__name__)

# Raise this when the same frames come to be steadied otherwise.
REVISION = 2
# A 16-bit TIFF from a 60 MP camera. Anything larger is a mosaic, and is never held whole.
LARGEST_TIFF_FRAME = 384 * 1024**2


@dataclass(frozen=True)
class EstimateTask:
    source: Storage
    name: str
    options: Options


@dataclass(frozen=True)
class EstimateResult:
    """`estimate` is None for a file that is not a frame, or cannot be read: its FileTask will say why."""

    name: str
    estimate: FrameEstimate | None
    seconds: float = 0.0


@dataclass(frozen=True)
class Steadied:
    """What its flight means for the frame with this `fingerprint`. `decision` is a packed Decision."""

    fingerprint: str
    flight: str
    decision: bytes | None


def estimate_file(task: EstimateTask, dehazer: Dehazer, budget: PixelBudget) -> EstimateResult:
    """Estimate one frame. Raises only what `produce_output` does."""
    started, estimate = time.perf_counter(), None
    try:
        estimate = _estimate(task, dehazer, budget)
    except UnhazeError as error:
        if not is_fault_of_file(error):
            raise
    except Exception:  # one file's surprise must not end the batch
        log.exception("unexpected error", extra={"file": task.name})
    return EstimateResult(task.name, estimate, time.perf_counter() - started)


def _estimate(task: EstimateTask, dehazer: Dehazer, budget: PixelBudget) -> FrameEstimate | None:
    with task.source.open(task.name) as reader, budget.turn(reader.size, dehazer.limits) as take_turn:
        dehazer.limits.check_bytes(reader.size)
        if reader.size > LARGEST_TIFF_FRAME:
            return None
        data = reader.read()
        fingerprint = reader.fingerprint(data)
        return estimate_frame(
            data,
            task.name,
            dehazer,
            task.options,
            fingerprint,
            lambda header: take_turn(header.width * header.height),
        )


def flight_key(fingerprints: Mapping[str, str]) -> str:
    """Names the frames that were steadied together, by their names in their folder and their content."""
    frames = sorted((name.rpartition("/")[2], each) for name, each in fingerprints.items())
    return digest([ascii((REVISION, frames)).encode()])


def steady_flight(
    estimates: Mapping[str, FrameEstimate], options: Options, checkpoint: Callable[[], None] = lambda: None
) -> Iterator[tuple[str, Steadied]]:
    """As `steady`, for the frames among one of `flights_of`."""
    flight = flight_key({name: frame.fingerprint for name, frame in estimates.items()})
    for name, decision in steady(estimates, options, checkpoint):
        yield name, Steadied(estimates[name].fingerprint, flight, decision.pack())
