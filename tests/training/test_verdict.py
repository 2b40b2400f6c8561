import pytest
import torch
from safetensors.torch import save_file

from unhaze.models.repository import ModelRepository
from unhaze_training import runs, verdict_fit
from unhaze_training.export.weights import load_exported
from unhaze_training.networks.mobilenet import MobileNet
from unhaze_training.networks.verdict import Verdict

SHIPPED = ModelRepository().resolve("fast").folder


def cases(count):
    """Twenty features tell haze apart, and so does the U-Net, each with errors of its own."""
    hazy, features = (torch.rand(count) < 0.5).float(), torch.randn(count, MobileNet.WIDTH)
    features[:, :20] += hazy[:, None] * 0.7
    presence = 4 * hazy - 2 + 2 * torch.randn(count)
    return verdict_fit.Cases(5 * features + 3, presence, hazy, torch.ones(count), torch.arange(count) % 5)


def test_a_fitted_verdict_beats_the_u_net_and_seldom_raises_a_false_alarm():
    torch.manual_seed(0)
    verdict, seen, new = Verdict().eval(), cases(2000), cases(2000)
    verdict_fit.calibrate(verdict, seen, verdict_fit.fit(verdict, seen))
    called, clear = verdict(new.features, new.presence[:, None])[:, 0] > 0, new.hazy == 0
    alone = new.presence > new.presence[clear].quantile(1 - verdict_fit.FALSE_ALARMS)
    assert called[clear].float().mean() < 1.5 * verdict_fit.FALSE_ALARMS
    assert called[~clear].float().mean() > alone[~clear].float().mean() + 0.1


def test_the_command_changes_the_verdict_and_nothing_else(unhaze_command, clear_folder, tmp_path):
    shipped, backbone = load_exported(SHIPPED)[0], tmp_path / "backbone.safetensors"
    save_file(shipped.verdict.backbone.state_dict(), backbone)
    call = ("train", "--clear", clear_folder, "--start-from", SHIPPED, "--out", tmp_path / "run")
    unhaze_command(*call, "--verdict", backbone, "--steps", 2)
    network, record = runs.load_weights(tmp_path / "run")
    changed = [
        key for key, value in network.state_dict().items() if not value.equal(shipped.state_dict()[key])
    ]
    assert "verdict.hidden.weight" in changed
    assert all(key.startswith("verdict.") and "backbone" not in key for key in changed)
    assert (record.recipe["loss"], record.samples) == ("verdict", 32)
    assert "holds a run" in unhaze_command(*call, "--verdict", backbone, "--steps", 2, status=1).output


@pytest.mark.parametrize("given", [("--steps", 2), ("--start-from", SHIPPED)])
def test_a_verdict_needs_weights_and_steps(unhaze_command, clear_folder, tmp_path, given):
    call = ("train", "--clear", clear_folder, "--out", tmp_path, "--verdict", "absent.safetensors", *given)
    assert "a verdict needs" in unhaze_command(*call, status=1).output
