"""What `fast` is trained to minimise: a true picture, from a true and steady estimate of the haze."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhaze_training.networks.fast import CELL, DOUBT, Fast, Haze, upsample
from unhaze_training.pairs import Pairs
from unhaze_training.similarity import ssim
from unhaze_training.synthesis.chance import Dice


class Physical(nn.Module):
    def __init__(self, network: Fast) -> None:
        super().__init__()
        self.network = network

    def forward(self, pairs: Pairs, done: Tensor) -> Tensor:
        hazy = pairs.hazy
        variants, away = _variants(hazy)
        both = self.network.estimate(torch.cat([hazy, variants]))
        haze, other = Haze(*(x[: len(hazy)] for x in both)), Haze(*(x[len(hazy) :] for x in both))
        with torch.autocast(hazy.device.type, enabled=False):
            present = ((hazy - pairs.target).abs().mean((1, 2, 3)) > 1 / 255).float()
            doubt = F.binary_cross_entropy_with_logits(haze.presence.flatten(), present)
            unsteady = _disagreement(hazy, haze, other, away)
            return _picture_error(haze, pairs) + _depth_error(haze, pairs) + 0.03 * doubt + 0.5 * unsteady


def _picture_error(haze: Haze, pairs: Pairs) -> Tensor:
    # Half size: the field has no finer detail, and the input's noise is not its fault.
    hazy, target = F.avg_pool2d(pairs.hazy, 2), F.avg_pool2d(pairs.target, 2)
    gain, offset = (upsample(part, CELL // 2) for part in haze.field())
    restored = gain * hazy + offset
    # Clipping is right where the target is black or white too, but must not hide an overshoot.
    restored = torch.lerp(restored.clamp(0, 1), restored, 0.1)
    mean = (restored - target).abs().mean()
    root_mean_square = ((restored - target).square().mean((1, 2, 3)) + 1e-6).sqrt().mean()
    # Without this term, doubt about the haze would be answered with a flat picture.
    contrast = (_log_contrast(restored) - _log_contrast(target)).abs().mean()
    return (mean + root_mean_square) / 2 + 0.3 * (1 - ssim(restored, target).mean()) + 0.03 * contrast


def _depth_error(haze: Haze, pairs: Pairs) -> Tensor:
    """Judged by the picture alone, a network paints the scene's features into the depth, which blurs them."""
    error = (haze.depth[:, 1:2] - pairs.depth) * pairs.known
    known = pairs.known.mean((2, 3), keepdim=True)
    level = error.mean((2, 3), keepdim=True) / (known + 1e-3)
    shape = (error - level * pairs.known).abs().mean()
    # The exposure factor could otherwise stand in for part of the depth.
    overall = ((level.abs() + haze.exposure.abs()) * known).mean()
    roughness = sum(haze.depth.diff(dim=d).abs().mean() for d in (2, 3))
    # Gain costs noise at full size, so it should fall where it buys nothing, above all in a sky.
    price = (haze.depth * (0.003 + 0.06 * pairs.sky)).mean()
    return 0.1 * shape + 0.025 * overall + 0.04 * roughness + price


def _resized(x: Tensor, side: int) -> Tensor:
    return F.interpolate(x, side, mode="bilinear")


def _cropped(x: Tensor) -> Tensor:
    side = x.shape[-1]
    return _resized(x[:, :, side // 8 :, side // 4 :], side)


def _variants(hazy: Tensor) -> tuple[Tensor, Tensor]:
    """The batch's first pictures again, in three equal groups: with a bright object, smaller, and cropped.

    Also gives a weight for each cell of each variant, which is 0 on and around the object.
    """
    count, side = max(len(hazy) // 8, 1), hazy.shape[-1]
    lit, small, shifted = torch.cat([hazy, hazy])[: 3 * count].split(count)
    dice = Dice(lit)
    x, y = dice.coordinates()
    apart = torch.maximum((x - dice.uniform(-1, 1)).abs(), (y - dice.uniform(-1, 1)).abs())
    radius = dice.uniform(0.02, 0.2)
    lit = torch.where(apart < radius, dice.uniform(0.85, 1.15).clamp(max=1), lit)
    half, third, quarter = (_resized(F.avg_pool2d(small, factor), side) for factor in (2, 3, 4))
    small = torch.where(dice.chance(0.6), half, torch.where(dice.chance(0.5), third, quarter))
    away = F.avg_pool2d((apart > radius + 0.06).float(), CELL)
    weight = torch.cat([2 * away, torch.full_like(away, 8), torch.ones_like(away)])
    return torch.cat([lit, small, _cropped(shifted)]), weight


def _disagreement(hazy: Tensor, haze: Haze, other: Haze, weight: Tensor) -> Tensor:
    """How differently the same ground is corrected in pictures and in their variants."""
    chosen, count = torch.arange(len(weight), device=hazy.device) % len(hazy), len(weight) // 3

    def aligned(x: Tensor) -> Tensor:
        return torch.cat([x[chosen[: 2 * count]], _cropped(x[chosen[2 * count :]])])

    (gain, offset), (other_gain, other_offset) = haze.field(), other.field()
    change = (other_gain - aligned(gain)) * aligned(F.avg_pool2d(hazy, CELL)) + other_offset - aligned(offset)
    # Centred where the correction fades in, since that is where a change of mind shows.
    middle = sum(DOUBT) / 2
    belief = (other.presence - middle).sigmoid() - (haze.presence[chosen] - middle).sigmoid()
    return (change.abs() * weight).mean() + 0.05 * belief.abs().mean()


def _log_contrast(picture: Tensor) -> Tensor:
    variance = F.avg_pool2d(picture.square(), 8) - F.avg_pool2d(picture, 8).square()
    return 0.5 * torch.log(variance.mean(1, keepdim=True).clamp(min=0) + 0.01**2)
