"""Files that never end, or kill their process as a native codec might. As a script, a runner that dies."""

import os
import signal
import sys
import threading

import rasterio

from tests.support.mosaics import PLACE
from unhaze.pipeline import Dehazer
from unhaze.storage import open_storage
from unhaze_workers import isolation
from unhaze_workers.jobs import JobStore
from unhaze_workers.processors import LocalProcessor
from unhaze_workers.runner import Runner


def endless_tiff():
    """A sparse TIFF of 40 gigapixels and 1 MB, which takes minutes."""
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "sparse_ok": True, "compress": "deflate"}
    with rasterio.MemoryFile() as file:
        file.open("GTiff", 200_000, 200_000, 3, dtype="uint8", **PLACE, **layout).close()
        return file.read()


def poison(company=None):
    """Makes this process die on a file named poison.jpg, once the barrier `company` is full."""
    real = Dehazer.process

    def process(self, data, name, *arguments):
        if company:
            company.wait()
        if name == "poison.jpg":
            os.kill(os.getpid(), signal.SIGKILL)
        if company:
            threading.Event().wait()
        return real(self, data, name, *arguments)

    Dehazer.process = process


def serve():
    """An isolated child that is poisoned too, and that cannot even start on the model `unloadable`."""
    real = Dehazer.warm_up
    Dehazer.warm_up = lambda self, options: (
        os._exit(3) if options.model == "unloadable" else real(self, options)
    )
    poison()
    isolation.serve()


if __name__ == "__main__":
    from unhaze.batch.budget import PixelBudget

    database, storage, repository = sys.argv[1:]
    poison(threading.Barrier(3))
    processor = LocalProcessor(Dehazer(repository), PixelBudget(slots=3))
    processor.concurrency = 3
    Runner(JobStore(database, open_storage(storage)), processor, lease_seconds=0.5).start()
    threading.Event().wait()
