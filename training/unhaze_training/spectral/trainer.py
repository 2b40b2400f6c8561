"""What the spectral network learns to minimise, and how the training loop feeds and validates it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhaze_training.data.folders import Example
from unhaze_training.networks.spectral import Spectral
from unhaze_training.spectral.ground import Ground
from unhaze_training.spectral.synthesis import SLOT, Bands, synthesise
from unhaze_training.trainer import Trainer

_HELD_OUT_VIEWS, _HELD_OUT_PAIRS = 100, 1024
# To dehaze a clear scene does more harm than to pass over a hazy one.
_CLEAR_WEIGHT = 6.0


def _ndvi(cells: Tensor) -> Tensor:
    red, infrared = (cells[:, SLOT[name]].clamp(min=0) for name in ("red", "nir"))
    return (infrared - red) / (infrared + red + 0.01)


def _ndvi_error(cells: Tensor, target: Tensor, microns: Tensor) -> Tensor:
    has_both = (microns[:, SLOT["red"]] > 0) & (microns[:, SLOT["nir"]] > 0)
    return (_ndvi(cells) - _ndvi(target)).abs().mean((1, 2, 3)) * has_both


def _corrected(microns: Tensor) -> Tensor:
    return (microns > 0) & (torch.arange(microns.shape[1], device=microns.device) != SLOT["cirrus"])


class Objective(nn.Module):
    """The error of each band against its own level, that of NDVI, that of the shape, and the verdict's."""

    def __init__(self, network: Spectral) -> None:
        super().__init__()
        self.network = network

    def forward(self, pairs: Bands, done: Tensor) -> Tensor:
        haze = self.network(pairs.hazy, pairs.microns, pairs.kind)
        amount = pairs.depth.mean((1, 2, 3))
        is_hazy, counted = amount > 0, _corrected(pairs.microns)
        shape = (haze.shape * amount.view(-1, 1, 1, 1) - pairs.depth).abs().mean((1, 2, 3))
        # A quarter of the cells teaches as much as all of them.
        down, across = torch.randint(2, (2,)).tolist()
        hazy, target = (x[:, :, ::2, down::2, across::2].contiguous() for x in (pairs.hazy, pairs.target))
        transmission, veil = haze._replace(shape=haze.shape[..., down::2, across::2]).layers()
        restored = (hazy - veil[:, :, None]) / transmission[:, :, None]
        level = target.mean((2, 3, 4))
        level = level + (level * counted).sum(1, keepdim=True) / counted.sum(1, keepdim=True)
        bands = ((restored - target).abs().mean((2, 3, 4)) / level * counted).sum(1) / counted.sum(1)
        field = bands + 2 * _ndvi_error(restored, target, pairs.microns) + 0.5 * shape / (amount + 0.3)
        verdict = F.binary_cross_entropy_with_logits(
            haze.evidence[:, 0], is_hazy.float(), torch.where(is_hazy, 1, _CLEAR_WEIGHT)
        )
        # The field is learnt as if there were haze, so that a flight or a user can overrule the verdict.
        return (field * is_hazy).mean() + 0.06 * verdict


class SpectralTrainer(Trainer):
    def make_objective(self) -> nn.Module:
        return Objective(cast(Spectral, self.network))

    def stream(self) -> Iterator[Any]:
        return self._batches(Ground(self.plan.training, self.recipe.size))

    def held_out(self) -> list[Any]:
        validation: Sequence[Example] = self.plan.validation
        batches = self._batches(Ground(validation, self.recipe.size, _HELD_OUT_VIEWS))
        return list(itertools.islice(batches, -(-_HELD_OUT_PAIRS // self.recipe.batch)))

    def _batches(self, ground: Ground) -> Iterator[Bands]:
        while True:
            yield Bands(*(part.to(self.device) for part in synthesise(ground, self.recipe.batch)))

    def validate(self, held_out: list[Any]) -> tuple[dict[str, float], str]:
        rows = []
        for hazy, target, microns, kind, depth in held_out:
            haze = self.average(hazy, microns, kind)
            transmission, veil = (x[:, :, None] for x in haze.layers())
            is_changed, counted = haze.evidence.view(-1, 1, 1, 1, 1) > 0, _corrected(microns)
            restored = torch.where(is_changed, ((hazy - veil) / transmission).clamp(0, 1), hazy)
            squares = ((restored - target).square().mean((2, 3, 4)) * counted).sum(1) / counted.sum(1)
            errors = (_ndvi_error(x[:, :, 1:2], target[:, :, 1:2], microns) for x in (restored, hazy))
            rows.append(torch.stack([-10 * squares.log10(), *errors, depth.mean((1, 2, 3))], 1))
        table = torch.cat(rows)
        is_clear = table[:, 3] == 0
        quality, after, before = table[~is_clear, :3].mean(0).tolist()
        drift = table[is_clear, 1].mean().item()
        return {"psnr": quality, "ndvi": after, "ndvi_drift": drift}, (
            f"{quality:.2f} dB, NDVI error {after:.4f} from {before:.4f}, and {drift:.4f} on clear pictures"
        )
