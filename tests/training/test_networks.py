import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from unhaze_training import objectives
from unhaze_training.errors import RunError
from unhaze_training.networks import NETWORKS, build, count_parameters
from unhaze_training.networks.cells import Levels
from unhaze_training.networks.dunet import MixConv
from unhaze_training.networks.fast import Haze
from unhaze_training.networks.screen import mended, trust_in
from unhaze_training.pairs import Pairs
from unhaze_training.physical import Physical


@pytest.mark.parametrize(
    ("name", "without", "millions"),
    [
        ("dunet", [], 4.1925),
        ("dunet", ["dfeu"], 3.0803),
        ("dunet", ["mixconv", "dfeu"], 0.8432),
        ("uavd-net", [], 16.3),
    ],
)
def test_parameters_match_the_papers(name, without, millions):
    assert count_parameters(build(name, without)) == pytest.approx(millions * 1e6, rel=0.03)


def test_dunet_costs_what_its_paper_says():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        build("dunet")(torch.empty(1, 3, 256, 256))
    assert counter.get_total_flops() / 2 == pytest.approx(11.27e9, rel=0.05)


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "spectral"])
def test_every_parameter_gets_a_gradient(name):
    torch.manual_seed(0)
    network = build(name)
    objective = Physical(network) if name == "fast" else objectives.L1(network)
    objective(Pairs.plain(*torch.rand(2, 4, 3, 64, 64)), torch.zeros(())).backward()
    # `fast`'s verdict is fitted on its own.
    trained = {key: p for key, p in network.named_parameters() if not key.startswith("verdict.")}
    assert [key for key, p in trained.items() if p.grad is None or not p.grad.any()] == []


@pytest.mark.parametrize(
    ("name", "module"), [(name, module) for name, kind in NETWORKS.items() for module in kind.OPTIONAL]
)
def test_each_module_can_be_switched_off(name, module):
    network = build(name, [module]).eval()
    assert module not in {type(part).__name__.lower() for part in network.modules()}
    assert network(torch.rand(1, 3, 64, 128)).shape == (1, 3, 64, 128)


def test_an_unknown_module_is_refused():
    with pytest.raises(RunError, match="mixconv, dfeu"):
        build("dunet", ["cff"])


def test_fast_gives_a_grey_picture_a_neutral_field():
    gain, offset = build("fast").eval().predict(torch.rand(2, 1, 64, 64).expand(-1, 3, -1, -1))[:2]
    assert gain.std(1).max() < 1e-6
    assert offset.std(1).max() < 1e-6


def test_dunets_gradients_in_mixed_precision_are_those_of_full_precision():
    torch.manual_seed(0)
    block = MixConv(24).to(memory_format=torch.channels_last)
    features = torch.randn(2, 24, 64, 64).contiguous(memory_format=torch.channels_last)

    def gradient(mixed):
        with torch.autocast("cpu", torch.bfloat16, mixed):
            loss = block(features).float().square().sum()
        return torch.autograd.grad(loss, block.far[0].weight)[0]

    assert torch.cosine_similarity(gradient(True).flatten(), gradient(False).flatten(), 0) > 0.98


def test_a_sky_brighter_than_the_airlight_does_not_glow_along_the_skyline():
    picture = torch.full((1, 3, 64, 64), 0.3)
    picture[:, :, :32] = 0.78
    # As the network gives it: the depth fades out a few cells above the skyline.
    depth = 0.7 * ((torch.arange(64.0) - 24) / 16).clamp(0, 1).square().view(1, 1, 64, 1).expand(1, 3, 64, 64)
    haze = Haze(depth, torch.full((1, 3, 64, 1), 0.66), torch.zeros(1, 1, 1, 1))
    (gain, offset), (new_gain, new_offset) = haze.field(), haze.meeting_sky(picture).field()
    glow, new_glow = (
        ((g - 1) * 0.78 + o)[:, :, :32].abs().max() for g, o in ((gain, offset), (new_gain, new_offset))
    )
    assert new_glow < glow / 4
    assert torch.allclose(new_offset / new_gain, offset / gain, atol=1e-5)


def test_a_mark_that_the_screen_finds_leaves_no_trace_in_the_cells():
    torch.manual_seed(0)
    picture, marked = 0.5 + 0.05 * torch.rand(1, 3, 256, 256), torch.full((1, 1, 64, 64), -9.0)
    plain = Levels.of(picture)
    picture[:, :, 40:76, 100:136], marked[:, :, 10:19, 25:34] = 0, 9
    for before, after in zip(plain, mended(Levels.of(picture), trust_in(marked)), strict=True):
        assert (before - after).abs().max() < 0.04
        assert torch.allclose(before[:, :, 21:], after[:, :, 21:], atol=1e-6)
