"""What `fast` is trained to minimise: a true picture, from a true and steady estimate of the haze."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhaze_training.networks.cells import CELL
from unhaze_training.networks.fast import Fast, Haze
from unhaze_training.networks.layers import upsample
from unhaze_training.pairs import Pairs
from unhaze_training.synthesis.chance import Dice
from unhaze_training.synthesis.marks import add_marks

EACH = (1, 2, 3)
MARKED_SHARE = 0.35
# The field is for a picture that has haze, since the verdict may come from its flight. At their full weight,
# clear pictures would teach it to do nothing whenever it is in doubt.
CLEAR_WEIGHT = 0.04


class Physical(nn.Module):
    def __init__(self, network: Fast) -> None:
        super().__init__()
        self.network = network

    def forward(self, pairs: Pairs, done: Tensor) -> Tensor:
        hazy = pairs.hazy
        with torch.autocast(hazy.device.type, enabled=False):
            shown, cover, light = _shown(hazy)
        reading = self.network.read(shown)
        both = self.network.estimate(reading)
        haze, other = Haze(*(x[: len(hazy)] for x in both)), Haze(*(x[len(hazy) :] for x in both))
        with torch.autocast(hazy.device.type, enabled=False):
            # Half size: the field has no finer detail, and the input's noise is not its fault.
            hazy, target = F.avg_pool2d(hazy, 2), F.avg_pool2d(pairs.target, 2)
            present = ((hazy - target).abs().mean(EACH) > 1 / 255).float()
            doubt = F.binary_cross_entropy_with_logits(reading.presence.flatten()[: len(hazy)], present)
            # The field is judged on the picture without its marks, so they must make no difference to it.
            errors = _picture_error(haze, hazy, target) + _depth_error(haze, pairs)
            error = (errors * present.clamp(min=CLEAR_WEIGHT)).mean()
            unsteady = _disagreement(hazy, haze, other, light)
            return error + 0.03 * doubt + 0.2 * unsteady + _screen_error(reading.marked, cover)


def _picture_error(haze: Haze, hazy: Tensor, target: Tensor) -> Tensor:
    gain, offset = (upsample(part, CELL // 2) for part in haze.field())
    restored = gain * hazy + offset
    # Clipping is right where the target is black or white too, but must not hide an overshoot.
    restored = torch.lerp(restored.clamp(0, 1), restored, 0.1)
    error = restored - target
    mean, root_mean_square = error.abs().mean(EACH), (error.square().mean(EACH) + 1e-6).sqrt()
    # As in PSNR, a level counts for more in a picture that is nearly right than in one that is hopeless.
    distance = 0.08 * torch.log1p((mean + root_mean_square) / 2 / 0.03)
    (ours, our_variance), (true, true_variance) = _moments(restored), _moments(target)
    # SSIM, on windows that do not overlap, which cost a fraction of the usual ones.
    structure = 1 - _moments(error)[1] / (our_variance + true_variance + 0.03**2)
    luminance = 1 - (ours - true).square() / (ours.square() + true.square() + 0.01**2)
    # Without this term, doubt about the haze would be answered with a flat picture.
    contrast = ((our_variance.mean(1) + 0.01**2) / (true_variance.mean(1) + 0.01**2)).log().abs()
    # A result that is too dark looks worse than one that is as much too pale, and may have lost its shadows.
    distance = distance + 0.05 * F.relu(-error.mean(EACH))
    # No gain and offset undo haze in linear light exactly, and the nearest would leave deep shadows grey.
    distance = distance + 2 * (F.relu(error) * (target < 0.06)).mean(EACH)
    return distance + 0.2 * (1 - (structure * luminance).mean(EACH)) + 0.015 * contrast.mean((1, 2))


def _moments(picture: Tensor) -> tuple[Tensor, Tensor]:
    mean = F.avg_pool2d(picture, 8)
    return mean, (F.avg_pool2d(picture.square(), 8) - mean.square()).clamp(min=0)


def _screen_error(marked: Tensor, cover: Tensor) -> Tensor:
    """A small mark misleads as much as a large one, so each picture's marks weigh about the same."""
    truth = (F.max_pool2d(cover, CELL) > 0.15).float()
    share = truth.mean((2, 3), keepdim=True)
    weight = 1 + truth * 0.03 / (share + 0.002)
    return F.binary_cross_entropy_with_logits(marked, truth, weight)


def _depth_error(haze: Haze, pairs: Pairs) -> Tensor:
    """Judged by the picture alone, a network paints the scene's features into the depth, which blurs them."""
    error = (haze.depth[:, 1:2] - pairs.depth) * pairs.known
    known = pairs.known.mean((2, 3), keepdim=True)
    level = error.mean((2, 3), keepdim=True) / (known + 1e-3)
    shape = (error - level * pairs.known).abs().mean(EACH)
    # The exposure factor could otherwise stand in for part of the depth.
    overall = ((level.abs() + 0.2 * haze.exposure.abs()) * known).mean(EACH)
    roughness = sum(haze.depth.diff(dim=d).abs().mean(EACH) for d in (2, 3))
    # Gain costs noise at full size, so it should fall where it buys nothing, above all in a sky.
    price = (haze.depth * (0.003 + 0.06 * pairs.sky)).mean(EACH)
    return 0.1 * shape + 0.025 * overall + 0.04 * roughness + price


def _resized(x: Tensor, side: int) -> Tensor:
    return F.interpolate(x, side, mode="bilinear")


def _cropped(x: Tensor) -> Tensor:
    side = x.shape[-1]
    return _resized(x[:, :, side // 8 :, side // 4 :], side)


def _shown(hazy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """What the network sees, how opaque its marks are, and the exposure of each variant.

    The batch is followed by its first pictures again, in three equal groups: marked, smaller, and
    cropped and exposed otherwise, as the next frame of a flight would be.
    """
    count, side = max(len(hazy) // 16, 1), hazy.shape[-1]
    marked, small, shifted = torch.cat([hazy[: 3 * count]] * 2)[: 3 * count].split(count)
    dice = Dice(small)
    half, third, quarter = (_resized(F.avg_pool2d(small, factor), side) for factor in (2, 3, 4))
    small = torch.where(dice.chance(0.6), half, torch.where(dice.chance(0.5), third, quarter))
    (hazy, cover), (marked, more) = add_marks(hazy, MARKED_SHARE), add_marks(marked, 1)
    light = dice.factor(0.1).minimum(1 / shifted.amax((1, 2, 3), keepdim=True))
    shown = torch.cat([hazy, marked, small, _cropped(shifted) * light]).contiguous(
        memory_format=torch.channels_last
    )
    return shown, torch.cat([cover, more, 0 * more, 0 * more]), torch.cat([light**0, light**0, light])


def _disagreement(hazy: Tensor, haze: Haze, other: Haze, light: Tensor) -> Tensor:
    """How differently the same ground is corrected in pictures, given at half size, and in their variants."""
    count = len(other.depth) // 3
    chosen = torch.arange(3 * count, device=hazy.device) % len(hazy)

    def aligned(x: Tensor) -> Tensor:
        return torch.cat([x[chosen[: 2 * count]], _cropped(x[chosen[2 * count :]])])

    (gain, offset), (other_gain, other_offset) = haze.field(), other.field()
    cells = aligned(F.avg_pool2d(hazy, CELL // 2))
    change = (other_gain - aligned(gain)) * cells + other_offset / light - aligned(offset)
    marked, small, shifted = change.abs().chunk(3)
    return 1.5 * marked.mean() + 2 * small.mean() + 1.5 * shifted.mean()
