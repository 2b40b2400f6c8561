"""The haze itself: how much lies where, its colour, and how it mixes with the scene."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unhaze_training.data.depth import sky_share
from unhaze_training.networks.cells import CELL
from unhaze_training.synthesis.chance import Dice, power
from unhaze_training.synthesis.layout import Scene

PATCHY_SHARE = 0.4
FOG_SHARE = 0.22
# Of the patchy skies, these have only small, thin clouds.
WISP_SHARE = 0.22
# Of the even veils, the patchy ones and the haze by distance, these are made as a camera sees them: in linear
# light.
LINEAR_SHARES = (0.42, 0.25, 0.12)
# Of those even veils, these are dense and metered down. Were they rarer, they would pass for flat ground.
DENSE_SHARE = 0.33
# Targets keep the haze beyond this optical depth: what lies behind it is lost in the noise.
RECOVERABLE, RECOVERABLE_IN_FOG = 2.3, 1.7
# They also keep these shares of any depth. Removing too much crushes shadows for good; and with all of a
# grey fog gone, a town looks dark and takes on any cast.
KEPT_OF_VEIL, KEPT_OF_CLOUD, KEPT_OF_FOG = 0.02, 0.08, 0.25


class Weather(NamedTuple):
    depth: Tensor  # N×3×S×S optical depth
    airlight: Tensor  # N×3×S×S
    hazy: Tensor  # N×1×1×1, false where the air is clear
    sky: Tensor  # N×1×S×S, 1 in a sky that is all airlight, with nothing behind it to recover
    kept: Tensor  # N×3×S×S, the optical depth that the target keeps
    gamma: Tensor  # N×1×1×1, the power of the stored values in which light mixes: 1, or the camera's curve
    metering: Tensor  # N×1×1×1, how far the camera darkens the haze's added light away, from 0 to 1
    oblique: Tensor  # N×1×1×1, true where the haze grows with distance
    fog: Tensor  # N×1×1×1, true where it hides the sun and the sky


def draw_weather(scene: Scene, hazy: Tensor) -> Weather:
    dice, has_sky = Dice(scene.distance), scene.has_sky
    oblique = dice.chance(torch.where(has_sky | scene.layered, 0.8, 0.08))
    fog = oblique & dice.chance(FOG_SHARE)
    # With a foreground close by, only the distance is hazy.
    close = oblique & dice.chance(torch.where(scene.layered, 0.55, 0.1))
    patchy = ~oblique & dice.chance(PATCHY_SHARE - 0.15 * scene.from_orbit)
    smooth = dice.fractal(dice.uniform(2.2, 3.5))

    even = dice.uniform(0.12, 1.5) * torch.exp(smooth * 0.25 * dice.uniform() ** 2)
    cover = dice.uniform(0.12, 1.9)
    # From one bank across the whole picture to a field of separate puffs.
    blobs = dice.uniform(0, 7) * dice.chance(0.7)
    puffs = dice.fractal(dice.uniform(1.6, 2.8) + blobs * dice.uniform(0, 0.5), blobs=blobs)
    cloud = cover * torch.exp(puffs * dice.uniform(0.15, 0.6) / cover**0.35)
    cloud = (cloud - dice.chance(0.25) * dice.uniform(0, 0.5) * cloud.mean((2, 3), keepdim=True)).clamp(min=0)
    wisps = patchy & dice.chance(WISP_SHARE)
    tufts = dice.fractal(dice.uniform(1.8, 3), blobs=dice.uniform(1, 12)) + smooth * dice.uniform(0, 0.8)
    tufts = dice.uniform(0, 0.2) + F.softplus(tufts * 2 - dice.uniform(0, 2)) * dice.uniform(0.04, 0.25)
    cloud = torch.where(wisps, tufts, cloud)
    of_veils, of_cloud, by_distance = LINEAR_SHARES
    linear = dice.chance(torch.where(oblique, by_distance, torch.where(patchy, of_cloud, of_veils)))
    linear = linear & ~scene.from_orbit
    # Smoke in a street or a room is never quite even.
    even = even * torch.exp(smooth * linear * dice.chance(0.4) * dice.uniform(0, 0.4))
    receding = _by_distance(dice, scene, fog, close) * torch.exp(smooth * dice.uniform(0, 0.35))
    depth = torch.where(oblique, receding, torch.where(patchy, cloud, even))

    # Blue is scattered most in fine haze; fog and cloud treat all colours alike.
    wavelengths = dice.colour(610 / 550, 1, 465 / 550)
    spectrum = wavelengths ** -(
        dice.chance(0.35 - 0.2 * scene.from_orbit) * dice.uniform(0, 1.2) * (1 + oblique)
    )
    # The same veil looks much denser when it is added in linear light, so it is thinned to match.
    depth = depth * torch.where(linear, dice.uniform(0.45, 1.05), 1)
    dense = linear & ~oblique & ~patchy & dice.chance(DENSE_SHARE)
    depth = depth * torch.where(dense, dice.uniform(0.8, 1.4) / depth.mean((2, 3), keepdim=True), 1) * hazy
    metered = (dense | dice.chance(torch.where(fog, 0.75, torch.where(linear, 0.7, 0.02)))) & hazy
    bright = metered | dice.chance(
        torch.where(patchy, 0.75, torch.where(oblique, 0.92, 0.35 * ~scene.from_orbit))
    )
    # Under a veil that fills the frame, the airlight is usually mid-grey, or a little above the scene.
    # It is brighter where the veil is denser.
    grey = dice.uniform(0.3, 0.46) + 0.22 * depth.mean((2, 3), keepdim=True).clamp(max=1.5)
    above = (scene.picture.mean((1, 2, 3), keepdim=True) + dice.uniform(0.04, 0.3)).clamp(0.35, 0.9)
    light = torch.where(
        bright,
        dice.uniform(0.78, 1),
        torch.where(dice.chance(0.15 * ~scene.from_orbit + 0.6 * linear), above, grey),
    )
    light = torch.where(fog, dice.uniform(0.75, 1.05) * _glow(dice), light)
    cast = (0.02 + dice.normal(0.045)) * dice.colour(-1, 0, 1) + dice.normal(0.024, 3)
    cast = cast + fog * dice.uniform(0, 0.04) * dice.colour(-0.7, 1, -0.3)
    airlight = light * (
        1
        + cast
        * torch.where(dice.chance(torch.where(patchy | fog, 0.8, 0.4 - 0.3 * scene.from_orbit)), 1, 0.1)
    )
    sky = sky_share(scene.distance) * has_sky * (fog | close)
    depth = depth * spectrum
    share = torch.where(oblique, fog * KEPT_OF_FOG, torch.where(patchy, KEPT_OF_CLOUD, KEPT_OF_VEIL))
    kept = torch.maximum(depth - torch.where(fog, RECOVERABLE_IN_FOG, RECOVERABLE), depth * share)
    gamma = torch.where(linear, dice.uniform(1.5, 2.6).clamp(max=2.2), 1)
    metering = metered * (dice.uniform(0.4, 1.4) + 0.4 * dense).clamp(max=1)
    return Weather(depth, airlight.clamp(max=1), hazy, sky, kept, gamma, metering, oblique, fog)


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
    shape = nearest + (1 - nearest) * power(distance, dice.factor(0.3))
    # Fog hides the sky altogether, so nothing is to be recovered there.
    sky = 1 + fog * (distance - 0.85).clamp(min=0) * 20
    return farthest * shape * sky


def scatter(clear: Tensor, weather: Weather) -> tuple[Tensor, Tensor]:
    """I = J·t + A·(1 − t), on stored values or in linear light. Returns the hazy picture and its target."""
    passed, left = torch.exp(-weather.depth), torch.exp(-weather.kept)
    hazy, target = (torch.lerp(weather.airlight, clear, share) for share in (passed, left))
    if len(linear := (weather.gamma > 1).nonzero()[:, 0]):
        gamma = weather.gamma[linear]
        scene, airlight = power(clear[linear], gamma), power(weather.airlight[linear], gamma)
        for batch, share in ((hazy, passed), (target, left)):
            batch[linear] = power(torch.lerp(airlight, scene, share[linear]), 1 / gamma)
    return hazy, torch.lerp(target, hazy, weather.sky)


def apparent_depth(clear: Tensor, weather: Weather) -> Tensor:
    """For each cell, the logarithm of the gain that restores the contrast of the stored green values."""
    depth, kept, airlight = (
        x[:, 1:2, 1::CELL, 1::CELL] for x in (weather.depth, weather.kept, weather.airlight)
    )
    level, gamma = clear[:, 1:2].mean((2, 3), keepdim=True) + 0.02, weather.gamma

    def lost(depth: Tensor) -> Tensor:
        lifted = torch.lerp((airlight / level) ** gamma, torch.ones_like(depth), torch.exp(-depth))
        return depth + (1 - 1 / gamma) * lifted.log()

    return (lost(depth) - lost(kept)).clamp(min=0)
