"""AdamW, and Muon for the weights that suit it."""

from typing import Any

import torch
from torch import Tensor, nn

from unhaze_training.networks.screen import Screen
from unhaze_training.recipes import Recipe

# Thinner weights, such as depthwise filters and the first and last layers, stay with AdamW.
THINNEST = 16
# The screen has its labels, and nothing to forget, so fine-tuning need not be gentle with it.
SCREEN_PACE = 8


def for_recipe(recipe: Recipe, objective: nn.Module, network: nn.Module) -> dict[str, torch.optim.Optimizer]:
    """Between them, they move every trained parameter of the objective, which holds the network.

    Each group of parameters has a `pace`, by which the learning rate is to be multiplied.
    """
    new = {p for part in network.modules() if isinstance(part, Screen) for p in part.parameters()}
    wide = {p for p in network.parameters() if recipe.optimizer == "muon" and _is_wide(p)}
    groups: dict[tuple[bool, float, float], list[nn.Parameter]] = {}
    for p in (p for p in objective.parameters() if p.requires_grad):
        pace = SCREEN_PACE if p in new and recipe.frozen_norms else 1
        groups.setdefault((p in wide, recipe.weight_decay * (p.ndim > 1), pace), []).append(p)
    for_adamw, for_muon = (
        [
            {"params": ps, "weight_decay": decay, "pace": pace}
            for (kind, decay, pace), ps in groups.items()
            if kind == muon
        ]
        for muon in (False, True)
    )
    optimizers: dict[str, torch.optim.Optimizer] = {"adamw": torch.optim.AdamW(for_adamw, fused=True)}
    if for_muon:
        optimizers["muon"] = Muon(for_muon)
    return optimizers


def _is_wide(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(weight.shape[:2]) >= THINNEST


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised (Jordan et al. 2024), in steps as large as AdamW's so that both share a rate.

    torch's own always computes in bfloat16, which takes seconds a step on a CPU without such instructions.
    """

    MOMENTUM = 0.9

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                momentum = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - self.MOMENTUM)
                update = _orthogonal(weight.grad.lerp(momentum, self.MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value near 1."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (matrix.norm() + 1e-7)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.T if tall else x).float()
