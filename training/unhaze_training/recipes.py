"""Training presets: ours, made for minutes on one GPU, and the two papers' own."""

import math
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    model: str
    loss: Literal["physical", "l1", "hybrid", "verdict", "bands"]
    learning_rate: float
    batch: int
    size: int = 256
    optimizer: Literal["muon", "adamw"] = "muon"
    weight_decay: float = 0.01  # with 0, AdamW is Adam
    schedule: Literal["cosine", "constant", "halving"] = "cosine"
    epochs: int | None = None
    synthesis: str = "mixed"
    without: tuple[str, ...] = ()
    reuse: int = 1  # how many times each pair is shown, on average
    frozen_norms: bool = False  # batch normalisation keeps the statistics that it started with

    def for_fine_tuning(self, size: int) -> "Recipe":
        rate, batch = self.learning_rate / 5, min(self.batch, 16)
        return replace(self, size=size, learning_rate=rate, batch=batch, frozen_norms=self.model == "fast")

    def rate_at(self, done: float) -> float:
        """The learning rate when the share `done` of the run is over."""
        factors = {
            "cosine": min(1, 0.02 + done / 0.04) * (0.505 + 0.495 * math.cos(math.pi * done)),
            "constant": 1,
            "halving": 0.5 ** min(int(4 * done), 3),
        }
        return self.learning_rate * factors[self.schedule]


SHORT = {
    "fast": Recipe("fast", "physical", 4e-3, 128, weight_decay=0.05, synthesis="bare"),
    "dunet": Recipe("dunet", "l1", 2e-3, 16),
    "uavd-net": Recipe("uavd-net", "hybrid", 1.5e-3, 16),
    "spectral": Recipe("spectral", "bands", 4e-3, 48, size=32, weight_decay=0.05, synthesis="spectral"),
}
PAPER = {
    "dunet": replace(
        SHORT["dunet"],
        optimizer="adamw",
        learning_rate=2e-4,
        batch=24,
        schedule="constant",
        epochs=1000,
        synthesis="paddy",
    ),
    "uavd-net": replace(
        SHORT["uavd-net"],
        optimizer="adamw",
        learning_rate=1e-4,
        size=512,
        weight_decay=0,
        schedule="halving",
        epochs=100,
    ),
}
RECIPES = {"short": SHORT, "paper": PAPER}
