"""`fast` sees a picture as 4×4 cells: their levels, extremes, colour and texture."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CELL = 4


class Levels(NamedTuple):
    """Of each cell and channel, N×3×h×w."""

    mean: Tensor
    high: Tensor
    low: Tensor

    @classmethod
    def of(cls, picture: Tensor) -> "Levels":
        return cls(F.avg_pool2d(picture, CELL), F.max_pool2d(picture, CELL), -F.max_pool2d(-picture, CELL))

    def centre_and_spread(self) -> tuple[Tensor, Tensor]:
        centre = self.mean.mean((2, 3), keepdim=True)
        # Mean deviation, not variance: one small bright object hardly moves it.
        return centre, (self.mean - centre).abs().mean((1, 2, 3), keepdim=True) + 0.01

    def chroma(self) -> Tensor:
        red, green, blue = self.mean.chunk(3, 1)
        return red.maximum(green).maximum(blue) - red.minimum(green).minimum(blue)


class Cells(nn.Module):
    """What each cell says about haze."""

    WIDTH = 32

    def __init__(self) -> None:
        super().__init__()
        self.texture = nn.Conv2d(3, self.WIDTH - 18, CELL, CELL, bias=False)

    def forward(self, picture: Tensor, levels: Levels, trust: Tensor) -> Tensor:
        """Where `trust` is 0 the picture is not looked at, and only `levels` count."""
        mean, high, low = levels
        centre, spread = levels.centre_and_spread()
        red, green, blue = low.chunk(3, 1)
        flat = F.conv2d(mean - centre, self.texture.weight.sum((2, 3), keepdim=True))
        texture = flat + trust * (self.texture(picture - centre) - flat)
        features = [
            *((level - 0.5) * 4 for level in levels),
            torch.log(high - low + 0.01) + 2.5,
            torch.log(red.minimum(green).minimum(blue) + 0.03) + 1.5,
            torch.log(levels.chroma() + 0.01) + 2.5,
            (mean.mean(1, keepdim=True) - mean[:, 1:2]) * 16,
            torch.tanh((mean - centre) / (3 * spread)) * 3,
            torch.tanh(texture / spread),
        ]
        return torch.cat(features, 1)
