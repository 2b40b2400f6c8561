"""Made-up open ground and water, which photo collections lack and which is easily taken for haze."""

import torch
from torch import Tensor

from unhaze_training.synthesis.chance import Dice, standardise
from unhaze_training.synthesis.clutter import with_boulders

# Two colours of each kind of ground, between which it varies, and the strongest relief that it shows.
GROUNDS = (
    ((235, 205, 150), (205, 170, 115), 0.10),  # dunes
    ((245, 205, 165), (205, 150, 105), 0.12),  # red desert
    ((225, 195, 145), (200, 175, 135), 0.06),  # a sand sheet
    ((205, 190, 165), (165, 150, 125), 0.12),  # beach
    ((165, 140, 105), (100, 80, 60), 0.45),  # dry hills
    ((135, 120, 100), (70, 65, 50), 0.50),  # rock
    ((125, 100, 75), (85, 65, 50), 0.25),  # bare field
    ((105, 105, 70), (45, 65, 40), 0.45),  # scrub
    ((60, 90, 50), (25, 55, 30), 0.35),  # forest
    ((115, 140, 70), (70, 105, 50), 0.20),  # grass
    ((100, 160, 50), (45, 105, 40), 0.15),  # plants in false colour
    ((85, 115, 170), (55, 85, 145), 0.04),  # open sea
    ((25, 50, 110), (10, 25, 65), 0.15),  # deep sea
    ((45, 110, 120), (20, 60, 70), 0.10),  # coastal water
    ((240, 243, 248), (205, 215, 235), 0.08),  # snow
    ((248, 248, 250), (165, 185, 215), 0.10),  # drifts with blue shade
)


def terrain(like: Tensor) -> Tensor:
    """Sunlit landscapes, as many and as large as the pictures of `like`."""
    dice = Dice(like)
    kind = dice.pick([[*light, *dark, relief] for light, dark, relief in GROUNDS])
    light, dark, relief = kind.split([3, 3, 1], 1)
    height = dice.fractal(dice.uniform(1.7, 2.5), dice.size)
    ridges = torch.lerp(height, -(height * dice.uniform(1, 4)).sin().abs(), dice.uniform())
    down, across = torch.gradient(ridges, dim=(2, 3))
    sun = dice.uniform(0, 2 * torch.pi)
    shading = torch.tanh(standardise(across * sun.cos() + down * sun.sin()) * 0.7) * 1.5
    cover = dice.fractal(dice.uniform(0.9, 1.8), dice.size) + height * dice.normal(0.6)
    share = torch.sigmoid(cover * dice.uniform(0.1, 1.5) + dice.normal(1))
    albedo = torch.lerp(light * dice.factor(0.04, 3), dark * dice.factor(0.04, 3), share) / 255
    ground = (albedo * (1 + relief * dice.uniform(0.25, 1.2) * shading)).clamp(0, 1)
    if len(strewn := dice.some(torch.where(light.amin(1, keepdim=True) > 200, 0.7, 0.2))):
        ground[strewn] = with_boulders(ground[strewn])
    return ground
