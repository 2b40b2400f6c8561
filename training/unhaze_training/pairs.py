"""What a training step is given."""

from typing import NamedTuple

import torch
from torch import Tensor

from unhaze_training.networks.cells import CELL


class Pairs(NamedTuple):
    hazy: Tensor  # N×3×S×S, in 0..1
    target: Tensor  # the same
    # What only synthesis can tell, for each of `fast`'s cells: N×1×S/4×S/4.
    depth: Tensor  # the true optical depth
    known: Tensor  # 1 where that depth could be seen in the picture, and 0 where not
    sky: Tensor  # 1 in open sky that is to be left as it is

    @classmethod
    def plain(cls, hazy: Tensor, target: Tensor) -> "Pairs":
        nothing = torch.zeros_like(hazy[:, :1, ::CELL, ::CELL])
        return cls(hazy, target, nothing, nothing, nothing)

    def split(self, size: int) -> list["Pairs"]:
        return [Pairs(*parts) for parts in zip(*(part.split(size) for part in self), strict=True)]
