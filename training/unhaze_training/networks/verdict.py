"""Whether there is haze at all, judged apart from how much there would be."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhaze_training.networks.mobilenet import MobileNet


def bounded(opinion: Tensor) -> Tensor:
    """On a picture unlike any that it was fitted to, a head can be far surer than it has reason to be."""
    return 8 * torch.tanh(opinion / 8)


class Verdict(nn.Module):
    """Weighs the U-Net's opinion with that of features which were learnt from real photographs.

    The U-Net knows haze well, but has seen few places. The two seldom make the same mistake. This part is
    fitted on its own, after the U-Net is trained; until then it passes on the U-Net's opinion.
    """

    HIDDEN = 80
    # Of the thumbnail's side. A larger view judges little better, and costs much more.
    SCALE = 0.625

    def __init__(self) -> None:
        super().__init__()
        self.backbone = MobileNet()
        self.standard = nn.BatchNorm1d(MobileNet.WIDTH)
        self.hidden, self.opinion = nn.Linear(MobileNet.WIDTH, self.HIDDEN), nn.Linear(self.HIDDEN, 1)
        self.blend = nn.Linear(2, 1)
        self.requires_grad_(False)
        self.blend.weight.copy_(torch.tensor([[0.0, 1.0]]))
        self.blend.bias.fill_(-2)

    def describe(self, picture: Tensor, trust: Tensor, around: Tensor) -> Tensor:
        """The features of a picture whose untrusted cells are painted over with the colours `around` them."""
        picture = F.interpolate(picture, scale_factor=self.SCALE, mode="bilinear")
        scale = int(picture.shape[2]) / int(trust.shape[2])
        kept, paint = (F.interpolate(x, scale_factor=scale) for x in (trust, around * (1 - trust)))
        return self.backbone(picture * kept + paint)

    def forward(self, features: Tensor, presence: Tensor) -> Tensor:
        """The log-odds of haze, N×1."""
        opinion = self.opinion(F.relu(self.hidden(self.standard(features))))
        return self.blend(torch.cat([bounded(opinion), presence.flatten(1)], 1))
