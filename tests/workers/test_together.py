import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.servers import wait_for
from unhaze_workers.together import Together


def test_every_caller_gets_its_own_answer_and_the_work_never_overlaps():
    busy = threading.Lock()

    def work(numbers):
        assert busy.acquire(blocking=False)
        threading.Event().wait(0.0005)
        busy.release()
        return [-number for number in numbers]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(Together(work), range(500))) == [-number for number in range(500)]


def test_calls_that_wait_are_done_together_and_share_a_fault():
    batches, go = [], threading.Event()

    def work(numbers):
        batches.append(sorted(numbers))
        go.wait(10)
        if len(numbers) > 1:
            raise OSError
        return [None]

    together = Together(work)
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(together, 0)
        wait_for(lambda: batches)
        others = [pool.submit(together, number) for number in (1, 2, 3)]
        wait_for(lambda: len(together._calls) == 4)
        go.set()
    assert (first.result(), together(4), batches) == (None, None, [[0], [1, 2, 3], [4]])
    for other in others:
        with pytest.raises(OSError):
            other.result()
