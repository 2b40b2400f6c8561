"""Made-up things that belong to the scene, though they are as dark or as gaudy as marks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unhaze_training.synthesis.chance import Dice


def with_boulders(ground: Tensor) -> Tensor:
    """Strews rocks, bushes or trees over open ground. Unlike marks they are many, and the haze dims them."""
    dice = Dice(ground)
    seeds = dice.fractal(dice.uniform(5, 9), dice.size // 2, blobs=dice.uniform(14, 45))
    cover = ((seeds - dice.uniform(1.6, 2.6)) * dice.uniform(4, 20)).clamp(0, 1)
    colour = dice.uniform(0.04, 0.25) * dice.factor(0.15, 3)
    return torch.lerp(ground, colour.expand_as(ground), cover)


def patchwork(like: Tensor) -> Tensor:
    """Plots, roofs or containers in strong colours, with deep shadows; as many and as large as `like`."""
    dice = Dice(like)
    angle, plots = dice.uniform(0, torch.pi) * dice.chance(0.6), 16
    grid = torch.cat([dice.direction(angle), dice.direction(angle + torch.pi / 2)], 1) * dice.uniform(
        0.2, 1, 2
    )
    palette = dice.uniform(0.05, 0.3, 3) + torch.rand_like(like[:, :, :plots, :plots]) * dice.uniform(
        0.3, 0.7
    )
    colours = F.grid_sample(palette, grid.permute(0, 2, 3, 1), "nearest", "reflection", align_corners=False)
    relief = dice.fractal(dice.uniform(2, 6), dice.size // 2, blobs=dice.uniform(6, 40))
    light = (dice.uniform(0.6, 1) + relief * dice.uniform(0.3, 0.7)).clamp(0.03, 1.2)
    grain = 1 + torch.randn_like(light) * dice.uniform(0, 0.12)
    return (colours * light * grain).clamp(0, 1)
