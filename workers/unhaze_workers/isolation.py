"""Runs one file in a process of its own, to learn whether it is what crashed a shared one."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from unhaze.batch.budget import Attempt, PixelBudget
from unhaze.batch.file_task import FileTask
from unhaze.batch.tasks import Task, TaskResult, perform
from unhaze.core.file_result import FileResult
from unhaze.errors import TemporaryError, UnhazeError
from unhaze.pipeline import Dehazer

# Once could be chance: the kernel short of memory, or someone's kill.
CRASHES_TO_BLAME = 2

_STARTED = b"S"
_ASKED_TO_STOP = (-signal.SIGINT, -signal.SIGTERM)
# The child takes its parent's import path before it unpickles anything else.
_CHILD = f"""
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from {__name__} import _serve
_serve()
"""


def mirror_in_own_process(task: Task, make_dehazer: Callable[[], Dehazer]) -> TaskResult:
    """As `perform`, but a file that keeps crashing its process is a failed result with code `crashed`."""
    for _ in range(CRASHES_TO_BLAME):
        command = [sys.executable, "-I", "-c", _CHILD]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
            assert child.stdin and child.stdout
            with suppress(BrokenPipeError):
                child.stdin.write(pickle.dumps(sys.path) + pickle.dumps((task, make_dehazer)))
            reply = child.stdout.read()
            status = child.wait()
        if not reply.startswith(_STARTED) or status in _ASKED_TO_STOP:
            raise TemporaryError(f"the process for {task.name} ended with status {status}, not through it")
        if status == 0 and reply != _STARTED:
            outcome = pickle.loads(reply.removeprefix(_STARTED))
            if isinstance(outcome, UnhazeError):
                raise outcome
            return outcome
        if isinstance(task, FileTask):
            task.destination.sweep()
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return FileResult(task.name, "failed", "crashed", f"it crashed a process of its own ({cause})")


def _serve() -> None:
    # Whatever a library prints must not get into the reply.
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    task, make_dehazer = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(OSError):  # if memory runs out, Linux should kill this process and not the gateway
        Path("/proc/self/oom_score_adj").write_text("1000")

    outcome: TaskResult | UnhazeError
    try:
        # A model that cannot even load is not the file's fault, so that comes before the start.
        dehazer = make_dehazer()
        dehazer.warm_up(task.options)
    except UnhazeError as error:
        reply.write(_STARTED)
        outcome = error
    else:
        reply.write(_STARTED)
        reply.flush()
        try:
            outcome = perform(task, dehazer, PixelBudget(), Attempt())
        except UnhazeError as error:
            outcome = error
    pickle.dump(outcome, reply)
    reply.flush()
    os._exit(0)


def _exit_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes
    os._exit(1)
