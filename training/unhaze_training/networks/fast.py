"""`fast`: estimates the haze itself, and inverts it.

The head is physical: a map of optical depth, an airlight and one exposure factor. Given a free gain and
offset instead, a network hedges: it keeps the gain low and paints mean colours with the offset, which blurs.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhaze_training.networks.cells import CELL, Cells, Levels
from unhaze_training.networks.layers import conv, padded, upsample
from unhaze_training.networks.screen import Screen, mended, trust_in
from unhaze_training.networks.verdict import Verdict

# Bounds the gain, and with it the growth of sensor noise and JPEG blocks, at about 16. A camera
# that meters a transmission of 0.3 down to its usual exposure leaves about a thirteenth of the contrast.
MAX_DEPTH = 2.8


class Haze(NamedTuple):
    depth: Tensor  # N×3×h×w optical depth, per channel
    airlight: Tensor  # N×3×h×1
    exposure: Tensor  # N×1×1×1, the logarithm of the factor

    def field(self) -> tuple[Tensor, Tensor]:
        """Gain and offset of J = e·((I − A)·exp(τ) + A)."""
        exposure, stretch = torch.exp(self.exposure), torch.exp(self.depth)
        return exposure * stretch, exposure * self.airlight * (1 - stretch)

    def meeting_sky(self, cells: Tensor) -> "Haze":
        """Raises the airlight to the sky's brightness where the depth ends, and keeps the black point.

        The depth reaches a little past a skyline. A sky brighter than the airlight would glow there.
        `cells` holds the picture's mean colour in each.
        """
        depth = self.depth[:, 1:2]
        brightness = cells[:, 1:2] / self.airlight[:, 1:2]
        bordering = (F.max_pool2d(depth, 3, 1, 1) * 20 - 1).clamp(0, 1) * (1 - depth * 10).clamp(0, 1)
        sky = bordering * (brightness * 10 - 8).clamp(0, 1)
        # The constant keeps a few bright cells from passing for a skyline.
        length = sky.mean((2, 3), keepdim=True) + 0.003
        excess = (sky * (brightness - 1)).mean((2, 3), keepdim=True) / length
        lift = 1 + excess.clamp(0, 0.3)
        veil = (1 - torch.exp(-self.depth)) / lift
        return self._replace(depth=-torch.log(1 - veil), airlight=self.airlight * lift)


class Reading(NamedTuple):
    """What the encoder makes of a picture."""

    marked: Tensor  # N×1×h×w, the log-odds that a cell holds a mark
    trust: Tensor  # N×1×h×w, 0 on and beside marks
    cells: Levels  # with those marks painted over
    levels: list[Tensor]  # the features at each scale
    context: Tensor  # N×256, those of the whole picture
    whole: Tensor  # N×9×1×1, the figures that hold for all of it

    @property
    def presence(self) -> Tensor:
        """N×1×1×1, the U-Net's own log-odds that there is any haze."""
        return self.whole[:, 7:8]


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x)


class Rise(nn.Module):
    """A decoder step: doubles the resolution, adds the skip, and lets the whole picture modulate the sum."""

    def __init__(self, coarse: int, skip: int, width: int, context: int) -> None:
        super().__init__()
        self.coarse, self.skip = nn.Conv2d(coarse, width, 1), nn.Conv2d(skip, width, 1)
        self.modulation = nn.Linear(context, 2 * width)
        self.mix = Residual(width)

    def forward(self, coarse: Tensor, skip: Tensor, context: Tensor) -> Tensor:
        scale, shift = self.modulation(context)[:, :, None, None].chunk(2, 1)
        return self.mix(F.relu((upsample(self.coarse(coarse), 2) + self.skip(skip)) * (1 + scale) + shift))


class Fast(nn.Module):
    """A U-Net over cells, steered by whole-picture statistics. Sides must divide by 32."""

    OPTIONAL = ()
    # The modules that do well in half precision. The screen, the statistics and the heads do not.
    ROUGH = ("encoder", "decoder", "verdict.backbone")

    def __init__(self) -> None:
        super().__init__()
        widths, context = (32, 48, 96, 128), 256
        self.screen, self.cells = Screen(), Cells()
        self.encoder = nn.ModuleList(
            [
                nn.Sequential(conv(Cells.WIDTH, 48, 1), conv(48, widths[0], 1)),
                nn.Sequential(conv(widths[0], widths[1], stride=2), Residual(widths[1])),
                nn.Sequential(conv(widths[1], widths[2], stride=2), Residual(widths[2])),
                nn.Sequential(conv(widths[2], widths[3], stride=2), Residual(widths[3]), Residual(widths[3])),
            ]
        )
        self.context = nn.Sequential(
            nn.BatchNorm1d(2 * sum(widths)),
            nn.Linear(2 * sum(widths), context),
            nn.ReLU(),
            nn.Linear(context, context),
            nn.ReLU(),
        )
        self.decoder = nn.ModuleList(
            [Rise(128, 96, 96, context), Rise(96, 48, 48, context), Rise(48, 32, 16, context)]
        )
        self.local = nn.Conv2d(16, 1, 3)
        self.whole = nn.Linear(context, 9)
        self.verdict = Verdict()
        with torch.no_grad():
            self.local.weight *= 0.1
            self.whole.weight *= 0.1
        self.register_buffer("tints", torch.tensor([[-1.0, 0.0, 1.0], [-0.5, 1.0, -0.5]]), persistent=False)

    def read(self, picture: Tensor) -> Reading:
        with torch.autocast(picture.device.type, enabled=False):
            cells = Levels.of(picture)
            marked = self.screen(cells)
            # The screen learns from the marks alone, and not to hide whatever is hard to explain.
            trust = trust_in(marked.detach())
            cells = mended(cells, trust)
            x = self.cells(picture, cells, trust)
        levels = []
        for stage in self.encoder:
            x = stage(x)
            levels.append(x)
        pooled = [F.adaptive_avg_pool2d(level, 1) for level in levels]
        pooled += [level.amax((2, 3), keepdim=True) for level in levels]
        context = self.context(torch.cat(pooled, 1).flatten(1))
        with torch.autocast(picture.device.type, enabled=False):
            return Reading(
                marked, trust, cells, levels, context, self.whole(context.float())[:, :, None, None]
            )

    def estimate(self, reading: Reading) -> Haze:
        x = reading.levels[-1]
        for rise, skip in zip(self.decoder, reversed(reading.levels[:-1]), strict=True):
            x = rise(x, skip, reading.context)
        with torch.autocast(x.device.type, enabled=False):
            return self._head(self.local(padded(x.float())), reading.whole, reading.cells)

    def _head(self, local: Tensor, whole: Tensor, cells: Levels) -> Haze:
        level, light, glow, blue, green, scattering, exposure, _, relief = whole.chunk(9, 1)
        warm_to_blue, purple_to_green = self.get_buffer("tints")[:, None, :, None, None]
        # A picture without colour gets a neutral field, so greys stay grey.
        colourful = (cells.chroma().mean((2, 3), keepdim=True) * 100).clamp(max=1)
        depth = MAX_DEPTH * torch.sigmoid(level + local * 2 * torch.sigmoid(relief) - 1.5)
        spectrum = 1 + 0.3 * colourful * torch.tanh(scattering) * warm_to_blue
        tint = 0.2 * torch.tanh(blue / 2) * warm_to_blue + 0.08 * torch.tanh(green / 2) * purple_to_green
        # Fog is brighter toward the sky.
        upward = torch.linspace(1, -1, int(local.shape[2]), device=local.device)[:, None]
        airlight = (
            1.2
            * torch.sigmoid(light + 0.4)
            * (1 + colourful * tint)
            * (1 + 0.3 * torch.tanh(glow / 2) * upward)
        )
        exposure = 0.3 * torch.tanh(exposure / 2) * torch.tanh(depth.mean((2, 3), keepdim=True))
        return Haze((depth * spectrum).clamp(max=MAX_DEPTH), airlight, exposure)

    def clues(self, picture: Tensor, reading: Reading | None = None) -> tuple[Tensor, Tensor]:
        """What the verdict weighs."""
        reading = reading or self.read(picture)
        return self.verdict.describe(picture, reading.trust, reading.cells.mean), reading.presence

    def predict(self, picture: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Gain and offset, each N×3×H/4×W/4, as if there were haze; and the log-odds that there is, N×1."""
        reading = self.read(picture)
        return *self._field(reading), self.verdict(*self.clues(picture, reading))

    def forward(self, picture: Tensor) -> Tensor:
        """Dehazed whatever the verdict."""
        return apply_field(picture, *self._field(self.read(picture)))

    def _field(self, reading: Reading) -> tuple[Tensor, Tensor]:
        return self.estimate(reading).meeting_sky(reading.cells.mean).field()


def apply_field(picture: Tensor, gain: Tensor, offset: Tensor) -> Tensor:
    return upsample(gain, CELL) * picture + upsample(offset, CELL)
