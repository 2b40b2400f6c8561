"""Pictures held on the training device, from which random views are cut."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from unhaze_training.data.depth import guess_depth
from unhaze_training.data.folders import Example, decode, read_pair, read_rgb

MEMORY = 1 << 30
SKY_BONUS, FLAT_BONUS = 0.7, 1.0


def _square(pixels: NDArray[Any], side: int) -> NDArray[Any]:
    shrinking = pixels.shape[0] * pixels.shape[1] >= side * side
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)


def _load(example: Example, side: int) -> tuple[NDArray[np.uint8], bool]:
    if example.hazy:
        hazy, clear = read_pair(example)
        return np.dstack([_square(clear, side), _square(hazy, side)]), guess_depth(clear)[1]
    clear = read_rgb(example.clear)
    depth, has_sky = guess_depth(clear)
    if example.depth:
        given = decode(example.depth, cv2.IMREAD_ANYDEPTH).astype(np.float32)
        depth = given / max(given.max(), 1e-9)
    return np.dstack(
        [_square(clear, side), (_square(depth, side).clip(0, 1) * 255).astype(np.uint8)]
    ), has_sky


class Bank:
    """Holds as many examples as fit in 1 GiB, and swaps them for others as they wear out.

    Channels are the clear picture's three, then the hazy twin's three or one of depth.
    """

    VIEWS_BEFORE_SWAP = 20

    def __init__(self, examples: Sequence[Example], size: int, device: torch.device) -> None:
        self.examples, self.size, self.device = examples, size, device
        self.paired = examples[0].hazy is not None
        self.side = size * 3 // 2
        self.capacity = MEMORY // (self.side**2 * (6 if self.paired else 4))
        self._fill()

    def _fill(self) -> None:
        chosen = [self.examples[i] for i in torch.randperm(len(self.examples))[: self.capacity].tolist()]
        with ThreadPoolExecutor() as pool:
            pixels, has_sky = zip(*pool.map(lambda example: _load(example, self.side), chosen), strict=True)
        self.pixels = torch.from_numpy(np.stack(pixels)).to(self.device).permute(0, 3, 1, 2).contiguous()
        self.has_sky = torch.tensor(has_sky, device=self.device)
        # Views with a sky, and flat ground without shadows, are the rarest and the easiest to get wrong.
        darkest = self.pixels[:, :3, ::4, ::4].amin((1, 2, 3))
        self.weights = 1 + SKY_BONUS * self.has_sky + FLAT_BONUS * (darkest > 35)
        self.drawn = 0

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """`count` views in 0..1, and which of them have a sky. Those stay upright; the rest turn freely."""
        if len(self.examples) > self.capacity and self.drawn > self.VIEWS_BEFORE_SWAP * self.capacity:
            self._fill()
        self.drawn += count
        chosen = torch.multinomial(self.weights, count, replacement=True)
        upright = self.has_sky[chosen]
        scale, aspect, turn, flip, x, y = torch.rand(6, count, device=self.device)
        # Above 1 the picture is mirrored outward, which gives the fine grain of a view from higher up.
        scale = torch.where(upright, 1 - 0.45 * scale**1.5, 0.48 * 3.7**scale)
        aspect = torch.exp(0.5 * (aspect - 0.5))
        width, height = (side.minimum(scale.clamp(min=1)) for side in (scale * aspect, scale / aspect))
        angle = torch.where(upright, 0.1, 2 * math.pi) * (turn - 0.5)
        cos, sin, mirror = angle.cos(), angle.sin(), torch.where(flip < 0.5, -1, 1)
        across = [mirror * width * cos, -width * sin, (2 * x - 1) * (1 - width)]
        down = [mirror * height * sin, height * cos, (2 * y - 1) * (1 - height)]
        transform = torch.stack(across + down, 1).view(count, 2, 3)
        grid = F.affine_grid(transform, [count, 1, self.size, self.size], align_corners=False)
        views = F.grid_sample(self.pixels[chosen] / 255, grid, padding_mode="reflection", align_corners=False)
        return views, upright
