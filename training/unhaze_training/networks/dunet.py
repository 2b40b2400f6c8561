"""DUNet ("DUNet: a novel dehazing model based on outdoor images"): gUNet-T with MixConv blocks and a DFEU.

docs/networks.md lists what the paper leaves open, and our choice for each.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def pointwise(inputs: int, outputs: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 1, bias=bias)


def reflecting(inputs: int, outputs: int, kernel: int, groups: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, 1, kernel // 2, 1, groups, bias, padding_mode="reflect")


class Dilated(nn.Conv2d):
    """Stays in float32 on a CPU, where torch 2.13 gets its gradient wrong in bfloat16 at a width of 24."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=2, dilation=2, padding_mode="reflect")

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float())


def depthwise(width: int, bias: bool = True) -> nn.Conv2d:
    return reflecting(width, width, 5, groups=width, bias=bias)


def quiet(layer: nn.Conv2d) -> nn.Conv2d:
    """Starts the end of a residual branch small, so that a new network is close to the identity."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(0.1)
    return layer


class GatedConv(nn.Module):
    """gUNet's residual branch: a separable convolution, gated pixel by pixel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(width)
        self.value = nn.Sequential(pointwise(width, width), depthwise(width))
        self.gate = pointwise(width, width)
        self.project = pointwise(width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        return self.project(self.value(x) * torch.sigmoid(self.gate(x)))


class MixConv(nn.Module):
    """A separable and a dilated convolution side by side, weighed against each other at each pixel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.near = nn.Sequential(
            depthwise(width), pointwise(width, width, bias=False), nn.InstanceNorm2d(width), nn.ReLU()
        )
        self.far = nn.Sequential(
            Dilated(width),
            depthwise(width, bias=False),
            nn.InstanceNorm2d(width),
            nn.ReLU(),
        )
        self.weigh = pointwise(2 * width, 2)
        self.project = quiet(pointwise(width, width))

    def forward(self, x: Tensor) -> Tensor:
        near, far = self.near(x), self.far(x)
        weights = torch.sigmoid(self.weigh(torch.cat([near, far], 1)))
        return self.project(weights[:, :1] * near + weights[:, 1:] * far)


class Block(nn.Module):
    def __init__(self, width: int, mixconv: bool) -> None:
        super().__init__()
        self.gated = GatedConv(width)
        self.mix = MixConv(width) if mixconv else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mix(self.gated(x))


class DFEU(nn.Module):
    """The dehazing feature extraction unit: the scattering model, in feature space."""

    PYRAMID = (1, 2, 4)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.light = nn.Sequential(
            reflecting(width, width, 3),
            nn.Conv2d(width, width, (1, 11), padding=(0, 5), groups=width),
            nn.Conv2d(width, width, (11, 1), padding=(5, 0), groups=width),
            reflecting(width, width, 3, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            reflecting(width, width, 3),
            nn.Sigmoid(),
        )
        pooled = width * sum(side * side for side in self.PYRAMID)
        self.transmission = nn.Sequential(
            pointwise(pooled, width // 8), nn.ReLU(), pointwise(width // 8, width), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        height, width = int(x.shape[2]), int(x.shape[3])
        pyramid = [F.avg_pool2d(x, (height // side, width // side)).flatten(1) for side in self.PYRAMID]
        t = self.transmission(torch.cat(pyramid, 1)[:, :, None, None])
        return t * x + (1 - t) * self.light(x)


class SKFusion(nn.Module):
    """Chooses, channel by channel, between the decoder's features and the skip."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(width // 8, 4)
        self.choose = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            pointwise(width, hidden, bias=False),
            nn.ReLU(),
            pointwise(hidden, 2 * width, bias=False),
        )

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        first, second = self.choose(x + skip).chunk(2, 1)
        share = torch.sigmoid(first - second)  # the softmax of two
        return share * x + (1 - share) * skip


class DUNet(nn.Module):
    """Sides must divide by 32."""

    OPTIONAL = ("mixconv", "dfeu")

    def __init__(self, mixconv: bool = True, dfeu: bool = True) -> None:
        super().__init__()
        widths = (24, 48, 96)

        def stage(width: int, depth: int = 2) -> nn.Sequential:
            return nn.Sequential(*(Block(width, mixconv) for _ in range(depth)))

        self.first = reflecting(3, widths[0], 3)
        self.encoder = nn.ModuleList(stage(w) for w in widths)
        self.skips = nn.ModuleList(pointwise(w, w) for w in widths)
        self.downs = nn.ModuleList(nn.Conv2d(w, 2 * w, 2, 2) for w in widths)
        self.bottleneck = stage(192, 4)
        self.dfeu = DFEU(192) if dfeu else nn.Identity()
        self.ups = nn.ModuleList(
            nn.Sequential(pointwise(2 * w, 4 * w), nn.PixelShuffle(2)) for w in widths[::-1]
        )
        self.fusions = nn.ModuleList(SKFusion(w) for w in widths[::-1])
        self.decoder = nn.ModuleList(stage(w) for w in widths[::-1])
        self.last = quiet(reflecting(widths[0], 3, 3))

    def forward(self, picture: Tensor) -> Tensor:
        x, skips = self.first(2 * picture - 1), []
        for stage, skip, down in zip(self.encoder, self.skips, self.downs, strict=True):
            x = stage(x)
            skips.append(skip(x))
            x = down(x)
        x = self.dfeu(self.bottleneck(x))
        for up, fusion, stage in zip(self.ups, self.fusions, self.decoder, strict=True):
            x = stage(fusion(up(x), skips.pop()))
        return picture + self.last(x) / 2
