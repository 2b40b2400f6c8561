"""Finds the examples in the README and docs/, and says which of them cannot be run by a test."""

import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

import click

from unhaze_cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

PROGRAMS = "unhaze", "curl", "export", "mkdir", "cp", "ls", "cat"
"""A shell line that starts with one of these is run, unless NOT_RUN has a reason against it."""

NOT_RUN = {
    r"^(sudo|sudoedit|systemctl|journalctl|\./build\.sh) ": "it installs or inspects a service, as root",
    r"^(docker|helm|kubectl|buildah|serve deploy|ray) |> \.env": "it needs containers or a cluster",
    r"^(make|pip|uv|micromamba|git|cd|py|\.venv\S+|python3? -m (venv|pip)) ": "it sets up a checkout",
    r"^(locust|torchrun|python -m (benchmarks|loadtest|fuzz))": "it measures or trains for minutes",
    r"^unhaze (train|export|evaluate) |my-models": "it trains for minutes; tests/training covers the steps",
    r"^tritonserver |--triton|--provider (tensorrt|cuda)": "it needs a GPU or a Triton server",
    r"--ray|UNHAZE_RAY|AWS_\w+=": "it needs a Ray cluster, or the reader's own S3",
    r"--stream": "it needs a camera",
    r"(https?|rtsp|postgresql)://(?!127\.0\.0\.1:8000)": "it names a machine that only the reader has",
    r"[ =]/(media|mnt|etc|var|opt|models)\b": "it names a folder that only the reader has",
    r"^unhaze .*\w\|\w": "it is a synopsis of several commands",
    r"standardwebhooks|sys\.argv": "it is a fragment, or takes arguments; tests/jobs and tests/api cover it",
}
"""A pattern for each kind of example that is only parsed, and why."""

_BLOCKS = re.compile(
    r"^ *```(?P<language>\w*)[^\n]*\n(?P<fenced>(?s:.*?))^ *```|(?<=\n\n)(?P<indented>(?: {4}.*\n)+)", re.M
)
_VARIABLES = r"^(?:[A-Z_0-9]+=\S* +)*"


@dataclass(frozen=True)
class Example:
    """A block of Python, or one shell command."""

    is_python: bool
    text: str

    @property
    def command(self):
        return re.sub(_VARIABLES, "", self.text)

    @property
    def why_not_run(self):
        return next((why for pattern, why in NOT_RUN.items() if re.search(pattern, self.command)), None)

    @property
    def is_run(self):
        return not self.why_not_run and (self.is_python or self.command.split()[0] in PROGRAMS)


def examples_of(page):
    """Indented blocks also hold diagrams and HTTP, so a line there counts if it starts as a command does."""
    for block in _BLOCKS.finditer(page.read_text("utf-8")):
        text = textwrap.dedent(block["fenced"] or block["indented"] or "")
        if block["language"] == "python":
            yield Example(True, text)
        elif block["language"] in (None, "", "sh", "bash", "shell"):
            text = re.sub(r"(?s)^for .*?done", lambda loop: loop[0].replace("\n", " "), text)
            for line in re.sub(r" *\\\n *", " ", text).splitlines():
                example = Example(False, re.sub(r"(^|\s+)#.*", "", line).strip())
                if example.text and (block["language"] or example.is_run or example.why_not_run):
                    yield example


def find_command(words):
    """The subcommand of `unhaze` that the words start with, and the rest of them."""
    command = main
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        name, *words = words
        command = command.get_command(None, name)
        assert command, f"there is no command {name}"
    return command, words


def parse_unhaze_line(line):
    """Raises if a line that calls `unhaze` names a command or flag that there is not."""
    if called := re.search(rf"(?:{_VARIABLES}|/bin/)unhaze (.*)", re.sub(r"[][]", "", line)):
        first, *rest = shlex.split(re.split(r" [|>&]", called[1])[0])
        for second in rest[0].split("|") if rest else [None]:
            command, arguments = find_command([first, *filter(None, [second]), *rest[1:]])
            command.make_parser(click.Context(command)).parse_args(arguments)
