"""Streams of batches, from a user's pairs or from synthesis."""

from collections import deque
from collections.abc import Iterator, Sequence

import torch
from torch import nn

from unhaze_training.data.bank import Bank
from unhaze_training.data.folders import Example
from unhaze_training.pairs import Pairs
from unhaze_training.recipes import Recipe
from unhaze_training.synthesis import SYNTHESES
from unhaze_training.synthesis.chance import Dice

# A GPU makes this many pictures in hardly more time than one batch, so they are made together and dealt out.
GPU_CHUNK = 512
# Among a user's pairs, this share shows the clear picture as the input, so that it stays untouched.
CLEAR_PAIR_SHARE = 0.15
# At 256 pixels, these take 0.8 GB.
REPLAY_PAIRS = 1000


def stream(
    examples: Sequence[Example], recipe: Recipe, device: torch.device, teacher: nn.Module | None = None
) -> Iterator[Pairs]:
    """Loads the pictures now, and returns an endless iterator over batches."""
    bank = Bank(examples, recipe.size, device)
    chunk = recipe.batch * (max(GPU_CHUNK // recipe.batch, 1) if device.type == "cuda" else 1)

    teacher = teacher and teacher.to(device)

    @torch.no_grad()
    def batches() -> Iterator[Pairs]:
        while True:
            views, has_sky = bank.draw(chunk)
            clear, rest = views[:, :3], views[:, 3:]
            if bank.paired:
                untouched = torch.rand(chunk, 1, 1, 1, device=device) < CLEAR_PAIR_SHARE
                pairs = Pairs.plain(torch.where(untouched, clear, rest), clear)
            else:
                pairs = SYNTHESES[recipe.synthesis](clear, rest, has_sky)
            if teacher is not None:
                has_haze = (pairs.hazy != pairs.target).flatten(1).any(1).view(-1, 1, 1, 1)
                taught = torch.where(has_haze, teacher(pairs.hazy).clamp(0, 1), pairs.target)
                pairs = pairs._replace(target=taught)
            yield from pairs.split(recipe.batch)

    return batches() if recipe.reuse == 1 else replayed(batches(), recipe.reuse)


def replayed(fresh: Iterator[Pairs], reuse: int) -> Iterator[Pairs]:
    """Takes a fresh batch for every `reuse` that it gives, which are drawn from the latest pairs.

    On a CPU, making a pair costs more than learning from it. Each is shown mirrored or not, and in slightly
    other light.
    """
    kept: deque[Pairs] = deque(maxlen=REPLAY_PAIRS)
    for batch in fresh:
        kept.extend(Pairs(*(part.half() for part in pair)) for pair in batch.split(1))
        for _ in range(reuse):
            chosen = [kept[index] for index in torch.randperm(len(kept))[: len(batch.hazy)].tolist()]
            pairs = Pairs(*(torch.cat(parts).float() for parts in zip(*chosen, strict=True)))
            if torch.rand(()) < 0.5:
                pairs = Pairs(*(part.flip(3) for part in pairs))
            dice = Dice(pairs.hazy)
            light = dice.factor(0.03) * dice.factor(0.008, 3)
            yield pairs._replace(
                hazy=(pairs.hazy * light).clamp_(max=1), target=(pairs.target * light).clamp_(max=1)
            )
