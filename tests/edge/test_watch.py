import os
import random
import shutil
import sys
from concurrent.futures import Future
from contextlib import suppress

import pytest

from tests.support.edge import frame, version_in
from tests.support.pictures import hazy_jpeg
from tests.support.publishing import write_version
from unhaze.core.options import Options
from unhaze.pipeline import Dehazer
from unhaze_edge import watch
from unhaze_edge.arrivals import PATIENCE_SECONDS, Arrivals
from unhaze_edge.outbox import DiskFullError, count_waiting
from unhaze_edge.rolls import failures
from unhaze_workers.processors import LocalProcessor


class Flight:
    """A watch on one thread, with a clock that the test moves. `during` is called as a file is processed."""

    def __init__(self, folder, ledger, outbox):
        self.camera, self.now, self.seen, self.alone = folder / "camera", 0.0, [], []
        self._processor = LocalProcessor(Dehazer(write_version(folder / "models", 2)))
        self._parts, self.during = (ledger, outbox, folder / "work"), lambda: None
        self.camera.mkdir()
        self.restart()

    def restart(self):
        arrivals = Arrivals(self.camera, 1, lambda: self.now)
        self.watch = watch.Watch(arrivals, *self._parts, self, self, Options, self.seen.append)

    def submit(self, work, *arguments):
        job = Future()
        try:
            job.set_result(work(*arguments))
        except DiskFullError as error:
            job.set_exception(error)
        return job

    def process(self, task, alone):
        self.alone.append(alone)
        result = self._processor.process(task, alone=False)
        self.during()
        return result

    def shoot(self, files=(), seconds=1):
        """Write the files and let time pass. Returns the results, with the rolls' random tags left out."""
        for name, data in dict(files).items():
            (self.camera / name).parent.mkdir(parents=True, exist_ok=True)
            (self.camera / name).write_bytes(data)
        self.watch.step()
        self.now += seconds
        self.watch.step()
        results = self._parts[1].storage
        return {entry.name[7:11] + entry.name[20:]: results.read(entry.name) for entry in results.list()}


@pytest.fixture
def flight(tmp_path, ledger, outbox, monkeypatch):
    monkeypatch.setattr(watch, "_SCANNING_SHARE", float("inf"))
    return Flight(tmp_path, ledger, outbox)


def test_a_flight_is_mirrored_once_whatever_its_files_times(flight, ledger):
    odd = os.fsdecode(b"caf\xe9.txt")
    files = {"100 é/a.png": frame(1), "101/a.png": frame(2), "a.MRK": b"marks", odd: b"text"}
    assert not flight.shoot(files | {"._a.png": b"x", ".b.png.Xy12": b"x", "c.png.tmp": b"x"}, seconds=0.5)
    results = flight.shoot()
    assert results.keys() == {f"0001/{name}" for name in files}
    assert (version_in(results["0001/101/a.png"], 2), results["0001/a.MRK"]) == (2, b"marks")
    os.utime(flight.camera / "101/a.png", (0, 0))
    flight.restart()
    assert flight.shoot() == results
    assert len(flight.seen) == count_waiting(ledger)[0] == 4


def test_a_frame_whose_writing_pauses_is_neither_half_taken_nor_called_failed(flight, ledger):
    data = hazy_jpeg()
    assert not flight.shoot({"a.jpg": data[:5000], "b.jpg": data[:5000], "c.jpg": b""}, seconds=5)
    assert not failures(ledger)
    assert flight.shoot({"a.jpg": data}).keys() == {"0001/a.jpg"}
    flight.shoot(seconds=PATIENCE_SECONDS)
    assert failures(ledger).keys() == {"b.jpg", "c.jpg"}
    assert flight.shoot({"b.jpg": data}).keys() == {"0001/a.jpg", "0001/b.jpg"}
    assert failures(ledger).keys() == {"c.jpg"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open")
def test_a_file_that_the_camera_still_has_open_waits(flight):
    with (flight.camera / "a.log").open("wb", buffering=0) as file:
        file.write(b"half")
        assert not flight.shoot(seconds=5)
    assert flight.shoot() == {"0001/a.log": b"half"}


def test_a_file_that_changes_while_it_is_taken_is_taken_again(flight):
    flight.during = lambda: (flight.camera / "a.log").write_bytes(b"longer now")
    assert not flight.shoot({"a.log": b"short"})
    flight.during = lambda: None
    assert flight.shoot() == {"0001/a.log": b"longer now"}
    assert flight.shoot({"a.log": b"longer now, and grown"}) == {"0001/a.log": b"longer now, and grown"}


def test_a_name_that_comes_again_replaces_no_picture(flight):
    flight.shoot({"1.png": frame(1), "geo.txt": b"first"})
    flight.shoot({"0.png": frame(0), "1.png": frame(2), "geo.txt": b"second"})  # the card was formatted
    results = flight.shoot({"1.png": frame(3), "geo.txt": b"rewritten"})
    seeds = {"0001/1.png": 1, "0002/0.png": 0, "0002/1.png": 2, "0002-take2/1.png": 3}
    assert {name: version_in(results.pop(name), seed) for name, seed in seeds.items()} == dict.fromkeys(
        seeds, 2
    )
    assert results == {
        "0001/geo.txt": b"first",
        "0002/geo.txt": b"second",
        "0002-take2/geo.txt": b"rewritten",
    }


def card(numbers, flight):
    """What a camera writes in one flight: the same names each time, with other content."""
    pictures = {f"DCIM/100/DJI_{number:04}.png": frame(10 * flight + number) for number in numbers}
    return {f"DCIM/100/DJI.{kind}": f"{kind} {flight}".encode() for kind in ("MRK", "SRT")} | pictures


@pytest.mark.parametrize("left", [b"index", frame(99)], ids=["index", "picture"])
@pytest.mark.parametrize("watched", [True, False], ids=["file by file", "while the agent is off"])
@pytest.mark.parametrize("first", [(1, 2), (3, 4)], ids=["from 1", "from 3"])
def test_a_card_that_is_cleared_but_for_one_file_begins_a_roll(flight, left, watched, first):
    before = flight.shoot(card(first, 1) | {"MISC/left.png": left})
    shutil.rmtree(flight.camera / "DCIM")
    second = card((1, 2, 3), 2)
    if watched:
        for name in [name for name in second if name.endswith(".png")]:
            flight.shoot({name: second.pop(name)})
    else:
        flight.restart()
    results = flight.shoot(second)
    assert before.items() <= results.items()
    assert results.keys() - before.keys() == {f"0002/{name}" for name in card((1, 2, 3), 2)}


def test_sidecars_that_come_before_the_next_flights_pictures_go_with_them(flight):
    before = flight.shoot(card((1, 2), 1) | {"MISC/index": b"left"})
    shutil.rmtree(flight.camera / "DCIM")
    for name, data in card((1, 2, 3), 2).items():
        results = flight.shoot({name: data})
    assert before.items() <= results.items()
    assert results.keys() - before.keys() == {f"0002/{name}" for name in card((1, 2, 3), 2)}


@pytest.mark.parametrize("seconds", [4, 2 * PATIENCE_SECONDS])
@pytest.mark.parametrize("name", ["1.png", "1.MRK"])
def test_a_reused_name_that_is_made_empty_and_filled_later_replaces_nothing(flight, name, seconds):
    before = flight.shoot({"1.png": frame(1), "2.png": frame(2), "1.MRK": b"first", "index": b"left"})
    flight.shoot({name: b""}, seconds)
    flight.shoot()
    flight.restart()
    results = flight.shoot({name: frame(3) if name == "1.png" else b"second"})
    assert before.items() <= results.items()
    [added] = results.keys() - before.keys()
    assert version_in(results[added], 3) == 2 if name == "1.png" else results[added] == b"second"


def test_pictures_that_are_moved_off_the_card_stay_in_one_roll(flight):
    for number in range(8, 12):
        results = flight.shoot({f"{number}.png": frame(number)})
        (flight.camera / f"{number}.png").unlink()
    assert {name[:5] for name in results} == {"0001/"}


def test_a_card_that_is_mounted_anew_is_not_taken_for_a_cleared_one(flight):
    flight.shoot(card((1, 2), 1))
    for path in flight.camera.rglob("*.*"):
        os.utime(path, (0, 0))
    assert {name[:4] for name in flight.shoot(card((3,), 2))} == {"0001"}


@pytest.mark.parametrize("seed", range(12))
def test_whatever_the_camera_does_a_result_only_ever_grows(flight, seed):
    rng, before = random.Random(seed), {}
    for _ in range(40):
        path = flight.camera / rng.choice(["a.log", "b.log", "c.log"])
        old = path.read_bytes() if path.exists() else b""
        path.write_bytes(rng.choice([b"", old, old + rng.randbytes(4), rng.randbytes(4)]))
        if rng.random() < 0.2:
            path.unlink()
        if rng.random() < 0.2:
            flight.restart()
        results = flight.shoot(seconds=rng.choice([0, 1, 1, 2 * PATIENCE_SECONDS]))
        assert all(results[name].startswith(data) for name, data in before.items())
        before = results
    results = flight.shoot(seconds=2 * PATIENCE_SECONDS)
    assert {path.read_bytes() for path in flight.camera.iterdir()} <= set(results.values())


def test_a_file_that_was_in_hand_at_a_crash_is_tried_in_a_process_of_its_own(flight):
    flight.during = sys.exit
    with suppress(SystemExit):
        flight.shoot({"a.png": frame()})
    flight.during = lambda: None
    flight.restart()
    assert flight.shoot().keys() == {"0001/a.png"}
    assert flight.alone == [False, True]


def test_on_a_full_disk_files_wait_and_those_that_fit_go_on(flight, disk, outbox):
    disk.size = 200_000
    assert flight.shoot({"a.mp4": bytes(300_000), "b.png": frame()}).keys() == {"0001/b.png"}
    with pytest.raises(DiskFullError):
        flight.watch.step()
    disk.size = 10**6
    with pytest.raises(DiskFullError):  # the attempt from before there was room
        flight.watch.step()
    assert flight.shoot().keys() == {"0001/a.mp4", "0001/b.png"}
    assert not outbox.is_full
