"""`unhaze run` ends, and its process exits, whatever one file does."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support.crashing import endless_tiff
from tests.support.pictures import hazy_jpeg
from tests.support.runs import frames, read_tree, write_tree
from tests.support.servers import wait_for

# The first picture to reach the model hangs in a pool of its own, as a piece of a mosaic would.
HANGING = """
import threading
from concurrent.futures import ThreadPoolExecutor
from unhaze.batch.budget import PixelBudget, current_attempt
from unhaze.models.onnx_runtime import OnnxRuntime

run, write_off, hung = OnnxRuntime.run, PixelBudget.write_off, []

def hang_once(self, thumbnails):
    if not hung and current_attempt.get(None):
        hung.append(current_attempt.get())
        ThreadPoolExecutor(1).submit(threading.Event().wait).result()
    return run(self, thumbnails)

OnnxRuntime.run = hang_once
PixelBudget.write_off = lambda self, attempt, limit: write_off(self, attempt, limit * (attempt not in hung))
"""


def command(tmp_path, repository, *arguments, prelude=""):
    program = f"{prelude}\nfrom unhaze_cli.main import main; main()"
    options = ["--json", "--workers", "1", "--model-repository", repository, *arguments]
    return [sys.executable, "-c", program, "run", tmp_path / "in", tmp_path / "out", *options]


@pytest.mark.parametrize("arguments", [[], ["--independent"]], ids=["estimating", "writing"])
def test_a_hung_file_fails_alone_and_the_run_exits(tmp_path, fixed_repository, arguments):
    files = write_tree(tmp_path / "in", frames(3))
    done = subprocess.run(
        command(tmp_path, fixed_repository, *arguments, prelude=HANGING), capture_output=True, timeout=120
    )
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted(each["code"] or each["status"] for each in records) == ["dehazed", "dehazed", "timed_out"]
    assert (done.returncode, len(read_tree(tmp_path / "out"))) == (1, len(files) - 1)


def test_ctrl_c_drops_a_mosaic_in_hand_and_leaves_no_half_file(tmp_path, fixed_repository):
    write_tree(tmp_path / "in", {"a.tif": endless_tiff(), "frames/b.jpg": hazy_jpeg()})
    with subprocess.Popen(command(tmp_path, fixed_repository), stdout=subprocess.DEVNULL) as run:
        try:
            wait_for(lambda: any((tmp_path / "out").glob(".unhaze-*.part")), 60)
            run.send_signal(signal.SIGINT)
            assert run.wait(30) == 130
        finally:
            run.kill()
    assert read_tree(tmp_path / "out").keys() <= {"frames/b.jpg"}
