"""Scores on whole flights, through `unhaze run`."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.quality.camera import save_like, through_haze
from benchmarks.quality.subject import Subject, halved, levels
from unhaze_training.data.folders import pictures, read_rgb

LATE_TRANSMISSIONS = (0.6, 0.8)


def flights(subject: Subject, data: Path, half: str) -> Iterator[str]:
    """Each frame's change in levels, or a dot where it is copied. A flight is always run whole."""
    for flight in sorted(path for path in (data / "flights").iterdir() if path.is_dir()):
        yield f"{flight.name}: {_changes(subject, flight, half)}"
        for transmission in LATE_TRANSMISSIONS if flight.name.startswith("clear") else ():
            frames, rng = pictures(flight), np.random.default_rng(0)
            clear = len(frames) * 2 // 3
            with TemporaryDirectory() as folder:
                for frame in frames[:clear]:
                    shutil.copy(frame, folder)
                for frame in frames[clear:]:
                    save_like(frame, through_haze(read_rgb(frame), transmission, rng), Path(folder))
                yield f"  last third at {transmission}: {_changes(subject, Path(folder), half)}"


def _changes(subject: Subject, flight: Path, half: str) -> str:
    with TemporaryDirectory() as folder:
        subject.run(flight, Path(folder))
        both = [(frame, Path(folder, frame.name)) for frame in halved(pictures(flight), half)]
        changes = [
            "·" if a.read_bytes() == b.read_bytes() else f"{levels(read_rgb(a), read_rgb(b)):.0f}"
            for a, b in both
        ]
    return f"{len(changes) - changes.count('·')} of {len(changes)} rewritten: {' '.join(changes)}"
