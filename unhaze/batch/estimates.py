"""The first two phases of a batch: look at each picture, then settle each group. Neither writes a file."""

import io
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO

from unhaze import formats
from unhaze.batch.budget import PixelBudget
from unhaze.batch.described import with_description
from unhaze.batch.mosaics import TileSet
from unhaze.batch.names import projection_names, world_file_names
from unhaze.batch.outputs import digest
from unhaze.core.options import Options
from unhaze.errors import UnhazeError, is_fault_of_file
from unhaze.flights.first_pass import estimate_frame, reduce_tile
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.flights.steady import steady
from unhaze.formats.position import Position, from_world_file
from unhaze.formats.source import Source
from unhaze.pipeline import Dehazer
from unhaze.storage import Storage
from unhaze.tiles.tile import Tile

log = logging.getLogger(__name__)

# Raise this when the same frames come to be steadied otherwise.
REVISION = 2
# A 16-bit TIFF from a 60 MP camera. Anything larger is a mosaic, and is never held whole.
LARGEST_TIFF_FRAME = 384 * 1024**2
_LARGEST_TEXT = 64 * 1024


@dataclass(frozen=True)
class EstimateTask:
    """`among` counts the pictures that it may form a mosaic with, and itself. At 1 it is no tile."""

    source: Storage
    name: str
    options: Options
    among: int = 2


@dataclass(frozen=True)
class EstimateResult:
    """`estimate` is None for a file that is not a frame, or cannot be read: its FileTask will say why.

    `tile` is a packed Tile, for a picture that lies on a map or is one band of a capture.
    """

    name: str
    estimate: FrameEstimate | None
    seconds: float = 0.0
    tile: bytes | None = None


@dataclass(frozen=True)
class Steadied:
    """What its group means for the picture with this `fingerprint`. `decision` is a packed Decision."""

    fingerprint: str
    flight: str
    decision: bytes | None


def estimate_file(task: EstimateTask, dehazer: Dehazer, budget: PixelBudget) -> EstimateResult:
    """Estimate one frame, or reduce one tile. Raises only what `produce_output` does."""
    started, found = time.perf_counter(), None
    try:
        found = _estimate(task, with_description(dehazer, task.source, task.name, task.options)[0], budget)
    except UnhazeError as error:
        if not is_fault_of_file(error):
            raise
    except Exception:  # one file's surprise must not end the batch
        log.exception("unexpected error", extra={"file": task.name})
    estimate, tile = (None, found) if isinstance(found, bytes) else (found, None)
    return EstimateResult(task.name, estimate, time.perf_counter() - started, tile)


def _estimate(task: EstimateTask, dehazer: Dehazer, budget: PixelBudget) -> FrameEstimate | bytes | None:
    name, format = task.name, formats.named_as(task.name)
    if format and format.streamed:
        return _estimate_streamed(task, dehazer, budget)
    with task.source.open(name) as reader, budget.turn(reader.size, dehazer.limits) as take_turn:
        dehazer.limits.check_bytes(reader.size)
        data = reader.read()
        facts = name, dehazer, task.options, reader.fingerprint(data)
        with dehazer.open(data, name, task.options) as (source, _):
            position = _position_of_tile(task, source)
        take_turn(source.header.pixels)
        if position or source.header.band:
            return reduce_tile(io.BytesIO(data), *facts, position, task.among)
        return estimate_frame(data, *facts)


def _estimate_streamed(
    task: EstimateTask, dehazer: Dehazer, budget: PixelBudget
) -> FrameEstimate | bytes | None:
    name = task.name
    facts = name, dehazer, task.options, task.source.fingerprint(name)
    with task.source.open(name) as reader:
        if reader.size > LARGEST_TIFF_FRAME and task.among == 1:
            return None
        with task.source.local_copy(name, reader) as path, path.open("rb") as file:
            with dehazer.open(file, name, task.options) as (source, _):
                position = _position_of_tile(task, source)
            with budget.long_turn(source.header.pixels) as give_way:
                if position or source.header.band:
                    return reduce_tile(file, *facts, position, task.among, give_way)
                return estimate_frame(file, *facts) if reader.size <= LARGEST_TIFF_FRAME else None


def _position_of_tile(task: EstimateTask, source: Source[BinaryIO]) -> Position | None:
    """A camera's frame is no tile, even if something has placed it."""
    if task.among == 1 or source.capture().camera:
        return None
    if source.header.position:
        return source.header.position
    worlds, projections = world_file_names(task.name), projection_names(task.name)
    found = {each.name for each in task.source.find([*worlds, *projections]) if each.size <= _LARGEST_TEXT}
    world, projection = (
        next((task.source.read(name) for name in names if name in found), b"")
        for names in (worlds, projections)
    )
    return from_world_file(world, projection)


def flight_key(fingerprints: Mapping[str, str], is_named_set: bool = False) -> str:
    """Names the files that were settled together, by their names in their folder and their content."""
    frames = sorted((name.rpartition("/")[2], each) for name, each in fingerprints.items())
    return digest([ascii((REVISION, frames)).encode(), b"named" * is_named_set])


def steady_flight(
    estimates: Mapping[str, FrameEstimate],
    options: Options,
    checkpoint: Callable[[], None] = lambda: None,
    tiles: TileSet | None = None,
) -> Iterator[tuple[str, Steadied]]:
    """What is decided for the frames and the tiles among one of `flights_of`."""
    seen: dict[str, FrameEstimate | Tile] = {**estimates, **(tiles.tiles if tiles else {})}
    fingerprints = {name: each.fingerprint for name, each in seen.items()}
    flight = flight_key(fingerprints, bool(tiles and tiles.is_named))
    mosaics = tiles.settle(options, checkpoint) if tiles else ()
    for name, decision in chain(steady(estimates, options, checkpoint), mosaics):
        yield name, Steadied(fingerprints[name], flight, decision.pack() if decision else None)
