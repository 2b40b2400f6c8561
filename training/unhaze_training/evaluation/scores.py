"""Scores of hazy and dehazed pictures against their clear twins."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from unhaze_training.data.folders import find_pairs, read_pair
from unhaze_training.errors import DatasetError
from unhaze_training.similarity import psnr, ssim

Picture = NDArray[np.uint8]
Metric = Callable[[Tensor, Tensor], Tensor]
# Is shown each pair: its name, and its hazy, dehazed and clear pictures.
Observer = Callable[[str, Picture, Picture, Picture], None]

METRICS: Mapping[str, Metric] = {"psnr": psnr, "ssim": ssim}
KINDS = ("hazy", "dehazed")
SMALLEST_SIDE = 16


@dataclass(frozen=True)
class Scores:
    """For each pair, by name: for the hazy and the dehazed picture, each metric's value."""

    pairs: dict[str, dict[str, dict[str, float]]]

    def means(self, kind: str) -> dict[str, float]:
        rows = [pair[kind] for pair in self.pairs.values()]
        return {
            metric: round(fmean(row[metric] for row in rows), 4)
            for metric in rows[0]
            if all(metric in row for row in rows)
        }


def to_tensor(picture: Picture) -> Tensor:
    return torch.tensor(picture).permute(2, 0, 1)[None] / 255


@torch.no_grad()
def evaluate(
    folder: Path,
    dehaze: Callable[[Picture], Picture],
    metrics: Mapping[str, Metric] = METRICS,
    observers: Sequence[Observer] = (),
) -> Scores:
    """Scores each pair at its own size, in 8-bit RGB. Raises DatasetError."""
    pairs = {}
    for example in tqdm(find_pairs(folder), folder.name, unit="pair", leave=False, disable=None):
        name = (example.hazy or example.clear).relative_to(folder).as_posix()
        hazy, clear = read_pair(example)
        if min(hazy.shape[:2]) < SMALLEST_SIDE:
            raise DatasetError(f"{example.hazy}: too small to score; sides need {SMALLEST_SIDE} pixels")
        dehazed, truth = dehaze(hazy), to_tensor(clear)
        pairs[name] = {
            kind: {key: metric(to_tensor(picture), truth).item() for key, metric in metrics.items()}
            for kind, picture in zip(KINDS, (hazy, dehazed), strict=True)
        }
        for observer in observers:
            observer(name, hazy, dehazed, clear)
    return Scores(pairs)
