"""What the published networks are trained to minimise. `fast`'s objective is in physical.py.

An objective wraps its network, and maps (pairs, share of the run done) to the loss. Whatever has
parameters is inside it, the discriminator too, so one backward pass and one distributed wrapper serve all.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from unhaze_training.pairs import Pairs
from unhaze_training.similarity import ssim
from unhaze_training.vgg import VGG16


class L1(nn.Module):
    """DUNet's loss."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pairs: Pairs, done: Tensor) -> Tensor:
        return F.l1_loss(self.network(pairs.hazy), pairs.target)


class PatchDiscriminator(nn.Sequential):
    """A spectrally normalised PatchGAN: one real-or-restored logit for each patch."""

    def __init__(self) -> None:
        super().__init__()
        for inputs, outputs in ((3, 64), (64, 128), (128, 256)):
            self.extend([spectral_norm(nn.Conv2d(inputs, outputs, 4, 2, 1)), nn.LeakyReLU(0.2)])
        self.append(spectral_norm(nn.Conv2d(256, 1, 4, 1, 1)))


class Hybrid(nn.Module):
    """UAVD-Net's loss: 0.3 SSIM + 0.6 perceptual + 0.1 adversarial, plus the discriminator's own loss."""

    # The discriminator learns from the start, but its verdict counts only after this share of the run.
    WARM_UP = 0.3

    def __init__(self, network: nn.Module, vgg_source: str) -> None:
        super().__init__()
        self.network, self.vgg, self.discriminator = network, VGG16(3, vgg_source), PatchDiscriminator()

    def forward(self, pairs: Pairs, done: Tensor) -> Tensor:
        restored, target = self.network(pairs.hazy).float(), pairs.target
        with torch.autocast(target.device.type, enabled=False):
            structure = 1 - ssim(restored, target).mean()
        features = zip(self.vgg(restored), self.vgg(target), strict=True)
        perceptual = torch.stack(
            [(ours - true).abs().mean(dtype=torch.float32) for ours, true in features]
        ).mean()
        # Each side moves only its own weights: the network meets a frozen discriminator, and the reverse.
        frozen = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        fooling = F.softplus(-torch.func.functional_call(self.discriminator, frozen, 2 * restored - 1)).mean()
        real, fake = self.discriminator(2 * torch.cat([target, restored.detach()]) - 1).chunk(2)
        judging = F.softplus(-real).mean() + F.softplus(fake).mean()
        adversarial = fooling * (done >= self.WARM_UP)
        # The discriminator's loss adds its gradient but not its value, so the curve shows the network's loss.
        return 0.3 * structure + 0.6 * perceptual + 0.1 * adversarial + 0.1 * (judging - judging.detach())
