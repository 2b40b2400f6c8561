"""Makes hazy and clear pairs from clear pictures, in batches, on the training device.

The order is the light's: the scene, the air, whatever is in front of the haze, the camera.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from unhaze_training.data.depth import sky_share
from unhaze_training.networks.fast import CELL
from unhaze_training.pairs import Pairs
from unhaze_training.synthesis import air, camera, layout, scenes
from unhaze_training.synthesis.chance import Dice


def mixed(clear: Tensor, depth: Tensor, has_sky: Tensor) -> Pairs:
    """Hazy inputs and their targets: even veils, patchy cloud, haze by distance, and no haze at all."""
    dice = Dice(clear)
    scene = layout.compose(clear, depth, has_sky)
    weather = air.draw_weather(scene)
    clear = scenes.vary(scene.picture, weather.hazy, scene.has_sky)
    hazy, target = air.scatter(clear, weather)
    hazy, target = camera.expose(hazy, target, weather)
    hazy, target = camera.obstruct(hazy, target, weather)
    grey = dice.chance(0.01)
    hazy, target = (torch.where(grey, x.mean(1, keepdim=True), x) for x in (hazy, target))
    return Pairs(*camera.record(hazy, target, weather.hazy), *_truth(scene, weather))


def _truth(scene: layout.Scene, weather: air.Weather) -> tuple[Tensor, Tensor, Tensor]:
    depth = F.avg_pool2d(weather.depth[:, 1:2], CELL)
    ground = 1 - F.max_pool2d(sky_share(scene.distance) * scene.has_sky, CELL)
    # A field that ended right at a skyline would blur it, so the sky counts only from four cells away.
    open_sky = -F.max_pool2d(-F.avg_pool2d(weather.sky, CELL), 9, 1, 4)
    return depth.clamp(max=air.RECOVERABLE), ground * (depth < 1.3 * air.RECOVERABLE), open_sky


def paddy(clear: Tensor, depth: Tensor, has_sky: Tensor) -> Pairs:
    """DUNet's recipe for its Paddydata set: t = exp(−2·depth), under an airlight of 170."""
    transmission = torch.exp(-2 * depth)
    return Pairs.plain(clear * transmission + 170 / 255 * (1 - transmission), clear)


SYNTHESES = {"mixed": mixed, "paddy": paddy}
