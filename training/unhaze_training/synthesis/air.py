"""The haze itself: how much lies where, its colour, and how it mixes with the scene."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unhaze_training.data.depth import sky_share
from unhaze_training.networks.fast import MAX_DEPTH
from unhaze_training.synthesis.chance import Dice
from unhaze_training.synthesis.layout import Scene

CLEAR_SHARE = 0.23
PATCHY_SHARE = 0.4
FOG_SHARE = 0.22
LINEAR_SHARE = 0.06
# Targets keep the haze beyond this optical depth: what lies behind it is lost in the noise.
RECOVERABLE = MAX_DEPTH
GAMMA = 2.2


class Weather(NamedTuple):
    depth: Tensor  # N×3×S×S optical depth
    airlight: Tensor  # N×3×S×S
    hazy: Tensor  # N×1×1×1, false where the air is clear
    sky: Tensor  # N×1×S×S, 1 in a sky that is all airlight, with nothing behind it to recover


def draw_weather(scene: Scene) -> Weather:
    dice, has_sky = Dice(scene.distance), scene.has_sky
    oblique = dice.chance(torch.where(has_sky | scene.layered, 0.85, 0.08))
    fog = oblique & dice.chance(FOG_SHARE)
    # With a foreground close by, only the distance is hazy.
    close = oblique & dice.chance(torch.where(scene.layered, 0.55, 0.1))
    patchy = ~oblique & dice.chance(PATCHY_SHARE)
    smooth = dice.fractal(dice.uniform(2.2, 3.5))

    even = dice.uniform(0.25, 1.5) * torch.exp(smooth * 0.25 * dice.uniform() ** 2)
    cover = dice.uniform(0.2, 1.9)
    # From one bank across the whole picture to a field of separate puffs.
    blobs = dice.uniform(0, 7) * dice.chance(0.7)
    puffs = dice.fractal(dice.uniform(1.6, 2.8) + blobs * dice.uniform(0, 0.5), blobs=blobs)
    cloud = cover * torch.exp(puffs * dice.uniform(0.15, 0.6) / cover**0.35)
    cloud = (cloud - dice.chance(0.25) * dice.uniform(0, 0.5) * cloud.mean((2, 3), keepdim=True)).clamp(min=0)
    receding = _by_distance(dice, scene, fog, close) * torch.exp(smooth * dice.uniform(0, 0.35))
    depth = torch.where(oblique, receding, torch.where(patchy, cloud, even))

    # Blue is scattered most in fine haze; fog and cloud treat all colours alike.
    wavelengths = dice.colour(610 / 550, 1, 465 / 550)
    spectrum = wavelengths ** -(dice.chance(0.35) * dice.uniform(0, 1.2) * (1 + oblique))
    hazy = ~dice.chance(CLEAR_SHARE)
    bright = dice.chance(torch.where(patchy, 0.8, torch.where(has_sky | oblique, 0.85, 0.15)))
    # Under a veil that fills the frame, a camera's metering usually leaves the airlight mid-grey.
    grey = dice.uniform(0.4, 0.7) + 0.06 * depth.mean((2, 3), keepdim=True).clamp(max=1.5)
    light = torch.where(bright, dice.uniform(0.78, 1), grey)
    light = torch.where(fog, dice.uniform(0.55, 1.05) * _glow(dice), light)
    cast = (0.02 + dice.normal(0.045)) * dice.colour(-1, 0, 1) + dice.normal(0.024, 3)
    airlight = light * (1 + cast * torch.where(dice.chance(torch.where(patchy, 0.85, 0.35)), 1, 0.1))
    sky = sky_share(scene.distance) * has_sky * (fog | close)
    return Weather(depth * spectrum * hazy, airlight.clamp(max=1), hazy, sky)


def _glow(dice: Dice) -> Tensor:
    """Fog is brighter toward the sky and around the sun, and not all of one colour."""
    x, y = dice.coordinates()
    from_sun = (x - dice.uniform(-1, 1)) ** 2 + (y - dice.uniform(-1.2, -0.4)) ** 2
    halo = 1 - dice.uniform(0, 0.6) ** 2 * (1 - torch.exp(-from_sun / dice.uniform(0.5, 2)))
    tint = 1 + dice.normal(0.012, 3) * dice.direction()
    return halo * tint * (1 - dice.uniform(0, 0.35) * (y + 1) / 2)


def _by_distance(dice: Dice, scene: Scene, fog: Tensor, close: Tensor) -> Tensor:
    """From light haze that grows toward the horizon, to fog that swallows it."""
    blurred = F.interpolate(F.adaptive_avg_pool2d(scene.distance, 16), dice.size, mode="bilinear")
    distance = torch.where(dice.chance(0.4) & ~fog & ~scene.layered, blurred, scene.distance)
    # Fog also makes a sky of its own, out of the farthest ground.
    distance = torch.where(fog & dice.chance(0.5), (distance * dice.uniform(1.2, 1.7)).clamp(max=1), distance)
    farthest = torch.where(fog, dice.uniform(1.2, 4), dice.uniform(0.2, 1.3))
    nearest = torch.where(fog, dice.uniform(0, 0.3), dice.uniform(0.25, 0.95))
    foreground = dice.uniform(0.1, 0.35) * close
    distance, nearest = (distance - foreground) / (1 - foreground), nearest * ~close
    farthest = farthest + close * dice.uniform(0.3, 1)
    shape = nearest + (1 - nearest) * distance.clamp(min=1e-3) ** dice.factor(0.3)
    # Fog hides the sky altogether, so nothing is to be recovered there.
    sky = 1 + fog * (distance - 0.85).clamp(min=0) * 20
    return farthest * shape * sky


def scatter(clear: Tensor, weather: Weather) -> tuple[Tensor, Tensor]:
    """I = J·t + A·(1 − t), on stored values or in linear light. Returns the hazy picture and its target."""
    dice = Dice(clear)
    # The same veil looks much denser when it is added in linear light, so it is thinned to match.
    linear = dice.chance(LINEAR_SHARE)
    gamma, thinning = torch.where(linear, GAMMA, 1), torch.where(linear, 0.6, 1)
    scene, airlight = clear**gamma, weather.airlight**gamma

    def through(depth: Tensor) -> Tensor:
        return torch.lerp(airlight, scene, torch.exp(-depth * thinning)).clamp(min=0) ** (1 / gamma)

    hazy, target = through(weather.depth), through((weather.depth - RECOVERABLE).clamp(min=0))
    return hazy, torch.lerp(target, hazy, weather.sky)
