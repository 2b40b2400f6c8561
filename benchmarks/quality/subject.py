"""The model that is scored, reached as a user reaches it, and the halves that it is scored on."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import unhaze
from unhaze.models.repository import Model

# In each folder, in the order of the names, the first, third and so on are for tuning.
HALVES = {"tuning": slice(0, None, 2), "set-aside": slice(1, None, 2), "all": slice(None)}
# A picture that moves by less than this, in levels of 255, looks the same.
VISIBLE = 3


@dataclass(frozen=True)
class Subject:
    model: Model
    repository: Path

    def dehaze(self, picture: np.ndarray) -> np.ndarray:
        model = self.model
        return unhaze.dehaze(picture, model.name, version=model.version, model_repository=self.repository)

    def run(self, source: Path, target: Path) -> None:
        """`unhaze run` on a folder, with its default settings."""
        choice = ["--model", self.model.name, "--model-version", self.model.version]
        call = [sys.executable, "-m", "unhaze_cli", "run", source, target, *choice]
        call += ["--model-repository", self.repository]
        done = subprocess.run(list(map(str, call)), capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"unhaze run failed on {source}: {done.stderr}")


def halved(paths: Sequence[Path], half: str) -> list[Path]:
    """That half of each folder's files."""
    folders = sorted({path.parent for path in paths})
    return [
        path for folder in folders for path in sorted(p for p in paths if p.parent == folder)[HALVES[half]]
    ]


def levels(a: np.ndarray, b: np.ndarray) -> float:
    """The mean difference, in levels of 255."""
    return float(np.abs(a.astype(np.float32) - b).mean())


def psnr(a: np.ndarray, b: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.square(a.astype(np.float32) - b).mean()))
