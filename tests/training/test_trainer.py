import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from tests.support.servers import free_port
from unhaze_training import batches, optimizers, runs, trainer
from unhaze_training.data.folders import find_clear
from unhaze_training.networks import NETWORKS, build
from unhaze_training.pairs import Pairs
from unhaze_training.recipes import PAPER, SHORT

SMALL = ("--size", 128, "--batch", 4)


@pytest.fixture(autouse=True)
def few_validations(monkeypatch):
    monkeypatch.setattr(trainer, "VALIDATIONS", 2)


def test_training_lowers_the_loss_and_leaves_its_files(unhaze_command, pairs_folder, tmp_path):
    unhaze_command("train", "--pairs", pairs_folder, "--out", tmp_path, "--steps", 40, *SMALL)
    _, record = runs.load_weights(tmp_path)
    assert (record.steps, record.samples) == (40, 160)
    assert record.history[-1]["loss"] < 0.8 * record.history[0]["loss"]
    assert {path.name for path in tmp_path.iterdir()} == {runs.CHECKPOINT, runs.WEIGHTS, runs.CURVES}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_step_moves_every_weight_against_its_gradient(name):
    torch.manual_seed(0)
    network = build(name, ["mgic"] if name == "uavd-net" else []).to(memory_format=torch.channels_last)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    before = [weight.detach().clone() for weight in weights]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    for optimizer in optimizers.for_recipe(SHORT[name], network, network).values():
        for group in optimizer.param_groups:
            group["lr"] = 1e-3
        optimizer.step()
    for old, new in zip(before, weights, strict=True):
        assert torch.cosine_similarity((old - new).flatten(), new.grad.flatten(), 0) > 0.5


def test_a_seed_gives_the_same_weights(unhaze_command, clear_folder, tmp_path):
    weights = []
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        unhaze_command(
            "train", "--clear", clear_folder, "--out", tmp_path / name, "--steps", 2, "--seed", seed, *SMALL
        )
        weights.append(runs.load_weights(tmp_path / name)[0].whole.weight)
    assert torch.equal(weights[0], weights[1])
    assert not torch.equal(weights[0], weights[2])


def test_a_run_is_resumed_only_when_asked_and_only_as_it_began(unhaze_command, clear_folder, tmp_path):
    call = ("train", "--clear", clear_folder, "--out", tmp_path, *SMALL)
    unhaze_command(*call, "--steps", 2)
    assert "--resume" in unhaze_command(*call, "--steps", 4, status=1).output
    assert "another recipe" in unhaze_command(*call, "--steps", 4, "--resume", "--seed", 5, status=1).output
    unhaze_command(*call, "--steps", 4, "--resume")
    record, state = runs.load_checkpoint(tmp_path)
    assert [point["step"] for point in record.history] == [2, 4]
    assert state["adamw"]["state"][0]["step"] == 4
    assert state["muon"]["state"][0]["momentum_buffer"].any()


def test_a_time_budget_ends_the_run(unhaze_command, clear_folder, tmp_path):
    call = ("train", "--clear", clear_folder, "--out", tmp_path, *SMALL)
    assert "how long" in unhaze_command(*call, status=1).output
    unhaze_command(*call, "--minutes", 0.01, "--steps", 10**6)
    assert 0 < runs.load_weights(tmp_path)[1].steps < 10**6


def test_uavd_net_trains_with_its_discriminator(unhaze_command, clear_folder, vgg_file, tmp_path):
    options = ("--model", "uavd-net", "--without", "mgic", "--steps", 1, "--vgg", vgg_file)
    unhaze_command("train", "--clear", clear_folder, "--out", tmp_path, *options, *SMALL)
    assert any(name.startswith("discriminator.") for name in runs.load_checkpoint(tmp_path)[1]["objective"])


def test_a_teacher_sets_the_targets_of_hazy_pictures_only(clear_folder):
    torch.manual_seed(0)
    recipe, teacher = replace(SHORT["dunet"], size=64, batch=32), torch.nn.Threshold(2, 0.25)
    hazy, target, *_ = next(batches.stream(find_clear(clear_folder), recipe, torch.device("cpu"), teacher))
    clear, taught = ((target == other).flatten(1).all(1) for other in (hazy, 0.25))
    assert clear.any()
    assert torch.equal(taught, ~clear)


def test_distilling_from_a_shipped_model(unhaze_command, clear_folder, tmp_path):
    call = ("train", "--clear", clear_folder, "--out", tmp_path, "--teacher", "fast", "--steps", 1)
    assert "its own size" in unhaze_command(*call, *SMALL, status=2).output
    unhaze_command(*call, "--batch", 4)
    assert runs.load_weights(tmp_path)[1].data["teacher"].startswith("fast version")


@pytest.mark.parametrize("present", [False, True])
def test_precision_follows_the_hardware_unless_it_is_chosen(clear_folder, tmp_path, monkeypatch, present):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_bf16": present})
    examples = find_clear(clear_folder)
    plan = trainer.Plan(SHORT["fast"], examples, examples, tmp_path, steps=1)
    for chosen, expected in ((None, present), (not present, not present)):
        used = trainer.Trainer(replace(plan, mixed_precision=chosen), torch.device("cpu")).mixed_precision
        assert used is expected


def test_replay_shows_each_fresh_batch_several_times_with_its_own_target():
    torch.manual_seed(0)
    pictures = [0.8 * torch.rand(4, 3, 16, 16) for _ in range(3)]
    shown = list(batches.replayed((Pairs.plain(x, x / 2) for x in pictures), reuse=4))
    assert [len(pairs.hazy) for pairs in shown] == [4] * 12
    assert all(torch.allclose(pairs.hazy / 2, pairs.target, atol=1e-3) for pairs in shown)


def test_the_paper_halves_uavd_nets_rate_every_25_epochs():
    rates = [PAPER["uavd-net"].rate_at(epoch / 100) for epoch in (0, 24, 25, 50, 99)]
    assert rates == pytest.approx([1e-4, 1e-4, 5e-5, 2.5e-5, 1.25e-5])


def test_two_processes_share_one_run(clear_folder, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    train = ["-m", "unhaze_cli", "train", "--clear", clear_folder, "--out", tmp_path, "--steps", 3, *SMALL]
    arguments = [sys.executable, *torchrun, "--master-port", free_port(), *train]
    subprocess.run([str(argument) for argument in arguments], check=True, timeout=200, env=loopback_only())
    _, record = runs.load_weights(tmp_path)
    assert (record.hardware, record.steps, record.samples) == ("2 × CPU", 3, 24)


def loopback_only():
    return {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
