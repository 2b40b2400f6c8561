"""The wheel as `.ci/emulators` installed it: for a Jetson under QEMU, and for Windows under Wine."""

import json
import os
import subprocess
from pathlib import Path

from tests.support.edge import Agent
from tests.support.gateway import environment
from tests.support.programs import require_program, skip_unless_ci

CHECKOUT = Path(__file__).parents[2]
INSTALLS = Path(os.environ.get("UNHAZE_EMULATED") or CHECKOUT / ".tools/emulated").resolve()
PATIENCE_SECONDS = 900

_ORIN_CORE = """processor\t: {}
BogoMIPS\t: 62.50
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd42
CPU revision\t: 1

"""


class Machine:
    """`python` is the command that starts its interpreter, with these `variables` and in `folder`."""

    def __init__(self, packages, python, variables, folder):
        _require_this_code(packages)
        self._python, self._variables, self._folder = python, variables, folder

    def path(self, path):
        """What a program there calls one of our paths."""
        return str(path)

    def start(self, *arguments, settings=None, **options):
        variables = environment(**settings or {}) | self._variables
        # With -I it sees neither PYTHONPATH nor the current folder, so only the wheel can be imported.
        words = [self.path(each) if isinstance(each, Path) else str(each) for each in ("-I", *arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([*self._python, *words], env=variables, cwd=self._folder, **pipes | options)

    def python(self, *arguments, status=0):
        """Its standard output and error, once it has ended with that status."""
        with self.start(*arguments) as process:
            try:
                output, errors = (each.decode("latin-1") for each in process.communicate())
            finally:
                process.kill()
        assert (process.returncode, "Traceback" in errors) == (status, False), output + errors
        return output, errors

    def unhaze(self, *arguments, status=0):
        return self.python("-m", "unhaze_cli", *arguments, status=status)

    def records(self, *arguments, status=0):
        """Those of `unhaze run`, by name."""
        output, _ = self.unhaze("run", *arguments, "--json", status=status)
        return {record["name"]: record for record in map(json.loads, output.splitlines())}


class Jetson(Machine):
    """An Orin whose power mode leaves four of eight cores on. `folder` takes the files that say so."""

    def __init__(self, folder):
        home, qemu = INSTALLS / "arm", require_program("qemu-aarch64")
        if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
            skip_unless_ci("a mount namespace cannot be made")
        _describe_cores(folder, present=8, online=4)
        mounts = 'mount --bind "$0/cpu" /sys/devices/system/cpu && mount --bind "$0/cpuinfo" /proc/cpuinfo'
        command = ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', folder]
        command += [qemu, "-cpu", "cortex-a76", "-L", home / "aarch64-conda-linux-gnu/sysroot"]
        command += ["-E", f"LD_LIBRARY_PATH={home}/lib", home / "bin/python3.10"]
        super().__init__(home / "lib/python3.10/site-packages", command, {}, folder)


class Windows(Machine):
    """Windows 10 with a Western code page. Close it, or Wine's server lingers."""

    def __init__(self):
        home, wine = INSTALLS / "windows", require_program("wine")
        variables = {
            "WINEPREFIX": str(INSTALLS / "wine"),
            "WINEPATH": self.path(home / "Library/bin"),
            # Microsoft's C runtime, which Python brings. Wine is not to debug, or fetch Mono and Gecko.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe,winemenubuilder.exe,mscoree,mshtml=d",
            "WINEDEBUG": "-all",
            "LC_ALL": "C.UTF-8",
        }
        drive = INSTALLS / "wine/drive_c"
        super().__init__(home / "Lib/site-packages", [wine, home / "python.exe"], variables, drive)
        Path(variables["WINEPREFIX"]).mkdir(exist_ok=True)
        self.close()  # a run that was killed leaves its server
        # Wine's own processes would otherwise inherit the first program's pipes, and hold them open.
        self._call("wineserver", "--persistent")
        self._call(wine, "winecfg", "-v", "win10")

    def path(self, path):
        return "Z:" + str(path).replace("/", "\\")

    def close(self):
        for order in "--kill", "--wait":  # these reach the server of this WINEPREFIX alone
            self._call("wineserver", order, check=False)

    def _call(self, *command, check=True):
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, env=os.environ | self._variables, check=check, **silent)


class Served(Agent):
    """A command of unhaze that serves, on an emulated machine."""

    start_seconds = PATIENCE_SECONDS

    def __init__(self, machine, *command, **settings):
        super().__init__(**settings)
        self.http.timeout = PATIENCE_SECONDS
        self._machine, self._command = machine, command

    def stop_with(self, number):
        """Its exit status, once it has ended and its output is all in the log."""
        status = self.terminate(number).wait()
        self._copier.wait()
        return status

    def _launch(self, stdout, stderr, **_):
        command = "-m", "unhaze_cli", *self._command, "--port", self.port, "--data-dir", self.data_dir
        # Through a pipe, since under Wine Python does not start with one of our files as its output.
        process = self._machine.start(*command, settings=self.settings, stderr=subprocess.STDOUT)
        with process.stdin, process.stdout:
            self._copier = subprocess.Popen(["cat"], stdin=process.stdout, stdout=stdout, stderr=stderr)
        return process


def _describe_cores(folder, present, online):
    """On these files, ONNX Runtime 1.23 aborts as it does on the board. Without the topology it does not."""
    everyone, running = f"0-{present - 1}", f"0-{online - 1}"
    files = {"possible": everyone, "present": everyone, "kernel_max": 255}
    files |= {"online": running, "offline": f"{online}-{present - 1}"}
    files |= {f"cpu{core}/online": int(core < online) for core in range(present)}
    topology = {"physical_package_id": 0, "core_siblings_list": running, "cluster_cpus_list": running}
    for core in range(online):
        files |= {f"cpu{core}/topology/{name}": value for name, value in topology.items()}
    for name, value in files.items():
        (folder / "cpu" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "cpu" / name).write_text(f"{value}\n")
    (folder / "cpuinfo").write_text("".join(map(_ORIN_CORE.format, range(online))))


def _require_this_code(packages):
    """An install of older code would pass for changes that it has never seen."""
    if not (packages / "unhaze").is_dir():
        skip_unless_ci(f"unhaze is not installed in {packages}: run .ci/emulators")
    for package in (CHECKOUT / "unhaze", *CHECKOUT.glob("*/unhaze_*")):
        for source in package.rglob("*.py"):
            installed = packages / source.relative_to(package.parent)
            if not installed.exists() or installed.read_bytes() != source.read_bytes():
                skip_unless_ci(f"{source.name} has changed since the wheel was built: run .ci/emulators")
