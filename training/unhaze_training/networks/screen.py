"""Finds marks, the things that are not behind the haze: captions, logos, a propeller, glare.

One black letter in a hazy frame would otherwise prove the air clear, as a deep shadow does.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhaze_training.networks.cells import Levels
from unhaze_training.networks.layers import upsample


class Screen(nn.Module):
    """Gives the log-odds, N×1×h×w, that a cell holds part of a mark."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Conv2d(16, 16, 1)
        self.middle = nn.Conv2d(16, 16, 3, 2, 1)
        self.coarse = nn.Sequential(
            nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1), nn.ReLU()
        )
        self.whole = nn.Sequential(nn.Conv2d(64, 32, 1), nn.ReLU(), nn.Conv2d(32, 32, 1))
        self.to_middle = nn.Conv2d(32, 16, 1)
        self.mix = nn.Conv2d(16, 16, 3, padding=1)
        self.out = nn.Sequential(nn.Conv2d(16, 16, 1), nn.ReLU(), nn.Conv2d(16, 1, 1))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=1)

    def forward(self, levels: Levels) -> Tensor:
        mean, high, low = levels
        centre, spread = levels.centre_and_spread()
        features = [
            (mean - 0.5) * 4,
            torch.log(high - low + 0.004) + 3,
            torch.log(levels.chroma() + 0.01) + 2.5,
            torch.tanh((low - centre) / (8 * spread)) * 4,
            torch.tanh((high - centre) / (8 * spread)) * 4,
            torch.tanh((mean - mean.mean(1, keepdim=True) - centre + centre.mean(1, keepdim=True)) * 6) * 4,
        ]
        fine = F.relu(self.fine(torch.cat(features, 1)))
        middle = F.relu(self.middle(fine))
        coarse = self.coarse(middle)
        pooled = [F.adaptive_avg_pool2d(level, 1) for level in (fine, middle, coarse)]
        coarse = F.relu(coarse + self.whole(torch.cat(pooled, 1)))
        middle = self.mix(F.relu(middle + upsample(self.to_middle(coarse), 2)))
        # Marks are rare, so an untrained screen starts by trusting everything.
        return self.out(F.relu(fine + upsample(middle, 2))) - 5


def trust_in(marked: Tensor) -> Tensor:
    """0 on and beside the cells that are likely marked, and exactly 1 well away from any."""
    return 1 - F.max_pool2d((marked / 2 + 1).clamp(0, 1), 3, 1, 1)


def mended(levels: Levels, trust: Tensor) -> Levels:
    """Cells without trust take the mean of the trusted ones around them."""
    stack = torch.cat(levels, 1)
    # The small constant lets a picture without any trusted cell stand for itself.
    weight = trust + 0.002
    total, count = (F.avg_pool2d(F.avg_pool2d(x, 4), 5, 1, 2) for x in (stack * weight, weight))
    around = upsample(total / count, 4)
    return Levels(*(around + trust * (stack - around)).chunk(3, 1))
