"""Varies clear pictures, so that a network can neither memorise them nor lean on their colours."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unhaze_training.synthesis.chance import Dice

OVERCAST_SHARE = 0.35
# Scales every change of tone and colour.
VARIETY = 0.55


def vary(clear: Tensor, hazy: Tensor, has_sky: Tensor) -> Tensor:
    """Changes black level, tone and colour. `hazy` marks the scenes that will get haze."""
    dice = Dice(clear)
    amount = VARIETY * dice.uniform(0.3, 1.3)
    # Most "clear" aerial pictures hold a thin veil of their own. As targets they should often be rid of it;
    # as examples of what to leave alone they mostly keep it.
    reduced = F.avg_pool2d(clear, 2)
    darkest = reduced.amin((1, 2, 3), keepdim=True)
    # Only where there are shadows does the darkest value measure a veil; on flat ground it is the ground.
    shadowed = (darkest < 0.25) & (reduced.std((2, 3), keepdim=True).mean(1, keepdim=True) > 0.07)
    unveiled = shadowed & dice.chance(torch.where(hazy, torch.where(has_sky, 0.75, 0.5), 0.25))
    veil = (darkest + 0.02) * dice.uniform(0.2, 1) * unveiled
    x = ((clear - veil) / (1 - veil)).clamp(min=1e-4)
    # An overcast day, exposed brightly, lifts the shadows as haze does, but keeps its colour.
    overcast = dice.uniform(0, 0.4) * (~hazy & ~has_sky & dice.chance(OVERCAST_SHARE))
    # Views with a sky are exposed for it, and often leave the ground dark.
    backlit = dice.uniform(0, 0.5) * (has_sky & dice.chance(0.4))
    x = x ** (1 - overcast + backlit)
    x = x ** (dice.normal(0.14) * amount).exp() * ((dice.normal(0.14) + dice.normal(0.03, 3)) * amount).exp()
    grey = x.mean(1, keepdim=True)
    chroma = x - grey
    hue = (dice.normal(0.15) + dice.chance(0.08) * dice.normal(1.5)) * amount
    chroma = chroma * hue.cos() + (chroma.roll(1, 1) - chroma.roll(-1, 1)) * hue.sin() / 3**0.5
    x = grey + chroma * (dice.normal(0.22) * amount + overcast - backlit / 2).exp()
    # From the soft look of an enlarged picture to the crisp one of a reduced frame.
    soft = F.avg_pool2d(F.pad(x, (1, 1, 1, 1), mode="replicate"), 3, 1)
    return torch.lerp(x, soft, dice.uniform(-1.2, 0.5)).clamp(0, 1)
