"""A small file system that a test can really fill."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.programs import require_program, skip_unless_ci


class SmallDisk:
    """A tmpfs in a mount namespace of its own, so that nothing stays mounted after a test that is killed.

    A command that starts with `enter` finds it at `inside`. This process finds it at `outside`.
    """

    def __init__(self, pid, inside):
        self.enter = ["nsenter", f"--target={pid}", "--mount"]
        self.inside, self.outside = inside, Path(f"/proc/{pid}/root{inside}")

    def free(self):
        status = os.statvfs(self.outside)
        return status.f_bavail * status.f_frsize

    def fill(self):
        """Takes every byte that is left, as another program might."""
        with (self.outside / "filler").open("ab", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(64 * 1024))
        assert self.free() == 0


@contextmanager
def small_disk(folder, size):
    require_program("nsenter")
    script = 'mount -t tmpfs -o size="$1" tmpfs "$0" && echo mounted && read -r _'
    command = [require_program("unshare"), "--mount", "sh", "-c", script, folder, str(size)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            skip_unless_ci("this user cannot mount a tmpfs")
        yield SmallDisk(holder.pid, folder)
