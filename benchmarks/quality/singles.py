"""Scores on pictures that are dehazed one at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np

from benchmarks import dark_channel
from benchmarks.quality.subject import VISIBLE, Subject, halved, levels
from unhaze_training.data.folders import find_pairs, pictures, read_pair, read_rgb
from unhaze_training.evaluation.scores import METRICS, to_tensor


def hazy_pictures(data: Path, half: str) -> list[Path]:
    return halved(pictures(data / "hazy") + pictures(data / "hazy_thin"), half)


def verdicts(subject: Subject, data: Path, half: str) -> Iterator[str]:
    """How many clear pictures of unseen sites visibly move, and how many really hazy ones do."""

    def changes(paths: list[Path]) -> dict[Path, float]:
        return {path: levels(subject.dehaze(x), x) for path in paths for x in [read_rgb(path)]}

    clear, hazy = changes(halved(pictures(data / "unseen"), half)), changes(hazy_pictures(data, half))
    moved = [path for path, change in clear.items() if change >= VISIBLE]
    yield f"clear: {len(moved)} of {len(clear)} move by {VISIBLE} levels or more"
    for site in sorted({path.parent for path in moved}):
        own = [change for path, change in clear.items() if path.parent == site]
        count = sum(path.parent == site for path in moved)
        yield f"  {site.name}: {count} of {len(own)}, at worst {max(own):.1f}"
    missed = [path.stem for path, change in hazy.items() if change < VISIBLE]
    yield f"hazy: {len(hazy) - len(missed)} of {len(hazy)} do. Missed: {', '.join(missed) or 'none'}"


def pairs(subject: Subject, data: Path, half: str) -> Iterator[str]:
    """PSNR in dB and SSIM against the clear twins."""
    methods = {"ours": subject.dehaze, "hazy": np.asarray, "dark channel": dark_channel.dehaze}
    for folder in sorted(path for path in (data / "pairs").iterdir() if path.is_dir()):
        examples = {example.hazy: example for example in find_pairs(folder) if example.hazy}
        chosen = [read_pair(examples[path]) for path in halved(list(examples), half)]
        cells = []
        for name, method in methods.items():
            results = [(to_tensor(method(hazy)), to_tensor(clear)) for hazy, clear in chosen]
            psnr, ssim = (fmean(metric(*pair).item() for pair in results) for metric in METRICS.values())
            cells.append(f"{name} {psnr:.2f} / {ssim:.3f}")
        yield f"{folder.name} ({len(chosen)}): {', '.join(cells)}"


def _square(share: float, mask: np.ndarray, rng: np.random.Generator) -> None:
    side = round((mask.size * share) ** 0.5)
    top, left = (rng.integers(length - side) for length in mask.shape)
    mask[top : top + side, left : left + side] = 1


def _stamp(mask: np.ndarray, rng: np.random.Generator) -> None:
    height, width = mask.shape
    text = "2031-06-14 09:41:07  N47.1234 E8.5678"
    cv2.putText(mask, text, (8, height - 10), 0, width / 1400, 1, max(width // 800, 1))


def _propeller(mask: np.ndarray, rng: np.random.Generator) -> None:
    cv2.ellipse(mask, (0, 0), (mask.shape[1] // 5, mask.shape[0] // 25), 25, 0, 360, 1, -1)


# Each mark's shape, and its colour: None for a random one.
MARKS: dict[str, tuple[Callable[[np.ndarray, np.random.Generator], None], tuple[int, int, int] | None]] = {
    "red dot, 0.05%": (partial(_square, 0.0005), (255, 0, 0)),
    "date stamp": (_stamp, (255, 160, 0)),
    "propeller tip": (_propeller, (25, 25, 28)),
    "black square, 2%": (partial(_square, 0.02), (0, 0, 0)),
    "white square, 2%": (partial(_square, 0.02), (255, 255, 255)),
    "any colour, 0.5%": (partial(_square, 0.005), None),
    "any colour, 2%": (partial(_square, 0.02), None),
}


def marks(subject: Subject, data: Path, half: str) -> Iterator[str]:
    """How far a mark on a hazy picture moves all of the result that it does not cover, in levels."""
    moves: dict[str, list[float]] = {name: [] for name in MARKS}
    for path in hazy_pictures(data, half):
        picture, rng = read_rgb(path), np.random.default_rng(list(path.name.encode()))
        plain = subject.dehaze(picture)
        for name, (draw, colour) in MARKS.items():
            mask, marked = np.zeros(picture.shape[:2], np.uint8), picture.copy()
            draw(mask, rng)
            marked[mask > 0] = colour or rng.integers(256, size=3)
            moves[name].append(cv2.mean(cv2.absdiff(subject.dehaze(marked), plain).mean(2), 1 - mask)[0])
    moves["all"] = [move for kind in moves.values() for move in kind]
    for name, kind in moves.items():
        large = sum(move > 6 for move in kind)
        yield f"{name}: mean {fmean(kind):.2f}, worst {max(kind):.1f}, {large} of {len(kind)} over 6"


def size(subject: Subject, data: Path, half: str) -> Iterator[str]:
    """How far the result moves at a quarter of the width and height, in levels."""
    quarter = partial(cv2.resize, dsize=None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    hazy = map(read_rgb, hazy_pictures(data, half))
    moves = [levels(subject.dehaze(quarter(picture)), quarter(subject.dehaze(picture))) for picture in hazy]
    yield f"mean {fmean(moves):.2f}, worst {max(moves):.1f}"
