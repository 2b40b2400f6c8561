"""Who gets the next turn."""

import threading

import pytest

from tests.support.pictures import hazy_jpeg
from tests.support.servers import wait_for
from unhaze.batch.budget import Attempt, BusyError, PixelBudget, StoppedError, current_attempt
from unhaze.batch.file_task import FileTask, produce_output
from unhaze.batch.watchdog import start_daemon
from unhaze.core.cpus import usable_cores
from unhaze.core.options import Options
from unhaze.storage import open_storage


def order_of_turns(budget, held_pixels, requests):
    """Queues `requests`, each (name, pixels, urgent), behind a holder, which then lets go.

    Those named by a digit are of another owner.
    """
    order, threads = [], []

    def ask(name, pixels, urgent):
        current_attempt.set(Attempt(owner="bob" if name.isdigit() else "ann"))
        with budget.hold(pixels, urgent=urgent):
            order.append(name)

    with budget.hold(held_pixels):
        for request in requests:
            threads.append(threading.Thread(target=ask, args=request))
            threads[-1].start()
            wait_for(lambda: budget.waiting == len(threads), timeout=5)
    for thread in threads:
        thread.join()
    assert (budget.pixels_in_use, budget.slots_in_use, budget.waiting) == (0, 0, 0)
    return "".join(order)


def test_waiting_callers_go_first_but_cannot_starve_a_batch():
    requests = [(name, 1, name.isupper()) for name in "abABCDE"]
    assert order_of_turns(PixelBudget(100, slots=1), 1, requests) == "ABCaDEb"


def test_owners_take_turns():
    assert order_of_turns(PixelBudget(100, slots=1), 1, [(name, 1, False) for name in "abc12"]) == "a1b2c"


def endless(budget, attempt):
    def work():
        current_attempt.set(attempt)
        with budget.long_turn(10) as give_way:
            while not threading.Event().wait(0.005):
                give_way()

    return start_daemon("test", work)


def test_long_work_yields_to_another_owner_but_not_to_its_own_and_stops_when_told():
    budget, stopping = PixelBudget(100, slots=1), threading.Event()
    files = [endless(budget, Attempt("ann", stopping)) for _ in range(3)]
    wait_for(lambda: budget.waiting == 2)
    for _ in range(2):
        with budget.hold(1, timeout=20):
            assert budget.pixels_in_use == 11  # only one of hers has begun, and it is still in memory
    stopping.set()
    assert [type(file.exception(20)) for file in files] == [StoppedError] * 3
    assert (budget.pixels_in_use, budget.slots_in_use, budget.waiting) == (0, 0, 0)


def test_a_picture_larger_than_the_budget_runs_alone_and_is_not_overtaken():
    assert order_of_turns(PixelBudget(100, slots=4), 10, [("L", 500, False), ("s", 1, False)]) == "Ls"


def test_a_caller_who_gives_up_leaves_nothing_behind():
    budget = PixelBudget(100, slots=4)
    with budget.hold(60):
        with pytest.raises(BusyError), budget.hold(60, urgent=True, timeout=0.01):
            pass
        with budget.hold(40, timeout=1):
            assert (budget.pixels_in_use, budget.waiting) == (100, 0)


def test_a_containers_limits_count_where_it_has_any(tmp_path, monkeypatch):
    monkeypatch.setattr("unhaze.core.cpus.CGROUP", tmp_path)
    machine = PixelBudget()
    (tmp_path / "cpu.max").write_text("max 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert (usable_cores(), PixelBudget().pixels) == (machine.slots, machine.pixels)
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text("320000000\n")
    assert (usable_cores(), PixelBudget().pixels) == (1, 10_000_000)


@pytest.mark.parametrize("large", [False, True])
def test_only_a_large_file_keeps_its_turn_while_it_is_written(src, dst, fixed_dehazer, monkeypatch, large):
    monkeypatch.setattr("unhaze.batch.budget.LARGE_FILE_BYTES", 10 if large else 10**6)
    budget, held = PixelBudget(slots=1), []
    task = FileTask(open_storage(src), open_storage(dst), "a.jpg", Options())
    task.source.write("a.jpg", hazy_jpeg())
    monkeypatch.setattr("os.fsync", lambda _: held.append(budget.pixels_in_use))
    assert produce_output(task, fixed_dehazer, budget).status == "dehazed"
    assert (held, budget.pixels_in_use) == ([fixed_dehazer.limits.max_pixels if large else 0], 0)
