"""Varies clear pictures, so that a network can neither memorise them nor lean on their colours."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unhaze_training.synthesis.chance import Dice, power

OVERCAST_SHARE = 0.35
EXPOSED_SHARE = 0.4
TINTED_SHARE = 0.03
# Scales every change of tone and colour.
VARIETY = 0.55


def vary(clear: Tensor, hazy: Tensor, has_sky: Tensor) -> Tensor:
    """Changes black level, tone and colour. `hazy` marks the scenes that will get haze."""
    dice = Dice(clear)
    amount = VARIETY * dice.uniform(0.3, 1.3)
    # Most "clear" aerial pictures hold a thin veil of their own. As targets they should often be rid of it;
    # as examples of what to leave alone they mostly keep it.
    reduced = (clear[:, :, ::2, ::2] + clear[:, :, 1::2, 1::2]) / 2
    darkest = reduced.amin((1, 2, 3), keepdim=True)
    # Only where there are shadows does the darkest value measure a veil; on flat ground it is the ground.
    varied = reduced.std((2, 3), keepdim=True).mean(1, keepdim=True) > 0.07
    shadowed = (darkest < 0.25) & varied
    unveiled = shadowed & dice.chance(torch.where(hazy, torch.where(has_sky, 0.9, 0.45), 0.25))
    veil = (darkest + 0.02 + 0.02 * has_sky) * (dice.uniform(0.2, 1) + 0.4 * has_sky).clamp(max=1) * unveiled
    x = (clear - veil) / (1 - veil)
    # An overcast day, exposed brightly, lifts the shadows as haze does, but keeps its colour.
    overcast = dice.uniform(0, 0.4) * (
        ~has_sky & dice.chance(torch.where(hazy, varied / 3, 1) * OVERCAST_SHARE)
    )
    # Cameras and satellite products bring dark ground up to a middle grey, and some go well beyond.
    level = reduced.mean((1, 2, 3), keepdim=True) - veil / 2 + 0.02
    # Flat ground keeps its own tone, which is all that there is to judge its haze by.
    exposed = ~has_sky & varied & dice.chance(EXPOSED_SHARE)
    exposure = (dice.uniform(0.42, 0.56) / level).clamp(0.9, 1.6) ** exposed
    exposure = torch.where(dice.chance(0.04), dice.uniform(1.1, 1.6), exposure ** (1 - 2 * overcast))
    # Views with a sky are exposed for it, and often leave the ground dark.
    backlit = dice.uniform(0, 0.5) * (has_sky & dice.chance(0.5))
    exposure = exposure * ((dice.normal(0.14) + dice.normal(0.03, 3)) * amount).exp()
    # Near-infrared cameras and false colour tint everything, without lifting the blacks.
    exposure = exposure * (dice.normal(0.14, 3) * dice.chance(TINTED_SHARE * (1 + ~hazy))).exp()
    x = power(x, (1 - overcast + backlit) * (dice.normal(0.14) * amount).exp()) * exposure
    grey = x.mean(1, keepdim=True)
    chroma = x - grey
    hue = (dice.normal(0.15) + dice.chance(0.08) * dice.normal(1.5)) * amount
    chroma = chroma * hue.cos() + (chroma.roll(1, 1) - chroma.roll(-1, 1)) * hue.sin() / 3**0.5
    x = grey + chroma * (dice.normal(0.22) * amount + overcast - backlit / 2).exp()
    # From the soft look of an enlarged picture to the crisp one of a reduced frame.
    soft = F.pad(x, (1, 1, 1, 1), mode="replicate")
    soft = soft[:, :, :-2] + soft[:, :, 1:-1] + soft[:, :, 2:]
    soft = (soft[..., :-2] + soft[..., 1:-1] + soft[..., 2:]) / 9
    return torch.lerp(x, soft, dice.uniform(-1.2, 0.5)).clamp(0, 1)
