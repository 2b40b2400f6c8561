"""Random numbers and random textures, one for each picture of a batch."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


class Dice:
    """Draws N×C×1×1 values for the N pictures of a square batch, on their device."""

    def __init__(self, batch: Tensor) -> None:
        self.count, self.size, self.device = len(batch), batch.shape[-1], batch.device

    def uniform(self, low: float = 0, high: float = 1, channels: int = 1) -> Tensor:
        return torch.empty(self.count, channels, 1, 1, device=self.device).uniform_(low, high)

    def normal(self, spread: float, channels: int = 1) -> Tensor:
        return torch.empty(self.count, channels, 1, 1, device=self.device).normal_(0, spread)

    def factor(self, spread: float, channels: int = 1) -> Tensor:
        return self.normal(spread, channels).exp()

    def chance(self, probability: Tensor | float) -> Tensor:
        return self.uniform() < probability

    def some(self, share: Tensor | float, among: Tensor | bool = True) -> Tensor:
        """Indices of a random share of the batch, for effects too dear to compute for all of it."""
        return (self.chance(share) & among).nonzero()[:, 0]

    def pick(self, rows: Sequence[Sequence[float]]) -> Tensor:
        table = torch.tensor(rows, device=self.device)
        return table[torch.randint(len(table), (self.count,), device=self.device), :, None, None]

    def colour(self, *values: float) -> Tensor:
        return torch.tensor(values, device=self.device).view(1, -1, 1, 1)

    def coordinates(self) -> tuple[Tensor, Tensor]:
        """x and y from −1 to 1, shaped to broadcast over pictures."""
        line = torch.linspace(-1, 1, self.size, device=self.device)
        return line.view(1, 1, 1, -1), line.view(1, 1, -1, 1)

    def direction(self, angle: Tensor | None = None) -> Tensor:
        """N×1×S×S: how far each pixel lies from the centre along an angle, by default a random one."""
        x, y = self.coordinates()
        angle = self.uniform(0, 2 * torch.pi) if angle is None else angle
        return x * angle.cos() + y * angle.sin()

    def fractal(self, slope: Tensor | float, detail: int = 64, blobs: Tensor | float = 0) -> Tensor:
        """N×1×S×S noise of mean 0 and variance 1.

        Amplitude falls as frequency to the power of `slope`, from about `blobs` cycles across the picture on.
        """
        side = detail * 5 // 4  # The FFT's noise wraps around; a crop of it does not.
        rows = torch.fft.fftfreq(side, device=self.device)[:, None] * self.factor(0.25)
        frequency = torch.hypot(rows, torch.fft.rfftfreq(side, device=self.device)).clamp(min=1 / side)
        frequency = (frequency**2 + (blobs / detail) ** 2).sqrt()
        white = torch.fft.rfft2(torch.randn(self.count, 1, side, side, device=self.device))
        noise = torch.fft.irfft2(white * frequency**-slope, (side, side))[:, :, :detail, :detail]
        return F.interpolate(standardise(noise), self.size, mode="bilinear")


def standardise(x: Tensor) -> Tensor:
    spread, mean = torch.std_mean(x, (2, 3), keepdim=True)
    return (x - mean) / (spread + 1e-6)


def power(x: Tensor, exponent: Tensor) -> Tensor:
    """For pictures, in half the time that `**` takes on a CPU."""
    return x.clamp(min=1e-4).log_().mul_(exponent).exp_()
