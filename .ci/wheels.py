"""Checks that every platform in docs/install.md has a wheel of each dependency. It asks the package index.

.venv/bin/python .ci/wheels.py
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]

# Each system of the page's table, and uv's name for it.
SYSTEMS = {
    "Linux on x86-64": "x86_64-manylinux_2_28",
    "Linux on ARM64": "aarch64-manylinux_2_28",
    "Windows on x86-64": "x86_64-pc-windows-msvc",
    "macOS on Apple silicon": "aarch64-apple-darwin",
    "macOS on Intel": "x86_64-apple-darwin",
}
_ROW = re.compile(r"^\| ([^|]+) \| ([^|]+) \| 3\.(\d+) to 3\.(\d+) \| (yes|no) \|$", re.MULTILINE)


@dataclass(frozen=True)
class Install:
    system: str
    release: str
    python: str
    constraints: str | None = None
    extras: tuple[str, ...] = ("video", "postgres")

    def fault(self) -> str | None:
        """What uv says if there is no set of wheels."""
        command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--only-binary", ":all:"]
        command += ["--python", sys.executable, "--python-version", self.python]
        command += ["--python-platform", SYSTEMS[self.system], "pyproject.toml"]
        command += [f"--extra={extra}" for extra in self.extras]
        command += [f"--constraint={self.constraints}"] if self.constraints else []
        macos = re.match(r"macOS (\d+)", self.release)
        variables = os.environ | ({"MACOSX_DEPLOYMENT_TARGET": f"{macos[1]}.0"} if macos else {})
        ended = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
        return f"{self}\n{ended.stderr}" if ended.returncode else None


def installs() -> Iterator[Install]:
    rows = _ROW.findall((ROOT / "docs/install.md").read_text("utf-8"))
    if {row[0] for row in rows} != set(SYSTEMS):
        sys.exit(f"The table in docs/install.md must have a row for each of {', '.join(SYSTEMS)}")
    for system, release, oldest, newest, is_pinned in rows:
        for minor in range(int(oldest), int(newest) + 1):
            yield Install(system, release, f"3.{minor}")
            if is_pinned == "yes":
                yield Install(system, release, f"3.{minor}", "constraints.txt")
    for release, python in ("JetPack 6", "3.10"), ("JetPack 7", "3.12"):
        yield Install("Linux on ARM64", release, python, "edge/constraints.txt", ("video",))
    for system in "Linux on x86-64", "Linux on ARM64":
        yield Install(system, "the workers' image", "3.11", "constraints.txt", ("ray", "video"))


def main() -> None:
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(Install.fault, installs()))
    if faults := list(filter(None, outcomes)):
        sys.exit("\n".join(faults))
    print(f"All {len(outcomes)} installs need wheels only.")


if __name__ == "__main__":
    main()
