"""Carries out a plan on this machine's cores: estimate the pictures, settle each group, then write."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar, cast

from unhaze.batch.budget import WAKE_SECONDS, Attempt, PixelBudget, StoppedError
from unhaze.batch.estimates import EstimateResult, EstimateTask, Steadied, flight_key, steady_flight
from unhaze.batch.file_task import FileTask, Finished, find_finished
from unhaze.batch.mosaics import MosaicResult, MosaicTask, TileSet, TileSpool
from unhaze.batch.names import flights_of, folder_of, is_sidecar, may_be_frame
from unhaze.batch.plan import Plan
from unhaze.batch.reporting import RunReport
from unhaze.batch.tasks import Task, TaskResult, perform
from unhaze.batch.watchdog import start_daemon
from unhaze.core.file_result import FileResult
from unhaze.core.options import Options
from unhaze.core.retry import retry
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.flights.order import MAX_FRAMES
from unhaze.pipeline import Dehazer
from unhaze.storage import InvalidNameError, LocalStorage
from unhaze.storage.scratch import sweep_folder

PATIENCE_SECONDS = 60.0

T = TypeVar("T")


def run_plan(
    plan: Plan,
    dehazer: Dehazer,
    options: Options,
    on_file: Callable[[FileResult], None],
    *,
    overwrite: bool = False,
    independent: bool = False,
    dry_run: bool = False,
    budget: PixelBudget | None = None,
    on_estimate: Callable[[int], None] | None = None,
    report: RunReport | None = None,
) -> None:
    """Dehaze or copy every file, and call `on_file` with each result. No two callbacks run at once.

    `on_estimate` is told how many frames are left to estimate before more are written. For a `report`, every
    frame is estimated, even if it is finished or alone. It is written however the run ends. A `dry_run`
    says what would become of each file, and leaves the destination alone.

    A fault that no file is to blame for ends the run and is raised: ModelError, or a TemporaryError that has
    lasted PATIENCE_SECONDS. So is KeyboardInterrupt. The pictures in hand are finished first, but a mosaic or
    video is dropped at its next piece.
    """
    budget = budget or PixelBudget()
    if not dry_run:
        _prepare_folders(plan)
    template = FileTask(plan.source, plan.destination, "", dehazer.pin(options), overwrite, dry_run=dry_run)
    try:
        _Run(plan, template, dehazer, budget, independent, on_file, on_estimate, report).go()
    finally:
        if report:
            report.write()


@dataclass
class _Run:
    plan: Plan
    template: FileTask
    dehazer: Dehazer
    budget: PixelBudget
    independent: bool
    on_file: Callable[[FileResult], None]
    on_estimate: Callable[[int], None] | None
    report: RunReport | None
    stopping: threading.Event = field(default_factory=threading.Event)
    hung: set[str] = field(default_factory=set)
    """The frames that failed by hanging while they were estimated, and must not hang the run again."""

    def go(self) -> None:
        names = [entry.name for entry in self.plan.files]
        pictures = list(filter(may_be_frame, names))
        flights = [pictures] if self.plan.vrt else flights_of(pictures)
        if not self.report:
            flights = [frames for frames in flights if len(frames) > 1 and not self.independent]
        for some in _batches(flights):
            with closing(TileSpool()) as spool:
                self._fly(some, spool)
        flown = {name for frames in flights for name in frames}
        rest = [name for name in names if name not in flown]
        self._write(self._task(name) for name in rest if not is_sidecar(name))
        self._write(self._task(name) for name in rest if is_sidecar(name))

    def _fly(self, flights: list[list[str]], spool: TileSpool) -> None:
        """A flight is estimated again only if some of it is not finished, or its frames are not the same."""
        names = [name for frames in flights for name in frames]
        found: list[Finished | None] = []
        if not self.report:
            self._each(self._find_finished, map(self._task, names), found.append)
        finished = {each.result.name: each for each in found if each}
        among = {name: 1 if self.independent else len(frames) for frames in flights for name in frames}
        estimates = self._estimate(
            [name for name in names if name not in finished or not finished[name].flight], among, spool
        )

        unfinished: list[list[str]] = []
        to_revisit: list[str] = []
        others: list[str] = []
        for frames in flights:
            done = {name: finished[name] for name in frames if name in finished and finished[name].flight}
            key = flight_key({name: each.fingerprint for name, each in done.items()}, bool(self.plan.vrt))
            has_new = any(name in estimates or name in spool.tiles for name in frames)
            if has_new or any(each.flight != key for each in done.values()):
                unfinished.append(frames)
                to_revisit += done
            else:
                for each in done.values():
                    self._record(each.result)
                others += [name for name in frames if name not in done]
        estimates |= self._estimate(to_revisit, among, spool)
        settled = (self._steadied(each, estimates, spool) for each in unfinished)
        self._write(chain(map(self._task, others), *settled))

    def _steadied(
        self, frames: list[str], estimates: dict[str, FrameEstimate], spool: TileSpool
    ) -> Iterator[FileTask]:
        """Each field is worked out as its task is taken, while other threads are writing."""
        flight = {name: estimates[name] for name in frames if name in estimates}
        tiles = {name: spool.tiles[name] for name in frames if name in spool.tiles}
        tile_set = TileSet(tiles, spool.load, self._estimate_mosaic, bool(self.plan.vrt))
        yield from (self._task(name) for name in frames if name not in flight and name not in tiles)
        for name, steadied in (
            dict.fromkeys(flight).items()
            if self.independent
            else steady_flight(flight, self.template.options, Attempt(stopping=self.stopping).check, tile_set)
        ):
            decision = steadied.decision if steadied else None
            if self.report and name in tiles:
                self.report.add_tile(name, spool.load(name), decision)
            elif self.report:
                self.report.add_frame(name, flight[name], decision)
            yield self._task(name, steadied)

    def _estimate_mosaic(self, task: MosaicTask) -> MosaicResult | FileResult:
        outcome = retry(partial(self._perform, task), PATIENCE_SECONDS, self.stopping)
        return cast(MosaicResult | FileResult, outcome)

    def _estimate(
        self, names: Sequence[str], among: dict[str, int], spool: TileSpool
    ) -> dict[str, FrameEstimate]:
        """The frames' estimates. Tiles go to the spool."""
        left, estimates = iter(reversed(range(len(names)))), {}

        def tell(outcome: EstimateResult | FileResult) -> None:
            if isinstance(outcome, FileResult):
                self.hung.add(outcome.name)
                self._record(outcome)
            elif outcome.estimate:
                estimates[outcome.name] = outcome.estimate
            elif outcome.tile:
                spool.add(outcome.name, outcome.tile)
            if self.on_estimate:
                self.on_estimate(next(left))

        tasks = (EstimateTask(self.plan.source, name, self.template.options, among[name]) for name in names)
        self._each(self._perform, tasks, lambda outcome: tell(cast(EstimateResult | FileResult, outcome)))
        return estimates

    def _write(self, tasks: Iterator[FileTask]) -> None:
        self._each(self._perform, tasks, lambda result: self._record(cast(FileResult, result)))

    def _record(self, result: FileResult) -> None:
        if self.report:
            self.report.add_result(result)
        self.on_file(result)

    def _task(self, name: str, steadied: Steadied | None = None) -> FileTask:
        asked_for, output_name = name == self.plan.asked_for, self.plan.renamed.get(name)
        return replace(
            self.template, name=name, output_name=output_name, steadied=steadied, asked_for=asked_for
        )

    def _find_finished(self, task: FileTask) -> Finished | None:
        return find_finished(task, self.dehazer, self.budget)

    def _perform(self, task: Task) -> TaskResult:
        return perform(task, self.dehazer, self.budget, Attempt(stopping=self.stopping))

    def _each(self, action: Callable[[Any], T], tasks: Iterator[Task], tell: Callable[[T], object]) -> None:
        """Do each task on some thread, and tell of its outcome."""
        lock = threading.Lock()

        def work() -> None:
            try:
                while not self.stopping.is_set():
                    with lock:
                        task = next((each for each in tasks if each.name not in self.hung), None)
                    if task is None:
                        return
                    outcome = retry(partial(action, task), PATIENCE_SECONDS, self.stopping)
                    with lock:
                        tell(outcome)
            except StoppedError:
                return  # whatever stopped the run is raised by the thread that met it
            except BaseException:
                self.stopping.set()
                raise

        workers: list[Future[None]] = []
        try:
            workers.extend(start_daemon("run", work) for _ in range(self.budget.threads))
            _wait_for(workers)
        except KeyboardInterrupt:
            self.stopping.set()
            _wait_for(workers)
            raise
        for worker in workers:
            worker.result()


def _wait_for(workers: list[Future[None]]) -> None:
    while wait(workers, WAKE_SECONDS).not_done:
        pass


def _batches(flights: list[list[str]]) -> Iterator[list[list[str]]]:
    """Enough flights at a time to keep the cores busy however short each is, and few enough to hold."""
    batch: list[list[str]] = []
    count = 0
    for frames in flights:
        if batch and count + len(frames) > MAX_FRAMES // 10:
            yield batch
            batch, count = [], 0
        batch.append(frames)
        count += len(frames)
    if batch:
        yield batch


def _prepare_folders(plan: Plan) -> None:
    """Clear away a killed run's half files, and make even the folders that are empty."""
    if not isinstance(plan.destination, LocalStorage):
        return
    root = plan.destination.root
    for folder in plan.folders:
        with suppress(OSError, InvalidNameError):  # its files will fail by name
            plan.destination.path(folder).mkdir(parents=True, exist_ok=True)
    for folder in {folder_of(entry.name) for entry in plan.files}:
        with suppress(InvalidNameError):
            sweep_folder(plan.destination.path(folder) if folder else root)
