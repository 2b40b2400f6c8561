"""The network for any number of bands: one map of the haze, and a head that all bands share.

A small U-Net finds the haze's shape in the anchor bands. The head then gives each band its optical depth and
its veil, from its wavelength, its own statistics, and how it follows that shape.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhaze.core.spectrum import Kind
from unhaze.models.bands import ANCHORS

MAX_DEPTH = 2.0
_K = len(ANCHORS)
_TINY = 2e-4
_FACTS, _SLOPES, _CONTEXT, _HEAD = 15, 4, 128, 96
_MARKS = (0.44, 0.5, 0.56, 0.66, 0.74, 0.85, 1.2, 1.65, 2.2)  # µm


class Haze(NamedTuple):
    """`shape` is N×1×s×s with a mean of 1, and `evidence` is N×1. The others are N×B×1×1.

    `depth` and `veil` are a band's means. `unevenness` is the share of its depth that follows the shape.
    """

    shape: Tensor
    depth: Tensor
    unevenness: Tensor
    veil: Tensor
    evidence: Tensor

    def layers(self) -> tuple[Tensor, Tensor]:
        """Each band's transmission and veil, N×B×s×s: hazy = clear · transmission + veil."""
        depth = self.depth * (1 + self.unevenness * (self.shape - 1))
        transmission = torch.exp(-depth.clamp(max=MAX_DEPTH))
        opacity = 1 + _TINY - transmission
        return transmission, opacity * (self.veil / opacity.mean((2, 3), keepdim=True))


def _mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, outputs))


class _Residual(nn.Conv2d):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(F.relu(x))


class _Trunk(nn.Module):
    """From the anchors' cells to the logarithm of the haze's shape, and a summary of what was seen."""

    SUMMARY = 2 * 48

    def __init__(self) -> None:
        super().__init__()
        self.mix, self.tune = nn.Conv2d(5 * _K, 32, 1), nn.Linear(_CONTEXT, 2 * 32)
        self.down1 = nn.Sequential(nn.Conv2d(32, 32, 2, 2), nn.ReLU())
        self.down2 = nn.Sequential(nn.Conv2d(32, 48, 2, 2), _Residual(48))
        self.down3 = nn.Sequential(nn.Conv2d(2 * 48, 48, 1), _Residual(48), _Residual(48))
        self.whole = _mlp(self.SUMMARY + _CONTEXT, 96, 48 + 16 + 32)
        self.up2 = nn.Sequential(_Residual(48), nn.ReLU(), nn.Conv2d(48, 16, 1))
        self.skip, self.up1, self.out = nn.Conv2d(32, 16, 1), _Residual(16), nn.Conv2d(16, 1, 1)

    def forward(self, cells: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        scale, shift = self.tune(context)[:, :, None, None].split(32, 1)
        fine = F.relu(torch.addcmul(shift, self.mix(cells), 1 + scale))
        half = self.down1(fine)
        quarter = self.down2(half)
        eighth = self.down3(torch.cat([F.avg_pool2d(quarter, 2), F.max_pool2d(quarter, 2)], 1))
        summary = torch.cat([eighth.mean((2, 3)), eighth.amax((2, 3))], 1)
        whole = self.whole(torch.cat([summary, context], 1))[:, :, None, None]
        bias, trust, weights = whole.split([48, 16, 32], 1)
        x = self.up2(quarter + _doubled(eighth + bias))
        x = self.out(F.relu(self.up1(_doubled(x) + self.skip(half) * (1 + trust))))
        # Which bands show fine haze, and not the ground, differs from picture to picture.
        return _doubled(x) + 0.1 * (fine * weights).sum(1, keepdim=True), summary


def _doubled(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="bilinear")


class Spectral(nn.Module):
    OPTIONAL = ()

    def __init__(self) -> None:
        super().__init__()
        self.first_look = _mlp(_K * _FACTS + len(Kind), _CONTEXT, _CONTEXT)
        self.trunk = _Trunk()
        self.second_look = _mlp(_CONTEXT + _Trunk.SUMMARY + _K * _SLOPES + 1, _CONTEXT, _CONTEXT)
        self.third_look = _mlp(_CONTEXT, _CONTEXT, _CONTEXT)
        self.overall, self.shared = nn.Linear(_CONTEXT, 4), nn.Linear(_CONTEXT, 2 * _HEAD)
        self.band, self.head = nn.Linear(_FACTS + _SLOPES + len(_MARKS), _HEAD), _mlp(_HEAD, _HEAD, 3)
        self.airlight, self.lawfulness = nn.Linear(_CONTEXT, 2), nn.Linear(_HEAD, 1)

    def forward(self, cells: Tensor, microns: Tensor, kind: Tensor) -> Haze:
        """`cells` is N×B×3×s×s and `microns` N×B, anchors first and 0 where absent. `kind` is one-hot N×3."""
        with torch.autocast(cells.device.type, enabled=False):
            maps, facts, share, dark = _describe(cells, microns)
            context = self.first_look(torch.cat([facts[:, :_K].flatten(1), kind], 1))
            # Each anchor is seen against its own level, and against the level of all.
            seen = [maps[:, :_K, [0, 1, 3]], maps[:, :_K, :2] * share[:, :_K, None, None, None]]
            planes = torch.cat(seen, 2).flatten(1, 2).contiguous(memory_format=torch.channels_last)
        logits, summary = self.trunk(planes, context)
        with torch.autocast(cells.device.type, enabled=False):
            shape = torch.exp(logits.float().clamp(-5, 4))
            shape = shape / shape.mean((2, 3), keepdim=True)
            swing = (shape.detach() - 1).flatten(1)
            spread = (swing * swing).mean(1, keepdim=True).add(1e-3).sqrt()
            pattern = (swing / spread * (3 / int(swing.shape[1])))[:, :, None]
            slopes = (maps.flatten(3).flatten(1, 2) @ pattern).reshape(-1, int(cells.shape[1]), _SLOPES)
            known = [context, summary.float(), slopes[:, :_K].flatten(1), spread]
            context = context + self.second_look(torch.cat(known, 1))
            context = context + self.third_look(context)
            return self._answer(shape, context, torch.cat([facts, slopes], 2), microns, dark)

    def _answer(self, shape: Tensor, context: Tensor, facts: Tensor, microns: Tensor, dark: Tensor) -> Haze:
        colour = torch.log(microns.clamp(min=0.3) / 0.55)[:, :, None]
        marks = torch.exp(-30 * (colour - torch.log(colour.new_tensor(_MARKS) / 0.55)) ** 2)
        scale, shift = self.shared(context)[:, None].split(_HEAD, 2)
        band = F.silu(self.band(torch.cat([facts, marks], 2)) * (1 + scale) + shift)
        own_depth, unevenness, own_veil = self.head(band).split(1, 2)
        depth, angstrom, veil, evidence = self.overall(context)[:, None].split(1, 2)
        light, tilt = self.airlight(context)[:, None].split(1, 2)
        slope = (1 + angstrom) * colour
        depth = depth - 1.2 - slope
        # A veil is some share of what the darkest ground shows, whatever the band's unit. Where the bands
        # share one unit, it also follows from the depth and a smooth airlight.
        seen = torch.log(torch.sigmoid(veil - slope + own_veil) * dark[:, :, None] + 1e-6)
        by_law = light - 0.6 - 0.3 * tilt * colour + torch.log(1.001 - torch.exp(-depth.clamp(-7, 1).exp()))
        veil = torch.exp(seen + torch.sigmoid(self.lawfulness(band) - 1) * (by_law.clamp(max=0) - seen))
        parts = torch.exp((depth + 0.3 * own_depth).clamp(-7, 1)), torch.sigmoid(3 + unevenness), veil
        return Haze(shape, parts[0][..., None], parts[1][..., None], parts[2][..., None], 3 * evidence[:, 0])


def _describe(cells: Tensor, microns: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each band's four maps, its facts, its level as a share of the anchors', and its mean darkest value."""
    present = (100 * microns).clamp(max=1)
    means = cells.mean((3, 4))
    level = means[:, :, 1] + _TINY
    counted = present[:, : _K - 1]  # the cirrus band is nearly black
    common = (level[:, : _K - 1].log() * counted).sum(1, keepdim=True) / counted.sum(1, keepdim=True).clamp(1)
    relative = (cells / level[:, :, None, None, None]).clamp(max=4)
    low, mean, high = relative[:, :, 0], relative[:, :, 1], relative[:, :, 2]
    contrast = torch.log((high - low).clamp(min=0) + 0.01)
    floors, peaks = _blocks(low, darkest=True), _blocks(high, darkest=False)
    facts = [
        *(2 * x - 1.4 for x in (floors.amin(2), floors.mean(2), floors.amax(2))),
        *(2 * x.clamp(min=0.5).log() - 0.7 for x in (peaks.amin(2), peaks.mean(2), peaks.amax(2))),
        torch.log(floors.amin(2) + 0.03) + 0.7,
        4 * means[:, :, 0] / level - 3.4,
        contrast.mean((2, 3)) + 2,
        torch.log((mean - 1).abs().mean((2, 3)) + 0.01) + 2,
        1.5 * (level.log() - common).clamp(min=-3),
        (level.log() + 1.6).clamp(min=-4),
        (floors.mean(2) * level * 5).clamp(max=4) - 0.5,
        3 * torch.log(microns.clamp(min=0.3) / 0.7),
        present,
    ]
    maps = torch.stack([low, mean, high, 0.3 * contrast], 2)
    maps = 3 * (maps - maps.mean((3, 4), keepdim=True))
    share = torch.exp(level.log() - common).clamp(max=3)
    return maps, torch.stack(facts, 2) * present[:, :, None], share, means[:, :, 0]


def _blocks(plane: Tensor, darkest: bool) -> Tensor:
    """The extreme of each of 4×4 blocks, N×B×16."""
    count, side = int(plane.shape[1]), int(plane.shape[2]) // 4
    extreme = torch.amin if darkest else torch.amax
    rows = extreme(plane.reshape(-1, count, 4, side, 4 * side), 3)
    return extreme(rows.reshape(-1, count, 16, side), 3)
