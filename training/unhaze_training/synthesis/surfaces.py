"""Made-up roofs, walls, silt and muddy water. They are as pale and smooth as haze, but have edges."""

import torch
from torch import Tensor

from unhaze_training.synthesis.chance import Dice

COLOURS = (
    (205, 205, 208),  # a metal roof
    (225, 220, 210),  # plaster
    (150, 148, 145),  # concrete
    (165, 158, 148),  # silt
    (160, 140, 115),  # flood water
    (110, 115, 105),  # a still river
    (125, 145, 90),  # pasture
    (105, 105, 108),  # asphalt
)


def with_surfaces(picture: Tensor) -> Tensor:
    """Lays two of them over each picture, with straight sides or a winding shore."""
    dice = Dice(picture)
    shore, grain = dice.fractal(2), dice.fractal(dice.uniform(0.5, 1.5), dice.size)
    for _ in range(2):
        angle = dice.uniform(0, 2 * torch.pi)
        inside = torch.minimum(
            dice.direction(angle) - dice.uniform(-0.5, 0.6),
            dice.direction(angle + torch.pi / 2) - dice.uniform(-1.5, 0.3),
        )
        inside = inside + shore * dice.chance(0.5) * dice.uniform(0, 0.25)
        cover = (inside * dice.size / 2 / 8 ** (dice.uniform() ** 3)).clamp(0, 1)
        light = 1 + dice.direction() * dice.uniform(0, 0.2) + (grain + shore) * dice.uniform(0.003, 0.03)
        colour = dice.pick(COLOURS) / 255 * dice.factor(0.12) * dice.factor(0.02, 3)
        picture = torch.lerp(picture, colour * light, cover)
    return picture.clamp(0, 1)
