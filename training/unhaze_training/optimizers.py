"""AdamW, and Muon for the weights that suit it."""

import torch
from torch import Tensor, nn

from unhaze_training.recipes import Recipe

# Thinner weights, such as depthwise filters and the first and last layers, stay with AdamW.
THINNEST = 16


def for_recipe(recipe: Recipe, objective: nn.Module, network: nn.Module) -> dict[str, torch.optim.Optimizer]:
    """Between them, they move every trained parameter of the objective, which holds the network."""
    wide = [p for p in network.parameters() if recipe.optimizer == "muon" and _is_wide(p)]
    taken = set(wide)
    rest = [p for p in objective.parameters() if p.requires_grad and p not in taken]
    groups = [
        {"params": [p for p in rest if p.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0},
    ]
    optimizers: dict[str, torch.optim.Optimizer] = {"adamw": torch.optim.AdamW(groups, fused=True)}
    if wide:
        optimizers["muon"] = _muon(wide, recipe.weight_decay)
    return optimizers


def _is_wide(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(weight.shape[:2]) >= THINNEST


def _muon(weights: list[nn.Parameter], weight_decay: float) -> torch.optim.Muon:
    """torch's Muon takes only matrices, so it is given views of the channels-last weights: a row a filter."""
    matrices = [weight.detach().movedim(1, -1).view(len(weight), -1) for weight in weights]

    def share_gradients(*_: object) -> None:
        for weight, matrix in zip(weights, matrices, strict=True):
            matrix.grad = None if weight.grad is None else weight.grad.movedim(1, -1).flatten(1)

    # Steps as large as AdamW's let both share one learning rate.
    muon = torch.optim.Muon(matrices, weight_decay=weight_decay, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    muon.register_step_pre_hook(share_gradients)
    return muon
