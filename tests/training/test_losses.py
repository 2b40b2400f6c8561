import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from torchmetrics.functional.image import structural_similarity_index_measure

from tests.support.programs import skip_unless_ci
from unhaze_training import objectives
from unhaze_training.evaluation.lpips import LPIPS
from unhaze_training.pairs import Pairs
from unhaze_training.similarity import psnr, ssim
from unhaze_training.vgg import DEFAULT_SOURCE


@pytest.fixture
def pictures():
    torch.manual_seed(0)
    clear = torch.nn.functional.interpolate(torch.rand(2, 3, 24, 24), 96, mode="bilinear")
    return clear * 0.6 + 0.3, clear


def test_psnr_of_a_known_error(pictures):
    assert psnr(pictures[1] + 0.1, pictures[1]).tolist() == pytest.approx([20, 20], abs=1e-3)


def test_ssim_agrees_with_torchmetrics_inside_the_border(pictures):
    _, theirs = structural_similarity_index_measure(*pictures, data_range=1.0, return_full_image=True)
    assert ssim(*pictures).mean().item() == pytest.approx(theirs[..., 5:-5, 5:-5].mean().item(), abs=1e-4)


def test_lpips_on_the_hubs_vgg_grows_with_the_haze(pictures):
    if not try_to_load_from_cache(DEFAULT_SOURCE, "model.safetensors"):
        skip_unless_ci(
            f"VGG16 is not in the hub's cache: run `hf download {DEFAULT_SOURCE} model.safetensors`"
        )
    hazy, clear = pictures
    lpips = LPIPS()
    none, thin, dense = (lpips(torch.lerp(clear, hazy, amount), clear).mean() for amount in (0, 0.5, 1.5))
    assert none == 0 < thin < dense


def test_the_discriminator_learns_first_and_judges_later(pictures, vgg_file):
    hybrid = objectives.Hybrid(torch.nn.Conv2d(3, 3, 1), vgg_file).eval()

    def gradients(done):
        hybrid.zero_grad()
        hybrid(Pairs.plain(*pictures), torch.tensor(done)).backward()
        return [
            torch.cat([p.grad.flatten() for p in part.parameters()])
            for part in (hybrid.network, hybrid.discriminator)
        ]

    (early, judge_early), (late, judge_late) = gradients(0.0), gradients(1.0)
    assert not torch.allclose(early, late)
    # The network's attempt to fool it never moves the discriminator's own weights.
    assert judge_early.any()
    assert torch.allclose(judge_early, judge_late)
