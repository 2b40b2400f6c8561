"""The second phase for tiles: one estimate and one verdict for each mosaic, cut up between its files."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from unhaze.batch.budget import PixelBudget
from unhaze.batch.captures import settle_captures
from unhaze.core.field import Field
from unhaze.core.file_result import FileResult
from unhaze.core.options import Options
from unhaze.core.verdict import Verdict, judge
from unhaze.flights.decision import Decision
from unhaze.pipeline import Dehazer
from unhaze.pixels.survey import Survey
from unhaze.storage.errors import from_os_errors
from unhaze.tiles.grouping import find_mosaics
from unhaze.tiles.mosaic import Load
from unhaze.tiles.tile import Tile

log = logging.getLogger(__name__)

_SPOOLED_BYTES = 32 * 1024**2


@dataclass(frozen=True, eq=False)
class MosaicTask:
    """A mosaic's survey, for whichever process has the model. `name` is that of its first tile."""

    name: str
    survey: Survey
    options: Options


@dataclass(frozen=True, eq=False)
class MosaicResult:
    field: Field
    verdict: Verdict
    evidence: float | None = None


@dataclass(frozen=True)
class TileSet:
    """The tiles of a folder, or those that a VRT names. `perform` has a task done, here or elsewhere."""

    tiles: Mapping[str, Tile]
    load: Load
    perform: Callable[[MosaicTask], MosaicResult | FileResult]
    is_named: bool = False

    def settle(
        self, options: Options, checkpoint: Callable[[], None]
    ) -> Iterator[tuple[str, Decision | None]]:
        """Each tile with what its mosaic or capture has decided for it, or None if it belongs to neither."""

        def load(name: str) -> bytes:
            checkpoint()
            return self.load(name)

        def estimate(name: str, survey: Survey) -> MosaicResult | None:
            result = self.perform(MosaicTask(name, survey, options))
            if isinstance(result, FileResult):  # it hung or crashed, and the batch must still end
                log.error("a group's files are taken apart", extra={"file": result.name, "code": result.code})
                return None
            return result

        def ask(name: str, survey: Survey) -> tuple[Field, float | None] | None:
            return (result.field, result.evidence) if (result := estimate(name, survey)) else None

        alone = dict.fromkeys(self.tiles)
        for name, decision in settle_captures(self.tiles, load, ask, options):
            del alone[name]
            yield name, decision
        for mosaic in find_mosaics(self.tiles, load, self.is_named):
            surveyed = mosaic.survey(load)
            if not (surveyed and (result := estimate(next(iter(mosaic.tiles)), surveyed.survey))):
                continue
            for name, field, terms in mosaic.cut(result.field, result.verdict, surveyed):
                del alone[name]
                yield name, Decision(field, steadied=not terms.verdict.reason, tile=terms)
        yield from alone.items()


def estimate_mosaic(task: MosaicTask, dehazer: Dehazer, budget: PixelBudget) -> MosaicResult:
    """Raises only what `produce_output` does."""
    estimator = dehazer.estimator(task.options).suited_to(bool(task.survey.spectrum))
    with budget.long_turn(task.survey.means[..., 0].size) as give_way:
        estimate = estimator.estimate(task.survey, give_way)
    return MosaicResult(estimate.field, judge(estimate, task.options), estimate.evidence)


class TileSpool:
    """A run's packed tiles. Thousands would fill its memory, so most lie in a temporary file."""

    def __init__(self) -> None:
        self.tiles: dict[str, Tile] = {}
        self._spans: dict[str, tuple[int, int]] = {}
        self._file = tempfile.SpooledTemporaryFile(_SPOOLED_BYTES)  # noqa: SIM115 (see `close`)
        self._lock = threading.Lock()

    def add(self, name: str, data: bytes) -> None:
        """Raises StorageError."""
        if tile := Tile.unpack(data):
            with self._lock, from_os_errors(f"the copies of the tiles, in {tempfile.gettempdir()}"):
                self._spans[name] = self._file.seek(0, 2), self._file.write(data)
                self._file.flush()
            self.tiles[name] = tile

    def load(self, name: str) -> bytes:
        start, length = self._spans[name]
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)

    def close(self) -> None:
        self._file.close()
