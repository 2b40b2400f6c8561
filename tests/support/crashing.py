"""Dehazers that kill their process, as a fault in a native codec would. As a script, a runner with one."""

import os
import signal
import sys
import threading

import rasterio

from tests.support.mosaics import PLACE
from unhaze.pipeline import Dehazer
from unhaze.storage import open_storage
from unhaze_workers.jobs import JobStore
from unhaze_workers.processors import LocalProcessor
from unhaze_workers.runner import Runner


def endless_tiff():
    """A sparse TIFF of 40 gigapixels and 1 MB, which takes minutes."""
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "sparse_ok": True, "compress": "deflate"}
    with rasterio.MemoryFile() as file:
        file.open("GTiff", 200_000, 200_000, 3, dtype="uint8", **PLACE, **layout).close()
        return file.read()


class CrashingDehazer(Dehazer):
    """Dies on a file named poison.jpg, once two others are in hand too if it has `company`."""

    company = None

    def process(self, data, name, *arguments):
        if self.company:
            self.company.wait()
        if name == "poison.jpg":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.company:
            threading.Event().wait()
        return super().process(data, name, *arguments)


class DehazerThatCannotStart(Dehazer):
    def warm_up(self, options):
        os._exit(3)


if __name__ == "__main__":
    from unhaze.batch.budget import PixelBudget

    database, storage, repository = sys.argv[1:]
    dehazer = CrashingDehazer(repository)
    dehazer.company = threading.Barrier(3)
    processor = LocalProcessor(dehazer, PixelBudget(slots=3))
    processor.concurrency = 3
    Runner(JobStore(database, open_storage(storage)), processor, lease_seconds=0.5).start()
    threading.Event().wait()
