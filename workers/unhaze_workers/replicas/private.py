"""A Ray cluster of this gateway's own, in a child process that ends with it. Nothing here imports Ray."""

import json
import logging
import os
import secrets
import select
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from unhaze.errors import TemporaryError, UnhazeError

log = logging.getLogger(__name__)

START_SECONDS = 300.0
STOP_SECONDS = 30.0


class RayStartError(UnhazeError):
    code = "ray_unusable"


def private_environment(home: Path) -> dict[str, str]:
    """Variables under which Ray calls nobody and listens on loopback. They must be set before its import."""
    # Without this file Ray asks the clouds' metadata addresses where it is, even with its statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    inherited = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    return inherited | {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, what keeps Linux on loopback too
        # Each replica has one internal port on every interface, which only this guards.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_COLOR_PREFIX": "0",
        # Serve's usual 10 s would be most of a short job.
        "RAY_SERVE_HANDLE_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "1",
    }


class PrivateCluster:
    def __init__(self, url: str, process: "subprocess.Popen[bytes]") -> None:
        self.url, self._process = url, process

    def check(self) -> None:
        """Raises TemporaryError if it has ended."""
        if self._process.poll() is not None:
            raise TemporaryError("the gateway's Ray cluster has ended: restart the gateway")


@contextmanager
def private_cluster(settings: dict[str, Any], replicas: int) -> Iterator[PrivateCluster]:
    """Up to `replicas` of one core each, of which one is ready. Raises RayStartError.

    `settings` are the replicas' `WorkerSettings`, as JSON values.
    """
    if not find_spec("ray"):
        raise RayStartError("--ray local needs Ray. In the unhaze checkout, run: pip install '.[ray]'")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # The name is short, because Ray makes Unix sockets in there, whose paths are limited to 107 bytes.
    with tempfile.TemporaryDirectory(prefix="uh", ignore_cleanup_errors=True) as home:
        process = subprocess.Popen(
            [sys.executable, "-m", "unhaze_workers.replicas.head"],
            env=private_environment(Path(home)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C must not reach it before the gateway has finished its files
        )
        assert process.stdin and process.stdout and process.stderr
        relay = threading.Thread(target=_relay, args=[process.stderr], name="unhaze-ray-log", daemon=True)
        relay.start()
        try:
            with suppress(BrokenPipeError):
                process.stdin.write(
                    json.dumps([settings, replicas, port, str(Path.home()), home]).encode() + b"\n"
                )
            if not (select.select([process.stdout], [], [], START_SECONDS)[0] and process.stdout.read(1)):
                raise RayStartError("Ray did not start: its messages are above")
            yield PrivateCluster(f"http://127.0.0.1:{port}/", process)
        finally:
            process.stdin.close()
            process.stdout.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            process.kill()  # Ray's processes share its fate
            process.wait()
            relay.join(1)


def _relay(output: IO[bytes]) -> None:
    """Ray's lines go through our log, which programs parse."""
    with output:
        for line in output:
            if text := line.decode(errors="replace").rstrip():
                log.warning("%s", text)
