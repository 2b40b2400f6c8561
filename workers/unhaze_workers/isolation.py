"""Runs one file in a process of its own, to learn whether it is what crashed a shared one.

The parent writes a message, led by its length, and then tells the child when to pause and to go on. The child
writes one byte when it reaches the file, and a message when it is done.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NoReturn, get_args

from unhaze.batch.budget import WAKE_SECONDS, Attempt, PixelBudget, StoppedError
from unhaze.batch.file_task import FileTask
from unhaze.batch.tasks import Task, TaskResult, perform
from unhaze.batch.watchdog import start_daemon
from unhaze.core.file_result import FileResult
from unhaze.core.limits import Limits
from unhaze.deployment import ModelSettings, ServiceDehazer
from unhaze.errors import TemporaryError, UnhazeError
from unhaze_workers.messages import Failure, decode, decode_result, encode

# Once could be chance: the kernel short of memory, or someone's kill.
CRASHES_TO_BLAME = 2
CHILD_MODULE = __name__

_STARTED, _PAUSE, _GO = b"S", b"P", b"G"
_ASKED_TO_STOP = (-signal.SIGINT, -signal.SIGTERM)


@dataclass(frozen=True)
class IsolatedTask:
    task: Task
    models: ModelSettings
    limits: Limits


def perform_isolated(isolated: IsolatedTask, give_way: Callable[[], None]) -> TaskResult:
    """As `perform`, but a file that keeps crashing its process is a failed result with code `crashed`.

    `give_way` is a long turn's. Long work in the child pauses while that waits, and is killed if it raises.
    """
    task = isolated.task
    for _ in range(CRASHES_TO_BLAME):
        try:
            reply, status = _run_child(b"".join(encode(isolated)), give_way)
        except StoppedError:
            sweep_after(task)
            raise
        if not reply.startswith(_STARTED) or status in _ASKED_TO_STOP:
            raise TemporaryError(f"the process for {task.name} ended with status {status}, not through it")
        if status == 0 and reply != _STARTED:
            return decode_result(reply.removeprefix(_STARTED), *get_args(TaskResult))
        sweep_after(task)
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return FileResult(task.name, "failed", "crashed", f"it crashed a process of its own ({cause})")


def sweep_after(task: Task) -> None:
    """Remove the half file that a process may have left when it died with this task."""
    if isinstance(task, FileTask):
        task.destination.sweep()


def _run_child(message: bytes, give_way: Callable[[], None]) -> tuple[bytes, int]:
    program = f"import sys; sys.path[:] = sys.argv[1:]; from {CHILD_MODULE} import serve; serve()"
    command = [sys.executable, "-I", "-c", program, *sys.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        assert child.stdin and child.stdout
        reply = start_daemon("isolation", child.stdout.read)
        try:
            _tell(child.stdin, len(message).to_bytes(8, "big") + message)
            while not wait([reply], WAKE_SECONDS).done:
                _tell(child.stdin, _PAUSE)
                give_way()
                _tell(child.stdin, _GO)
        except BaseException:
            child.kill()
            reply.result()
            raise
        return reply.result(), child.wait()


def _tell(child: IO[bytes], data: bytes) -> None:
    with suppress(OSError):  # it has died, and its status will say how
        child.write(data)


class _PausedBudget(PixelBudget):
    """The child's. The turn that counts is its parent's."""

    may_run = threading.Event()

    @contextmanager
    def long_turn(self, pixels: int) -> Iterator[Callable[[], None]]:
        with super().long_turn(pixels) as give_way:

            def pause() -> None:
                self.may_run.wait()
                give_way()

            yield pause

    def obey_parent(self) -> NoReturn:
        while order := sys.stdin.buffer.read(1):  # empty once the parent has gone
            (self.may_run.set if order == _GO else self.may_run.clear)()
        os._exit(1)


def serve() -> NoReturn:
    """The child's program."""
    # Whatever a library prints must not get into the reply.
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    length = int.from_bytes(sys.stdin.buffer.read(8), "big")
    isolated, budget = decode(sys.stdin.buffer.read(length), IsolatedTask), _PausedBudget()
    start_daemon("parent", budget.obey_parent)
    with suppress(OSError):  # if memory runs out, Linux should kill this process and not the gateway
        Path("/proc/self/oom_score_adj").write_text("1000")

    outcome: TaskResult | Failure
    try:
        # A model that cannot even load is not the file's fault, so that comes before the start.
        dehazer = ServiceDehazer(isolated.models, isolated.limits)
        dehazer.warm_up(isolated.task.options)
    except UnhazeError as error:
        reply.write(_STARTED)
        outcome = Failure.of(error)
    else:
        reply.write(_STARTED)
        reply.flush()
        try:
            outcome = perform(isolated.task, dehazer, budget, Attempt())
        except UnhazeError as error:
            outcome = Failure.of(error)
    reply.writelines(encode(outcome))
    reply.flush()
    os._exit(0)
