"""What happens between the haze and the file: exposure, glare, noise and compression."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unhaze_training.synthesis.air import RECOVERABLE, Weather
from unhaze_training.synthesis.chance import Dice, power

JPEG_SHARE = 0.25


def metering(hazy: Tensor, target: Tensor, weather: Weather) -> Tensor:
    """The factor by which a camera darkens the hazy picture, to expose it as it would the clear one."""
    hazy_light, light = (
        power(x[:, :, ::4, ::4], weather.gamma).mean((1, 2, 3), keepdim=True) for x in (hazy, target)
    )
    factor = (hazy_light / light).clamp(min=1) ** (-weather.metering / weather.gamma)
    return factor.clamp(min=torch.where(weather.oblique, 0.72, 0.45))


def to_mid_grey(hazy: Tensor, weather: Weather) -> Tensor:
    """The factor by which a metering camera darkens a pale view without a sky, in clear air as in haze.

    So a frame that is brighter than mid-grey was not metered down, and its haze can simply be taken away.
    """
    level = hazy[:, :, ::4, ::4].mean((1, 2, 3), keepdim=True)
    factor = (Dice(hazy).uniform(0.44, 0.54) / level).clamp(max=1)
    return torch.where((weather.metering > 0) & ~weather.oblique, factor, 1)


def expose(hazy: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Dark shots and dark corners should stay so."""
    dice = Dice(hazy)
    dark = torch.where(dice.chance(0.03), dice.uniform(0.35, 0.8), 1)
    x, y = dice.coordinates()
    dark = dark * (1 - (x**2 + y**2) * dice.uniform(0, 0.1) * dice.chance(0.15))
    return hazy * dark, target * dark


def dazzle(hazy: Tensor, target: Tensor, weather: Weather) -> tuple[Tensor, Tensor]:
    """Adds what the haze does not dim (glare, a white caption), which must not sway the rest."""
    dice = Dice(hazy)
    x, y = dice.coordinates()
    across = ((x - dice.uniform(-1, 1)) / dice.uniform(0.02, 0.22)).abs()
    down = ((y - dice.uniform(-1, 1)) / dice.uniform(0.02, 0.22)).abs()
    patch = torch.where(dice.chance(0.5), torch.maximum(across, down), torch.hypot(across, down)) < 1
    patch = patch & dice.chance(0.15)
    glare = torch.where(dice.chance(0.6), 1, dice.uniform(0.88, 1, 3))
    stretch = weather.depth.clamp(max=RECOVERABLE).exp()
    restored = torch.lerp(weather.airlight, glare, stretch).clamp(0, 1)
    return torch.where(patch, glare, hazy), torch.where(patch, restored, target)


def border(hazy: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """A few pictures have an empty corner, as the edge of a mosaic does."""
    dice = Dice(hazy)
    inside = (dice.direction() < dice.uniform(0.5, 1.2)) | ~dice.chance(0.03)
    return hazy * inside, target * inside


def record(hazy: Tensor, target: Tensor, has_haze: Tensor) -> tuple[Tensor, Tensor]:
    """Small originals, sensor noise, JPEG and 8 bits. Without haze, the target is the input itself."""
    dice = Dice(hazy)
    for factor in (2, 4):
        if len(small := dice.some(0.1 / factor)):
            for batch in (hazy, target):
                batch[small] = F.interpolate(F.avg_pool2d(batch[small], factor), dice.size, mode="bilinear")
    hazy = hazy + torch.randn_like(hazy[:1]) * (dice.uniform() ** 3 * 2.5 / 255)
    if len(compressed := dice.some(JPEG_SHARE)):
        hazy[compressed] = _jpeg(hazy[compressed])
    # A reduced frame averages many pixels, and so has no steps of one level.
    hazy = torch.where(dice.chance(0.6), (hazy * 255).round() / 255, hazy).clamp(0, 1)
    return hazy, torch.where(has_haze, target, hazy)


def _jpeg(picture: Tensor) -> Tensor:
    """Quantises the 8×8 cosine transform of luma and chroma, more coarsely at high frequencies."""
    dice = Dice(picture)
    index = torch.arange(8.0, device=dice.device)
    cosines = F.normalize(torch.cos(index[:, None] * (index + 0.5) * torch.pi / 8), dim=1)
    transform = torch.block_diag(*[cosines] * (dice.size // 8))
    colours = dice.colour(0.299, 0.587, 0.114, -0.169, -0.331, 0.5, 0.5, -0.419, -0.081).view(3, 3)
    coarseness = (1 + 0.6 * (index[:, None] + index)).repeat(dice.size // 8, dice.size // 8)
    step = coarseness * dice.uniform(1, 6) / 255 * dice.colour(1, 1.5, 1.5)
    spectrum = transform @ torch.einsum("ij,njhw->nihw", colours, picture) @ transform.T
    planes = transform.T @ ((spectrum / step).round() * step) @ transform
    return torch.einsum("ij,njhw->nihw", colours.cpu().inverse().to(dice.device), planes)
