"""One training loop for all the networks, on a CPU, a GPU, or many of either under torchrun."""

import copy
import itertools
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as distributed
from torch import Tensor, nn
from tqdm import tqdm

from unhaze_training import batches, objectives, optimizers, runs, vgg
from unhaze_training.data.folders import Example
from unhaze_training.errors import RunError
from unhaze_training.networks import build
from unhaze_training.networks.fast import Fast
from unhaze_training.pairs import Pairs
from unhaze_training.physical import Physical
from unhaze_training.recipes import Recipe
from unhaze_training.similarity import psnr, ssim

VALIDATIONS = 10
LONGEST_SECONDS_UNSAVED = 600


@dataclass(frozen=True)
class Plan:
    """One run. It ends with whichever comes first: `minutes`, `steps`, or the recipe's epochs."""

    recipe: Recipe
    training: Sequence[Example]
    validation: Sequence[Example]
    out: Path
    minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    resume: bool = False
    mixed_precision: bool | None = None  # by default, wherever the hardware has bfloat16
    compile: bool = False
    vgg_source: str = vgg.DEFAULT_SOURCE
    # A network whose output on hazy pictures stands in for the target, and its name.
    teacher: tuple[nn.Module, str] | None = None
    # A network to go on from, and the record of how it was made.
    start: tuple[nn.Module, runs.Record] | None = None

    def describe_data(self) -> dict[str, Any]:
        return {
            "kind": "pairs" if self.training[0].hazy else "clear pictures",
            "pictures": len(self.training),
            "sites": len({example.site for example in self.training}),
            "held_out": sorted({example.site for example in self.validation}),
            "teacher": self.teacher and self.teacher[1],
        }


def train(plan: Plan, trainer: "type[Trainer] | None" = None) -> runs.Record:
    """Trains, writes the run's folder, and returns its record. Raises RunError or DatasetError."""
    with _joined() as device:
        return (trainer or Trainer)(plan, device).run()


@contextmanager
def _joined() -> Iterator[torch.device]:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if "RANK" not in os.environ:
        yield device
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in it. Where it is only emulated, it is several times slower."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


class Trainer:
    """For colour pictures. Other data needs its own `make_objective`, `stream`, `held_out` and `validate`."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.recipe, self.device = plan, plan.recipe, device
        shared = distributed.is_initialized()
        self.rank, self.world = (distributed.get_rank(), distributed.get_world_size()) if shared else (0, 1)
        self.last_step = self._last_step()
        self.mixed_precision = has_bfloat16(device) if plan.mixed_precision is None else plan.mixed_precision
        torch.manual_seed(plan.seed)
        self.network = build(self.recipe.model, self.recipe.without)
        if plan.start:
            if plan.start[0].state_dict().keys() != self.network.state_dict().keys():
                raise RunError("the weights to start from belong to another network")
            self.network.load_state_dict(plan.start[0].state_dict())
        self.objective = self.make_objective().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.recipe.frozen_norms:
            self.network.eval()
        # A running average of the weights is what is validated and shipped.
        self.average = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.floats = _floats(self.average), _floats(self.network)
        self.weights = [p for p in self.network.parameters() if p.requires_grad]
        if plan.compile:
            # `fast` is so small that its loss costs as much as the network does.
            compiled = self.objective if self.recipe.loss == "physical" else self.network
            compiled.compile(mode="reduce-overhead", dynamic=False)
        self.optimizers = optimizers.for_recipe(self.recipe, self.objective, self.network)
        self.record = self._open_record()
        self.step_loss = nn.parallel.DistributedDataParallel(self.objective) if shared else self.objective

    def make_objective(self) -> nn.Module:
        if self.recipe.loss == "physical":
            return Physical(cast(Fast, self.network))
        if self.recipe.loss == "hybrid":
            return objectives.Hybrid(self.network, self.plan.vgg_source)
        return objectives.L1(self.network)

    def stream(self) -> Iterator[Any]:
        plan = self.plan
        stream = batches.stream(plan.training, self.recipe, self.device, plan.teacher and plan.teacher[0])
        return (Pairs(*(x.contiguous(memory_format=torch.channels_last) for x in pairs)) for pairs in stream)

    def held_out(self) -> list[Any]:
        count = 1024 if self.device.type == "cuda" else 64
        stream = batches.stream(self.plan.validation, replace(self.recipe, reuse=1), self.device)
        return list(itertools.islice(stream, math.ceil(count / self.recipe.batch)))

    def validate(self, held_out: list[Any]) -> tuple[dict[str, float], str]:
        """The scores of the averaged weights, and the same in words."""
        rows = []
        for hazy, target, *_ in held_out:
            restored = self.average(hazy).clamp(0, 1)
            error, haze = ((picture - target).abs().mean((1, 2, 3)) * 255 for picture in (restored, hazy))
            rows.append(torch.stack([psnr(restored, target), ssim(restored, target), error, haze], 1))
        table = torch.cat(rows)
        clear = table[:, 3] == 0
        quality, structure = table[~clear, :2].mean(0).tolist()
        harm = table[clear, 2].mean().nan_to_num().item()
        words = f"{quality:.2f} dB, SSIM {structure:.3f}, clear pictures changed by {harm:.2f} levels"
        return {"psnr": quality, "ssim": structure, "harm": harm}, words

    def _last_step(self) -> float:
        plan = self.plan
        per_epoch = math.ceil(len(plan.training) / (self.recipe.batch * self.world))
        limits = [limit for limit in (plan.steps, (self.recipe.epochs or 0) * per_epoch) if limit]
        if not limits and not plan.minutes:
            raise RunError("say how long to train, with --minutes, --steps or --epochs")
        return min(limits, default=math.inf)

    def _open_record(self) -> runs.Record:
        plan = self.plan
        data = plan.describe_data()
        if not (plan.out / runs.CHECKPOINT).exists():
            hardware = torch.cuda.get_device_name() if self.device.type == "cuda" else "CPU"
            origin = asdict(plan.start[1]) if plan.start else None
            return runs.Record(asdict(self.recipe), data, plan.seed, f"{self.world} × {hardware}", origin)
        if not plan.resume:
            raise RunError(f"{plan.out} holds a run already. Go on with --resume, or choose another folder")
        record, state = runs.load_checkpoint(plan.out)
        if (record.recipe, record.data, record.seed) != (asdict(self.recipe), data, plan.seed):
            raise RunError(
                f"{plan.out} was started with another recipe, seed or data, so it cannot be resumed"
            )
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        return record

    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        return {"objective": self.objective, "average": self.average, **self.optimizers}

    def run(self) -> runs.Record:
        record, plan = self.record, self.plan
        torch.manual_seed(0)  # the same pictures under the same haze, whatever the run's seed
        held_out = self.held_out() if self.rank == 0 else []
        torch.manual_seed(hash((plan.seed, self.rank, record.steps)) % 2**63)
        stream = self.stream()
        done = self._done()
        # The first step compiles and tunes kernels, so the clock starts after it.
        losses = [self._step(next(stream), done)] if done < 1 and self.last_step - record.steps > 1 else []
        began, saved = time.monotonic() - record.seconds, time.monotonic()
        shape = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(total=1, initial=done, bar_format=shape, disable=None if self.rank == 0 else True) as bar:
            while done < 1:
                losses.append(self._step(next(stream), done))
                record.seconds = time.monotonic() - began
                before, done = done, self._done()
                bar.update(done - before)
                overdue = time.monotonic() - saved > LONGEST_SECONDS_UNSAVED
                if overdue or int(done * VALIDATIONS) > int(before * VALIDATIONS):
                    if self.rank == 0:
                        bar.write(self._checkpoint(torch.stack(losses).mean().item(), held_out))
                    losses, saved = [], time.monotonic()
        return record

    def _done(self) -> float:
        done = max(
            self.record.steps / self.last_step, self.record.seconds / 60 / (self.plan.minutes or math.inf)
        )
        if self.world > 1:  # Clocks differ, and all processes must stop on the same step.
            agreed = torch.tensor(done, device=self.device)
            distributed.broadcast(agreed, 0)
            done = agreed.item()
        return min(done, 1)

    def _step(self, pairs: Pairs, done: float) -> Tensor:
        self.objective.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, self.mixed_precision):
            loss = self.step_loss(pairs, torch.full((), done, device=self.device))
        loss.backward()
        nn.utils.clip_grad_norm_(self.weights, 1.0)
        for optimizer in self.optimizers.values():
            for group in optimizer.param_groups:
                group["lr"] = self.recipe.rate_at(done) * group["pace"]
            optimizer.step()
        self.record.steps += 1
        self.record.samples += len(pairs.hazy) * self.world
        # The average spans about the last twentieth of the steps so far.
        weight = min(1, 20 / self.record.steps)
        torch._foreach_lerp_(*self.floats, weight)
        return loss.detach().clone()

    @torch.no_grad()
    def _checkpoint(self, loss: float, held_out: list[Pairs]) -> str:
        if not math.isfinite(loss):
            raise RunError(f"the loss became {loss}. Lower --learning-rate; the last good checkpoint is kept")
        scores, words = self.validate(held_out)
        self.record.history.append({"step": self.record.steps, "loss": loss, **scores})
        state = {name: part.state_dict() for name, part in self._parts().items()}
        runs.save(self.plan.out, self.record, self.average, state)
        return f"step {self.record.steps}, {self.record.seconds:.0f} s: loss {loss:.4f}; held out {words}"


def _floats(network: nn.Module) -> list[Tensor]:
    return [value.data for value in (*network.parameters(), *network.buffers()) if value.is_floating_point()]
