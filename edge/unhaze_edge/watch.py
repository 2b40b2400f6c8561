"""Takes each file from the camera's folder to the outbox, as a folder run would, and only once."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import cast

from unhaze import formats
from unhaze.batch.file_task import FileTask
from unhaze.batch.outputs import digest
from unhaze.core.file_result import FileResult
from unhaze.core.options import Options
from unhaze.core.text import printable
from unhaze.errors import UnhazeError
from unhaze.storage import LocalStorage, StorageError
from unhaze.storage.base import CHUNK_BYTES
from unhaze.storage.errors import from_os_errors
from unhaze_edge.arrivals import PATIENCE_SECONDS, Arrivals
from unhaze_edge.ledger import Ledger
from unhaze_edge.outbox import Outbox
from unhaze_edge.rolls import BEGUN, FAILED, WAITING, CameraFile, Rolls
from unhaze_workers.processors import Processor

log = logging.getLogger(__name__)

_GROWTH = 3  # a picture's result may be larger than it is, since haze compresses well
_SCANNING_SHARE = 0.05  # of a core, however many files the card holds


@dataclass
class Watch:
    """`options` gives those for the next file, with the model's version. `work` is on the outbox's disk."""

    arrivals: Arrivals
    ledger: Ledger
    outbox: Outbox
    work: Path
    processor: Processor
    threads: Executor
    options: Callable[[], Options]
    on_file: Callable[[FileResult], None]
    waiting: int = field(default=0, init=False)
    _in_hand: dict[str, Future[None]] = field(default_factory=dict, init=False)
    _doubted: dict[str, str] = field(default_factory=dict, init=False)
    _next_scan: float = field(default=0.0, init=False)

    @cached_property
    def _rolls(self) -> Rolls:
        shutil.rmtree(self.work, ignore_errors=True)  # what a power cut left
        return Rolls(self.ledger)

    def step(self) -> None:
        """Start on what is ready. Raises what is no file's fault, such as DiskFullError: the files wait."""
        rolls, began = self._rolls, time.thread_time()
        if time.monotonic() < self._next_scan:
            return
        ended = [self._in_hand.pop(name) for name, job in list(self._in_hand.items()) if job.done()]
        self.arrivals.scan()
        waiting = [name for name, stamp in self.arrivals.stamps.items() if not rolls.is_done(name, stamp)]
        self.waiting = len(waiting)
        self._next_scan = time.monotonic() + (time.thread_time() - began) / _SCANNING_SHARE
        ready = [name for name in waiting if name not in self._in_hand and self._is_ready(name)]
        # All are looked at before any is placed, or a card that is mounted anew would seem to be cleared.
        if new := [name for name in ready if not self._recognise(name)]:
            rolls.place(new, self.arrivals.stamps)
        for name in ready:
            if not (file := rolls.files[name]).is_finished:
                self._in_hand[name] = self.threads.submit(self._take, name, file)
        for job in ended:  # last, so that a video which does not fit holds up no frame that does
            job.result()

    def _is_ready(self, name: str) -> bool:
        is_doubted = self._doubted.get(name) == self.arrivals.stamps[name]
        if is_doubted and self.arrivals.quiet_seconds(name) < PATIENCE_SECONDS:
            return False
        return self.arrivals.is_written(name)

    def _recognise(self, name: str) -> bool:
        """Whether the file keeps its place, which it does only if it still holds all that it held."""
        stamp, known = self.arrivals.stamps[name], self._rolls.files.get(name)
        if not known or known.stamp == stamp:
            return bool(known)
        if known.fingerprint != self._fingerprint(name, known.size):
            return False
        is_only_touched = known.is_finished and known.status != FAILED and self._size(name) == known.size
        status = known.status if is_only_touched else WAITING
        self._rolls.record(name, replace(known, stamp=stamp, status=status))
        return True

    def _take(self, name: str, file: CameraFile) -> None:
        size, is_picture = self._size(name), self._is_picture(name)
        with self.outbox.room(size * (_GROWTH if is_picture else 1)):
            # What was in hand when the agent died may be what killed it.
            alone, options = file.status == BEGUN, self.options()
            fingerprint = self._fingerprint(name, size) if size else ""
            if self.arrivals.stamp(name) != file.stamp:
                return
            begun = replace(file, status=BEGUN, size=size, fingerprint=fingerprint, is_picture=is_picture)
            self._rolls.record(name, begun)
            try:
                result = self._make_result(name, file, options, alone)
            except UnhazeError:  # its result may be in place all the same
                self._rolls.record(name, replace(begun, status=WAITING))
                raise
        if result and result.status == FAILED and self._doubted.get(name) != file.stamp:
            self._doubted[name], result = file.stamp, None  # the camera may only have paused
        if not result:
            self._rolls.record(name, replace(file, status=WAITING))
            return
        self._doubted.pop(name, None)
        ended = begun if result.has_output else file
        self._rolls.record(
            name, replace(ended, status=result.status, message=printable(result.message or ""))
        )
        level = logging.WARNING if result.status == FAILED else logging.INFO
        log.log(level, "a file is %s", result.status, extra={"file": name, "code": result.code})
        self.on_file(result)

    def _make_result(self, name: str, file: CameraFile, options: Options, alone: bool) -> FileResult | None:
        """None if the file changed meanwhile, since its result may then be of half of it."""
        with from_os_errors(str(self.work)):
            self.work.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.work) as folder:
                staging = LocalStorage(folder)
                task = FileTask(self.arrivals.storage, staging, name, options)
                result = cast(FileResult, self.processor.process(task, alone=alone))
                if self.arrivals.stamp(name) != file.stamp:
                    return None
                if result.has_output:
                    self.outbox.add(self._rolls.result_name(name, file), staging.path(name))
        return result

    def _size(self, name: str) -> int:
        try:
            return (self.arrivals.storage.root / name).stat().st_size
        except OSError:
            return 0

    def _is_picture(self, name: str) -> bool:
        head = b"".join(self._start_of(name, formats.SNIFF_BYTES))
        return bool(formats.identify(head, name))

    def _fingerprint(self, name: str, size: int) -> str:
        return digest(self._start_of(name, size))

    def _start_of(self, name: str, size: int) -> Iterator[bytes]:
        """As much as can be read: why a file cannot be is for its result to say."""
        with suppress(StorageError), self.arrivals.storage.open(name) as reader:
            while chunk := reader.read(min(size, CHUNK_BYTES)):
                size -= len(chunk)
                yield chunk
