"""Fits and calibrates `fast`'s verdict, on scenes that are each shown clear and hazy.

The backbone is frozen, so each picture is described once, and the head is fitted to those descriptions.
"""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

from unhaze_training import runs
from unhaze_training.data.bank import Bank
from unhaze_training.data.folders import Example
from unhaze_training.errors import RunError
from unhaze_training.networks.fast import Fast
from unhaze_training.networks.verdict import Verdict, bounded
from unhaze_training.pairs import Pairs
from unhaze_training.synthesis import twins
from unhaze_training.synthesis.marks import add_marks
from unhaze_training.trainer import Plan

FOLDS = 5
SCENES_A_STEP = 8
# Evidence is above 0 for this share of the clear pictures, from sites that the head was not fitted to.
FALSE_ALARMS = 0.03


class Cases(NamedTuple):
    features: Tensor  # N×WIDTH
    presence: Tensor  # N, the U-Net's opinion
    hazy: Tensor  # N, 1 or 0
    weight: Tensor  # N
    fold: Tensor  # N


def train_verdict(plan: Plan, backbone: str) -> runs.Record:
    """Writes a run's weights: those that the plan starts from, with a new verdict. Raises RunError."""
    if not plan.start or not isinstance(plan.start[0], Fast) or not plan.steps or plan.training[0].hazy:
        raise RunError("a verdict needs --clear, --steps, and `fast`'s weights to start from")
    if (plan.out / runs.WEIGHTS).exists():
        raise RunError(f"{plan.out} holds a run already. Choose another folder")
    network, origin = plan.start[0].eval(), plan.start[1]
    network.verdict.backbone.load_pretrained(backbone)
    torch.manual_seed(plan.seed)
    began, size = time.monotonic(), origin.recipe["size"]
    cases = gather(network, plan.training, size, plan.steps)
    point = calibrate(network.verdict, cases, fit(network.verdict, cases))
    recipe = replace(plan.recipe, loss="verdict", size=size, batch=2 * SCENES_A_STEP)
    record = runs.Record(
        asdict(recipe), plan.describe_data(), plan.seed, "1 × CPU", asdict(origin), plan.steps
    )
    record.samples, record.seconds, record.history = len(cases.hazy), time.monotonic() - began, [point]
    runs.save_weights(plan.out, record, network)
    return record


@torch.no_grad()
def gather(network: Fast, examples: Sequence[Example], size: int, steps: int) -> Cases:
    """The sites are dealt into folds, each of which gets a like share of the steps."""
    sites = sorted({example.site for example in examples})
    folds = min(FOLDS, len(sites))
    if min(folds, steps) < 2:
        raise RunError("a verdict needs two training sites and two steps or more, to be calibrated")
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    rows, bar = [], tqdm(total=steps, disable=None)
    for fold in range(min(folds, steps)):
        bank = Bank([e for e in examples if e.site in sites[fold::folds]], size, torch.device("cpu"))
        for _ in range(fold, steps, folds):
            views, has_sky = bank.draw(SCENES_A_STEP)
            clear, pairs = twins(views[:, :3], views[:, 3:], has_sky)
            shown = add_marks(torch.cat([clear, pairs.hazy]), 0.15)[0]
            features, presence = network.clues(shown.contiguous(memory_format=torch.channels_last))
            ones = torch.ones(SCENES_A_STEP)
            hazy, weight = torch.cat([0 * ones, ones]), torch.cat([ones, _plainness(pairs)])
            rows.append(Cases(features, presence.flatten(), hazy, weight, torch.full_like(hazy, fold)))
            bar.update()
    bar.close()
    return Cases(*map(torch.cat, zip(*rows, strict=True)))


def _plainness(pairs: Pairs) -> Tensor:
    """From 0 for haze that no one could tell from the ground's own tones, to 1 for haze that is plain."""
    depth, change = pairs.depth.flatten(1).quantile(0.9, 1), (pairs.hazy - pairs.target).abs().mean((1, 2, 3))
    return (depth / 0.15 - 1).clamp(0, 1) * (change > 4 / 255)


def fit(verdict: Verdict, cases: Cases) -> Tensor:
    """Fits a small head without each fold in turn, and makes the verdict's own their mean.

    Returns each case's log-odds from the head that never saw its site.
    """
    verdict.standard.weight.fill_(1)
    verdict.standard.bias.zero_()
    spread = cases.features.std(0)
    verdict.standard.get_buffer("running_mean").copy_(cases.features.mean(0))
    verdict.standard.get_buffer("running_var").copy_((spread + 0.02 * spread.mean()) ** 2)
    features, unseen = verdict.standard(cases.features), torch.zeros_like(cases.hazy)
    folds = cases.fold.unique()
    verdict.opinion.bias.zero_()
    for fold, units in zip(folds, torch.arange(Verdict.HIDDEN).tensor_split(len(folds)), strict=True):
        out = cases.fold == fold
        hidden, opinion = _fit_head(features[~out], cases.hazy[~out], cases.weight[~out], len(units))
        unseen[out] = opinion(F.relu(hidden(features[out])))[:, 0]
        verdict.hidden.weight[units], verdict.hidden.bias[units] = hidden.weight, hidden.bias
        verdict.opinion.weight[:, units] = opinion.weight / len(folds)
        verdict.opinion.bias.add_(opinion.bias / len(folds))
    return unseen


@torch.enable_grad()
def _fit_head(features: Tensor, hazy: Tensor, weight: Tensor, width: int) -> tuple[nn.Linear, nn.Linear]:
    hidden, opinion = nn.Linear(features.shape[1], width), nn.Linear(width, 1)
    head = nn.Sequential(nn.Dropout(0.2), hidden, nn.ReLU(), opinion)
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=1, fused=True)
    batch = 128
    steps = max(10 * len(hazy) // batch, 50)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 2e-3 * (1 - step / steps)
        chosen = torch.randint(len(hazy), (batch,))
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(
            head(features[chosen])[:, 0], hazy[chosen], weight[chosen]
        ).backward()
        optimizer.step()
    head.requires_grad_(False)
    return hidden, opinion


def calibrate(verdict: Verdict, cases: Cases, unseen: Tensor) -> dict[str, float]:
    """Scales the sum of both opinions to log-odds, and puts 0 where false alarms are rare.

    The opinions count equally. Fitted weights would favour the U-Net, which has seen these sites.
    """
    total, clear = bounded(unseen) + cases.presence, cases.hazy == 0
    scales, centres = torch.linspace(0.1, 1.5, 57), total.quantile(torch.linspace(0.2, 0.8, 61))

    def loss(scale: Tensor, centre: Tensor) -> float:
        return F.binary_cross_entropy_with_logits(scale * (total - centre), cases.hazy, cases.weight).item()

    least, scale = min((loss(scale, centre), scale.item()) for scale in scales for centre in centres)
    threshold = total[clear].quantile(1 - FALSE_ALARMS)
    verdict.blend.weight.fill_(scale)
    verdict.blend.bias.fill_(-scale * threshold)
    found = (total > threshold)[~clear & (cases.weight > 0)].float().mean().item()
    return {"loss": least, "found": found}
