"""A run's folder: `checkpoint.pt` to resume from, `weights.safetensors` to export, and `curves.png`."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from matplotlib.figure import Figure
from safetensors import safe_open
from torch import nn

from unhaze.storage.atomic import open_atomic, write_atomic
from unhaze_training.errors import RunError
from unhaze_training.networks import build

FORMAT = 1
CHECKPOINT, WEIGHTS, CURVES = "checkpoint.pt", "weights.safetensors", "curves.png"


@dataclass
class Record:
    """How a set of weights was made. It travels with them, into the model card."""

    recipe: dict[str, Any]
    data: dict[str, Any]
    seed: int
    hardware: str
    started_from: dict[str, Any] | None = None
    steps: int = 0
    samples: int = 0
    seconds: float = 0
    history: list[dict[str, float]] = field(default_factory=list)


def save(folder: Path, record: Record, network: nn.Module, state: dict[str, Any]) -> None:
    """`network` is the one to ship; `state` is whatever else resuming needs."""
    save_weights(folder, record, network)
    with open_atomic(folder / CHECKPOINT) as file:
        torch.save({"format": FORMAT, "record": asdict(record), **state}, file)
    with open_atomic(folder / CURVES) as file:
        _plot(record).savefig(file, format="png")


def save_weights(folder: Path, record: Record, network: nn.Module) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: value.contiguous() for name, value in halved(network).items()}
    metadata = {"format": str(FORMAT), "record": json.dumps(asdict(record))}
    write_atomic(folder / WEIGHTS, safetensors.torch.save(weights, metadata))


def halved(network: nn.Module) -> dict[str, torch.Tensor]:
    """The weights as shipped: half precision, but for the vectors, whose variances can leave its range."""
    return {name: value.half() if value.ndim > 1 else value for name, value in network.state_dict().items()}


def load_checkpoint(folder: Path) -> tuple[Record, dict[str, Any]]:
    state = torch.load(folder / CHECKPOINT, map_location="cpu")
    _check_format(state["format"], folder)
    return Record(**state["record"]), state


def load_weights(folder: Path) -> tuple[nn.Module, Record]:
    if not (folder / WEIGHTS).is_file():
        raise RunError(f"{folder}: no {WEIGHTS} there. Name the folder that `unhaze train --out` wrote")
    with safe_open(folder / WEIGHTS, "pt") as file:
        metadata = file.metadata()
    _check_format(int(metadata["format"]), folder)
    record = Record(**json.loads(metadata["record"]))
    network = build(record.recipe["model"], record.recipe["without"])
    fill(network, safetensors.torch.load_file(folder / WEIGHTS))
    return network.eval(), record


def fill(network: nn.Module, weights: dict[str, torch.Tensor]) -> None:
    """Weights from before `fast` had a screen and a verdict leave those untrained. Raises RunError."""
    missing, unknown = network.load_state_dict(weights, strict=False)
    if faults := unknown + [name for name in missing if not name.startswith(("screen.", "verdict."))]:
        raise RunError(f"the weights belong to another network: {faults[0]} does not match")


def _check_format(found: int, folder: Path) -> None:
    if found > FORMAT:
        raise RunError(f"{folder} was written by a newer unhaze (format {found})")


def _plot(record: Record) -> Figure:
    figure = Figure((12, 3.2), layout="constrained")
    titles = {
        "loss": "Training loss",
        "psnr": "Held-out PSNR, dB",
        "ssim": "Held-out SSIM",
        "harm": "Change to clear pictures, levels",
        "ndvi": "Held-out NDVI error",
        "ndvi_drift": "Change to clear pictures' NDVI",
    }
    titles = {key: title for key, title in titles.items() if all(key in point for point in record.history)}
    for axes, (key, title) in zip(figure.subplots(1, len(titles)), titles.items(), strict=True):
        axes.plot([point["step"] for point in record.history], [point[key] for point in record.history], ".-")
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    return figure
