"""MobileNetV3-Small (Howard et al. 2019) without its classifier, under timm's names for its weights."""

from pathlib import Path

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch import Tensor, nn

# Each block's kernel, stride, inner and outer width, and the width of its squeeze, if it has one.
# Only the inner features of the last are read, so it ends there.
STAGES = (
    ((3, 2, 72, 24, 0), (3, 1, 88, 24, 0)),
    ((5, 2, 96, 40, 24), (5, 1, 240, 40, 64), (5, 1, 240, 40, 64)),
    ((5, 1, 120, 48, 32), (5, 1, 144, 48, 40)),
    ((5, 2, 288, 96, 72), (5, 1, 576, 96, 144), (5, 1, 576, 0, 0)),
)


def _hard_swish(x: Tensor) -> Tensor:
    # Spelled out, since TensorRT 8.5 has HardSigmoid but not HardSwish.
    return x * F.hardsigmoid(x)


class Squeeze(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.conv_reduce, self.conv_expand = nn.Conv2d(width, inner, 1), nn.Conv2d(inner, width, 1)

    def forward(self, mean: Tensor) -> Tensor:
        return F.hardsigmoid(self.conv_expand(F.relu(self.conv_reduce(mean))))


class First(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_dw, self.bn1 = nn.Conv2d(16, 16, 3, 2, 1, groups=16, bias=False), nn.BatchNorm2d(16)
        self.se = Squeeze(16, 8)
        self.conv_pw, self.bn2 = nn.Conv2d(16, 16, 1, bias=False), nn.BatchNorm2d(16)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = F.relu(self.bn1(self.conv_dw(x)))
        mean = F.adaptive_avg_pool2d(x, 1)
        return self.bn2(self.conv_pw(x * self.se(mean))), mean


class Block(nn.Module):
    def __init__(self, inputs: int, kernel: int, stride: int, inner: int, outputs: int, squeeze: int) -> None:
        super().__init__()
        self.conv_pw, self.bn1 = nn.Conv2d(inputs, inner, 1, bias=False), nn.BatchNorm2d(inner)
        self.conv_dw = nn.Conv2d(inner, inner, kernel, stride, kernel // 2, groups=inner, bias=False)
        self.bn2 = nn.BatchNorm2d(inner)
        self.activation = F.relu if kernel == 3 else _hard_swish
        self.se = Squeeze(inner, squeeze) if squeeze else None
        self.conv_pwl = nn.Conv2d(inner, outputs, 1, bias=False) if outputs else nn.Identity()
        self.bn3 = nn.BatchNorm2d(outputs) if outputs else nn.Identity()
        self.adds = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        inner = self.activation(self.bn2(self.conv_dw(self.activation(self.bn1(self.conv_pw(x))))))
        mean = F.adaptive_avg_pool2d(inner, 1)
        result = self.bn3(self.conv_pwl(inner * self.se(mean) if self.se else inner))
        return (x + result if self.adds else result), mean


class MobileNet(nn.Module):
    """Describes pictures in 0..1 by the mean of each block's inner features, N×WIDTH."""

    WIDTH = 16 + sum(block[2] for stage in STAGES for block in stage)

    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16)
        self.blocks, inputs = nn.ModuleList([nn.Sequential(First())]), 16
        for stage in STAGES:
            widths = [inputs, *(block[3] for block in stage)]
            self.blocks.append(nn.Sequential(*(Block(w, *b) for w, b in zip(widths, stage, strict=False))))
            inputs = widths[-1]
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("spread", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    def load_pretrained(self, source: str) -> None:
        """`source` names a model on the Hugging Face hub, or a safetensors file."""
        path = source if Path(source).is_file() else hf_hub_download(source, "model.safetensors")
        with safe_open(path, "pt") as weights:
            self.load_state_dict({name: weights.get_tensor(name) for name in self.state_dict()})

    def forward(self, picture: Tensor) -> Tensor:
        x = (picture - self.get_buffer("mean")) / self.get_buffer("spread")
        x, means = _hard_swish(self.bn1(self.conv_stem(x))), []
        for block in (module for module in self.modules() if isinstance(module, First | Block)):
            x, mean = block(x)
            means.append(mean)
        return torch.cat(means, 1).flatten(1)
