"""Makes hazy and clear pairs from clear pictures, in batches, on the training device.

The order is the light's: the scene, the air, whatever is in front of the haze, the camera.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from unhaze_training.data.depth import sky_share
from unhaze_training.networks.cells import CELL
from unhaze_training.networks.fast import MAX_DEPTH
from unhaze_training.pairs import Pairs
from unhaze_training.synthesis import air, camera, layout, scenes
from unhaze_training.synthesis.chance import Dice, power

CLEAR_SHARE = 0.17


def mixed(clear: Tensor, depth: Tensor, has_sky: Tensor, glare: bool = True) -> Pairs:
    """Hazy inputs and their targets: even veils, patchy cloud, haze by distance, and no haze at all."""
    has_haze = ~Dice(clear).chance(CLEAR_SHARE)
    return _photograph(_scene(clear, depth, has_sky, has_haze), has_haze, glare)


def twins(clear: Tensor, depth: Tensor, has_sky: Tensor) -> tuple[Tensor, Pairs]:
    """Each scene as a camera records it in clear air, and in haze."""
    dice = Dice(clear)
    scene = _scene(clear, depth, has_sky, dice.chance(0.3))
    plain, same = camera.border(*camera.expose(scene.picture, scene.picture))
    return camera.record(plain, same, dice.chance(0))[0], _photograph(scene, dice.chance(1), glare=False)


def _scene(clear: Tensor, depth: Tensor, has_sky: Tensor, as_target: Tensor) -> layout.Scene:
    scene = layout.compose(clear, depth, has_sky)
    return scene._replace(picture=scenes.vary(scene.picture, as_target, scene.has_sky))


def _photograph(scene: layout.Scene, has_haze: Tensor, glare: bool) -> Pairs:
    dice = Dice(scene.picture)
    weather = air.draw_weather(scene, has_haze)
    if len(foggy := (weather.fog & has_haze).nonzero()[:, 0]):  # its light is diffuse, and casts no shadows
        diffuse = power(scene.picture[foggy], dice.uniform(0.55, 0.95)[foggy])
        scene = scene._replace(picture=scene.picture.index_copy(0, foggy, diffuse))
    hazy, target = air.scatter(scene.picture, weather)
    metering = camera.metering(hazy, target, weather)
    exposure = camera.to_mid_grey(hazy * metering, weather)
    hazy, target = camera.expose(hazy * (metering * exposure), target * exposure)
    if glare:
        hazy, target = camera.dazzle(hazy, target, weather)
    hazy, target = camera.border(hazy, target)
    grey = dice.chance(0.01)
    hazy, target = (torch.where(grey, x.mean(1, keepdim=True), x) for x in (hazy, target))
    return Pairs(*camera.record(hazy, target, weather.hazy), *_truth(scene, weather, metering))


def _truth(scene: layout.Scene, weather: air.Weather, metering: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # A metered veil looks like a denser one under a darker airlight. With a sky in view, it does not.
    depth = air.apparent_depth(scene.picture, weather) - metering.log() * ~weather.oblique
    seen = weather.depth[:, 1:2, 1::CELL, 1::CELL] < 1.3 * air.RECOVERABLE
    ground = 1 - F.max_pool2d(sky_share(scene.distance) * scene.has_sky, CELL)
    # A field that ended right at a skyline would blur it, so the sky counts only from four cells away.
    open_sky = -F.max_pool2d(-F.avg_pool2d(weather.sky, CELL), 9, 1, 4)
    return depth.clamp(max=MAX_DEPTH), ground * seen, open_sky


def paddy(clear: Tensor, depth: Tensor, has_sky: Tensor) -> Pairs:
    """DUNet's recipe for its Paddydata set: t = exp(−2·depth), under an airlight of 170."""
    transmission = torch.exp(-2 * depth)
    return Pairs.plain(clear * transmission + 170 / 255 * (1 - transmission), clear)


# `bare` is for an objective that adds marks of its own.
SYNTHESES: dict[str, Callable[[Tensor, Tensor, Tensor], Pairs]] = {
    "mixed": mixed,
    "bare": partial(mixed, glare=False),
    "paddy": paddy,
}
