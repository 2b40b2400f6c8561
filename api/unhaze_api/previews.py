"""Previews and zoom tiles. A picture that is being zoomed into stays open, within a limit on memory."""

import asyncio
import contextvars
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

from unhaze.batch.budget import PixelBudget
from unhaze.core.background import BackgroundLoop
from unhaze.display import Pyramid, Shown
from unhaze.pipeline import Dehazer, Options
from unhaze.storage import Storage, is_s3
from unhaze.storage.errors import from_os_errors
from unhaze_api.access import Keys
from unhaze_api.admission import Queue
from unhaze_api.settings import Settings

T = TypeVar("T")
Render = Callable[[Pyramid], Shown]

AT_ONCE = 4
KEPT_BYTES = 512 * 1024**2
KEPT_PICTURES = 8
KEPT_SECONDS = 600
_PLACES = 32


@dataclass(frozen=True)
class Stored:
    """One version of a file of a job. A result names its `original`, on whose scale it is shown."""

    job_id: str
    location: str
    name: str
    stamp: str
    options: Options
    storage: Storage = field(compare=False, repr=False)
    original: "Stored | None" = None


@dataclass(eq=False)
class _Opened:
    """Its file closes with its pyramid. `fetched` is the size of the copy that was made of it, if any."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    pyramid: Pyramid | None = None
    fetched: int = 0
    users: int = 0
    used: float = 0


class Previews:
    """A transport takes a place in `queue`, and calls the other methods through `run`.

    Previews have threads and memory of their own, so that the first look at a large mosaic, which reads
    all of it, holds up no dehazing. Each method raises PictureError or a TemporaryError.
    """

    def __init__(self, settings: Settings, keys: Keys, dehazer: Dehazer, pixels: int) -> None:
        self.queue = Queue("previews", len(keys.names), _PLACES)
        self._dehazer, self._patience = dehazer, settings.queue_seconds
        self._budget = PixelBudget(pixels, AT_ONCE)
        self._threads = ThreadPoolExecutor(_PLACES, "unhaze-preview")
        self._kept: dict[Stored, _Opened] = {}
        self._lock = threading.Lock()
        self._expiry = BackgroundLoop("previews", self._trim, KEPT_SECONDS / 10)
        self._expiry.start()

    def close(self) -> None:
        self._expiry.stop()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._kept = {}

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._threads.submit(contextvars.copy_context().run, work))

    def of_bytes(self, data: bytes, name: str, options: Options, width: int, original: bytes) -> Shown:
        with self._decoding(data, name, options) as pyramid:
            if pyramid.needs_scale and original is not data:
                with self._dehazer.open(original, name, options) as (source, _):
                    pyramid.share_scale(Pyramid(source))
            return pyramid.preview(width)

    def preview(self, picture: Stored, width: int) -> Shown:
        """A gallery asks for hundreds, so a still is decoded no larger than it must be, and is not kept."""
        return self._show(picture, lambda pyramid: pyramid.preview(width), width)

    def tile(self, picture: Stored, level: int, column: int, row: int) -> Shown:
        return self._show(picture, lambda pyramid: pyramid.tile(level, column, row))

    def forget(self, job_id: str) -> None:
        """Close a job's files. On Windows they could not otherwise be replaced or deleted."""
        with self._lock:
            self._kept = {picture: each for picture, each in self._kept.items() if picture.job_id != job_id}

    def _show(self, picture: Stored, work: Callable[[Pyramid], T], width: int | None = None) -> T:
        with self._lock:
            opened = self._kept.setdefault(picture, _Opened())
            opened.users += 1
            opened.used = time.monotonic()
        try:
            with opened.lock:
                pyramid = opened.pyramid or self._open(picture, opened, width)
                if pyramid.needs_scale and picture.original:
                    self._show(picture.original, pyramid.share_scale)
                with self._budget.hold(0, timeout=self._patience), from_os_errors(picture.name):
                    return work(pyramid)
        finally:
            with self._lock:
                opened.users -= 1
            self._trim()

    def _open(self, picture: Stored, opened: _Opened, width: int | None) -> Pyramid:
        with ExitStack() as held, from_os_errors(picture.name):
            with picture.storage.open(picture.name) as reader:
                path = held.enter_context(picture.storage.local_copy(picture.name, reader))
            file = held.enter_context(path.open("rb"))
            with self._decoding(file, picture.name, picture.options, least_side=width) as pyramid:
                if pyramid.reads_its_file:
                    weakref.finalize(pyramid, held.pop_all().close)
                    opened.fetched = reader.size if is_s3(picture.location) else 0
        if width is None or pyramid.reads_its_file:
            opened.pyramid = pyramid
        return pyramid

    @contextmanager
    def _decoding(self, file: bytes | BinaryIO, name: str, options: Options, **how: Any) -> Iterator[Pyramid]:
        with (
            self._dehazer.open(file, name, options, **how) as (source, _),
            self._budget.hold(source.header.pixels, timeout=self._patience),
        ):
            yield Pyramid(source)

    def _trim(self) -> None:
        """The latest two, which are a before and its after, are kept whatever their size."""
        with self._lock:
            latest_first = sorted(self._kept.items(), key=lambda pair: -pair[1].used)
            self._kept, held, count = {}, 0, 0
            for picture, each in latest_first:
                if each.pyramid:
                    held, count = held + each.pyramid.held + each.fetched, count + 1
                fits = count <= 2 or (held <= KEPT_BYTES and count <= KEPT_PICTURES)
                is_fresh = time.monotonic() - each.used < KEPT_SECONDS
                if each.users or (each.pyramid and fits and is_fresh):
                    self._kept[picture] = each
