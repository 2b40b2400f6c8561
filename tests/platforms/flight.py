"""The story that every platform shares: a flight is stopped part way, and the same command finishes it."""

import os
from contextlib import contextmanager, suppress

import unhaze
from tests.platforms.emulators import PATIENCE_SECONDS
from tests.support.flights import as_files, fly, terrain
from tests.support.pictures import decode, difference
from tests.support.runs import read_tree, write_tree
from tests.support.servers import wait_for

# So that the story holds whatever the shipped model thinks of these pictures.
OPTIONS = "--haze", "always", "--workers", "1"


class Flight:
    def __init__(self, machine, folder):
        self._machine, self._folder = machine, folder
        self._card, self._out = folder / "card", folder / "out"
        frames = as_files(fly(terrain(800, 240), (320, 240)), with_exif=True)
        self._frames = set(frames)
        self._files = write_tree(self._card, frames | {"log.MRK": b"1\t2\r\n3\t4\n\x1a"})

    @contextmanager
    def held_up(self):
        """A run that has begun to write and cannot end, since its output is a full pipe. Also that pipe."""
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        with suppress(BlockingIOError):
            while True:
                os.write(writing, b"\n" * 4096)
        os.set_blocking(writing, True)
        command = "-m", "unhaze_cli", "run", self._card, self._out, *OPTIONS, "--json"
        with self._machine.start(*command, stdout=writing) as process, os.fdopen(reading, "rb") as pipe:
            os.close(writing)
            try:
                wait_for(lambda: self._written() or process.poll() is not None, PATIENCE_SECONDS, 0.2)
                assert process.poll() is None, process.stderr.read().decode("latin-1")
                yield process, pipe
            finally:
                process.kill()

    def finish(self):
        """Checks that the run resumes, and gives what this machine gives when it is left alone."""
        before = self._written()
        assert before < self._frames
        records = self._machine.records(self._card, self._out, *OPTIONS)
        assert {name for name, record in records.items() if record["resumed"]} == before
        assert {(records[name]["status"], records[name]["steadied"]) for name in self._frames} == {
            ("dehazed", True)
        }

        unhaze.dehaze_folder(self._card, self._folder / "native", haze="always")
        outputs, native = read_tree(self._out), read_tree(self._folder / "native")
        assert (read_tree(self._card), set(outputs)) == (self._files, set(self._files))
        assert outputs["log.MRK"] == self._files["log.MRK"]
        for name in self._frames:
            there, here, hazy = (decode(tree[name]) for tree in (outputs, native, self._files))
            assert difference(there, here) < 1 < difference(there, hazy)

    def _written(self):
        return {name for name in self._frames if (self._out / name).exists()}
