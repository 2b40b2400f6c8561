"""Builds the views that photo collections lack: open ground, a look to the horizon, a near foreground."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unhaze_training.data.depth import FARTHEST_GROUND, sky_share
from unhaze_training.synthesis.chance import Dice
from unhaze_training.synthesis.clutter import patchwork
from unhaze_training.synthesis.farmland import farmland
from unhaze_training.synthesis.surfaces import with_surfaces
from unhaze_training.synthesis.terrain import terrain

TERRAIN_SHARE = 0.25
FARMLAND_SHARE = 0.05
PATCHWORK_SHARE = 0.04
SURFACE_SHARE = 0.1
TILTED_SHARE = 0.06
NEW_SKY_SHARE = 0.25
FOREGROUND_SHARE = 0.1


class Scene(NamedTuple):
    picture: Tensor  # N×3×S×S
    distance: Tensor  # N×1×S×S, from 0 (near) to 1 (sky)
    has_sky: Tensor  # N×1×1×1
    layered: Tensor  # N×1×1×1, true where something near stands before the rest
    from_orbit: Tensor  # N×1×1×1, true for made-up terrain as a satellite sees it, with no camera's metering


def compose(picture: Tensor, distance: Tensor, has_sky: Tensor) -> Scene:
    dice = Dice(picture)
    picture, distance, has_sky = picture.clone(), distance.clone(), has_sky.view(-1, 1, 1, 1).clone()
    from_orbit = torch.zeros_like(has_sky)
    kinds = (TERRAIN_SHARE, terrain), (FARMLAND_SHARE, farmland), (PATCHWORK_SHARE, patchwork)
    for share, ground in kinds:
        if len(chosen := dice.some(share, ~has_sky)):
            picture[chosen], from_orbit[chosen] = ground(picture[chosen]), ground is terrain
    if len(chosen := dice.some(SURFACE_SHARE, ~has_sky & ~from_orbit)):
        picture[chosen] = with_surfaces(picture[chosen])
    if len(chosen := dice.some(NEW_SKY_SHARE, has_sky)):
        sky = sky_share(distance[chosen])
        picture[chosen] = torch.lerp(picture[chosen], _sky(Dice(sky)), sky)
    near = [x.roll(1, 0) for x in (picture, distance, has_sky)]
    if len(chosen := dice.some(TILTED_SHARE, ~has_sky)):
        picture[chosen], distance[chosen] = _tilted(picture[chosen])
        has_sky[chosen] = True
    layered = torch.zeros_like(has_sky)
    if len(chosen := dice.some(FOREGROUND_SHARE)):
        front, cover = _foreground(*(x[chosen] for x in near))
        picture[chosen] = torch.lerp(picture[chosen], front, cover)
        behind = torch.maximum(distance[chosen], (distance[chosen] * FARTHEST_GROUND).sqrt())
        distance[chosen] = behind * (1 - cover * Dice(cover).uniform(0.5, 1.3).clamp(max=1))
        layered[chosen] = True
    return Scene(picture, distance, has_sky, layered, from_orbit & ~has_sky & ~layered)


def _sky(dice: Dice) -> Tensor:
    """From deep blue, through overcast and dusk, to burnt-out white."""
    _, y = dice.coordinates()
    light = dice.uniform(0.6, 1.15)
    horizon = light * (1 + dice.normal(0.05) * dice.colour(1, 0, -1))
    zenith = light * torch.lerp(dice.colour(0.92, 0.94, 0.97), dice.colour(0.3, 0.55, 1), dice.uniform() ** 2)
    sky = torch.lerp(horizon, zenith, (0.5 - y * dice.uniform(0.3, 0.7)).clamp(0, 1))
    clouds = torch.sigmoid(dice.fractal(1.7) * 2 - dice.uniform(0, 8))
    return torch.lerp(sky, light * dice.uniform(0.8, 1.15), clouds).clamp(max=1)


def _tilted(ground: Tensor) -> tuple[Tensor, Tensor]:
    """Views from straight above, laid out as plains that run to a horizon; and their distances."""
    dice = Dice(ground)
    x, y = dice.coordinates()
    horizon = dice.uniform(-1.3, -0.1) + dice.normal(0.03) * x
    reach = dice.uniform(2.5, 6)
    # 1 along the bottom edge, and `reach` at the horizon.
    away = 1 / torch.lerp(1 / reach, torch.ones_like(reach), ((y - horizon) / (1 - horizon)).clamp(min=0))
    grid = torch.cat([x * away * 0.6, 2 - away * dice.uniform(0.9, 1.5)], 1).permute(0, 2, 3, 1)
    sharp, soft = (
        F.grid_sample(source, grid, padding_mode="reflection", align_corners=False)
        for source in (ground, F.avg_pool2d(ground, 2))
    )
    hills = dice.fractal(1.8)[:, :, :1].abs() * dice.uniform(0, 0.25) ** 2
    sky = ((horizon - hills - y) * dice.size / 2).clamp(0, 1)
    picture = torch.lerp(torch.lerp(sharp, soft, (away / 2 - 1).clamp(0, 1)), _sky(dice), sky)
    return picture, torch.lerp(FARTHEST_GROUND * away / reach, torch.ones_like(sky), sky)


def _foreground(picture: Tensor, distance: Tensor, has_sky: Tensor) -> tuple[Tensor, Tensor]:
    """The scenes as things to stand in front, and what they cover: their own skyline, a ridge, or foliage."""
    dice = Dice(picture)
    x, y = dice.coordinates()
    lowered = torch.cat(torch.broadcast_tensors(x, y - dice.uniform(0.3, 1)), 1).permute(0, 2, 3, 1)
    both = torch.cat([picture, distance], 1)
    front, distance = F.grid_sample(both, lowered, padding_mode="border", align_corners=True).split(3, 1)
    skyline = (1 - sky_share(distance)) * (lowered[:, None, :, :, 1] > -1)
    rough = dice.fractal(dice.uniform(1.2, 2.2), dice.size)
    ridge = y - dice.uniform(-0.3, 0.8) - dice.normal(0.4) * x + dice.uniform(0, 0.2) * rough[:, :, :1]
    foliage = x.abs() * dice.uniform(0, 1) + y * dice.normal(0.5) + 0.25 * rough - dice.uniform(0.6, 1.1)
    cover = (torch.where(dice.chance(0.6), ridge, foliage) * dice.size / 2).clamp(0, 1)
    # What is near is often in shade.
    shade = dice.uniform(0.4, 1.4).clamp(max=1)
    front = shade * torch.where(has_sky, front, picture)
    return front, torch.where(has_sky, skyline, cover)
