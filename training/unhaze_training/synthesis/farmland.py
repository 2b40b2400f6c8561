"""Made-up fields and orchards. Seen from above they are pale and even, like haze, but crisp."""

import torch
from torch import Tensor

from unhaze_training.synthesis.chance import Dice

SOILS = ((175, 165, 150), (150, 148, 145), (140, 120, 100), (110, 105, 100), (190, 170, 135), (95, 80, 65))
CROPS = ((55, 85, 55), (80, 120, 70), (75, 90, 80), (70, 68, 70), (95, 90, 75), (195, 200, 205))


def farmland(like: Tensor) -> Tensor:
    """One parcel, or two with a track between them; as many and as large as the pictures of `like`."""
    dice = Dice(like)
    beyond = dice.direction() - dice.uniform(0, 2.2)
    ground = torch.where(beyond > 0, _parcel(dice), _parcel(dice))
    track = (1 + (dice.uniform(-0.01, 0.05) - beyond.abs()) * dice.size / 2).clamp(0, 1)
    return torch.lerp(ground, dice.pick(SOILS) / 255 * dice.factor(0.15), track).clamp(0, 1)


def _parcel(dice: Dice) -> Tensor:
    angle = dice.uniform(0, torch.pi)
    # Rows lie from 2.4 to 16 pixels apart.
    pace = torch.pi * dice.size / (2.4 * 6.7 ** dice.uniform() ** 1.5)
    growth, grain = dice.fractal(dice.uniform(1, 2)), dice.fractal(dice.uniform(0, 0.8), dice.size)
    rows = torch.sin(dice.direction(angle) * pace + growth * dice.uniform(0, 0.2))
    plants = torch.sin(dice.direction(angle + torch.pi / 2) * pace * dice.uniform(0.8, 2))
    pattern = rows + plants * dice.chance(0.25) + grain * dice.uniform(0.1, 0.7)
    cover = torch.sigmoid((pattern + growth * dice.uniform(0, 0.3) + dice.normal(0.4)) * dice.uniform(1, 4))
    soil, crop = (dice.pick(colours) / 255 * dice.factor(0.035, 3) for colours in (SOILS, CROPS))
    shadow = 1 - dice.uniform(0, 0.45) * (cover.roll((1, 1), (2, 3)) - cover).clamp(min=0)
    texture = 1 + grain * dice.uniform(0.02, 0.09) + growth * dice.uniform(0, 0.04)
    return torch.lerp(soil, crop, cover * dice.uniform(0.45, 1)) * shadow * texture * dice.factor(0.12)
