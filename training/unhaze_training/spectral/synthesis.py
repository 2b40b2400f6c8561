"""Hazy and clear pairs for any sensor: some ground, some bands, a unit, and haze by wavelength.

Haze varies little within a cell, so it is laid straight on each cell's darkest, mean and brightest value.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unhaze.core.spectrum import Kind
from unhaze.models.bands import ANCHORS
from unhaze_training.spectral.ground import GAMMA, KNOTS, PICTURE_WHITE, Ground, rayleigh
from unhaze_training.synthesis.chance import Dice, standardise

CLEAR_SHARE = 0.25
_OTHER_BANDS = 2
SLOT = {name: number for number, name in enumerate(ANCHORS)}
_CIRRUS = SLOT["cirrus"]
_COLOUR = "blue green red"
# The anchors of each family of sensors, and its share among reflectance, counts and pictures.
_SENSORS = {
    f"{_COLOUR} edge nir coastal swir1 swir2 cirrus": (0.3, 0.08, 0),
    f"{_COLOUR} edge nir coastal swir1 swir2": (0.16, 0.24, 0),
    f"{_COLOUR} nir coastal swir1 swir2": (0.04, 0.03, 0.01),
    f"{_COLOUR} nir swir1 swir2": (0.04, 0.04, 0.1),
    f"{_COLOUR} edge nir coastal": (0.04, 0.06, 0.01),
    f"{_COLOUR} edge nir": (0.24, 0.34, 0.05),
    f"{_COLOUR} nir": (0.12, 0.11, 0.7),
    "green red edge nir": (0.05, 0.08, 0.02),
    "green red nir": (0.01, 0.01, 0.06),
    _COLOUR: (0, 0.01, 0.05),
}
_KINDS = (0.32, 0.3, 0.38)
_ORIGINS = ((0.62, 0.17, 0.21), (0.48, 0.22, 0.3), (0.07, 0.8, 0.13))
_JITTER = {"blue": 18, "green": 8, "red": 15, "edge": 12, "nir": 20, "coastal": 4, "cirrus": 3}


class Bands(NamedTuple):
    """`hazy` and `target` are N×B×3×s×s cells, with the anchors first. `microns` is N×B, and 0 for no band.

    `kind` is one-hot. `depth` is N×1×s×s, the haze's at 550 nm.
    """

    hazy: Tensor
    target: Tensor
    microns: Tensor
    kind: Tensor
    depth: Tensor


def synthesise(ground: Ground, count: int) -> Bands:
    kind = torch.multinomial(torch.tensor(_KINDS), count, replacement=True)
    dice = Dice(torch.empty(count, 1, 1, ground.cells.shape[-1]))
    nanometres, present = _sensor(kind, dice)
    is_picture = (kind == list(Kind).index(Kind.PICTURE)).view(-1, 1, 1, 1)
    is_shown = is_picture & ~present[:, SLOT["swir1"], None] & dice.chance(0.93)
    # The other counts are reflectance whose scale is not declared.
    is_raw = (kind > 0).view(-1, 1, 1, 1) & ~is_shown & dice.chance(torch.where(is_picture, 1, 0.62))
    chances = torch.tensor(_ORIGINS)[torch.where(is_shown.flatten(), 2, kind.clamp(max=1))][:, ground.origins]
    surface = _scene(ground, chances, is_shown, dice)
    between = _between_knots(nanometres)
    # From here on a cell's three values lie along the rows, so that N×B×1×1 factors apply to them all.
    clear = (between @ surface.flatten(2)).unflatten(2, (3, -1))
    clear, gases = _under_clean_air(clear, nanometres, present, is_shown, is_raw, dice)
    shown = is_shown.flatten().nonzero()[:, 0]
    white = (between[shown] @ torch.tensor(PICTURE_WHITE))[..., None, None]
    clear[shown] = _as_picture(clear[shown], white)

    depth, opacity, airlight = _haze(clear, nanometres, gases, is_shown, dice)
    hazy = torch.lerp(clear, airlight, opacity)
    gain, black = _unit(clear, hazy, nanometres, present, is_raw, dice)
    grain = dice.factor(0.7) * 4e-4 * torch.tensor([-1.0, 0, 1]).view(1, 1, 3, 1)
    black = (black + grain * (0.3 + 0.7 * gases)) * present
    hazy, clear = (
        torch.addcmul(black, each, gain * present).clamp_(0, 1).unflatten(3, (dice.size, -1))
        for each in (hazy, clear)
    )
    microns = (nanometres * present / 1000).flatten(1)
    return Bands(hazy, clear, microns, F.one_hot(kind, len(Kind)).float(), depth)


def _sensor(kind: Tensor, dice: Dice) -> tuple[Tensor, Tensor]:
    """Each band's wavelength, and whether the sensor has it, both N×B×1×1."""
    families = torch.tensor([[name in sensor.split() for name in ANCHORS] for sensor in _SENSORS])
    family = torch.multinomial(torch.tensor(list(_SENSORS.values())).T[kind], 1)[:, 0]
    present, count = families[family][..., None, None], len(ANCHORS)
    kept = present & (dice.uniform(channels=count) > 0.4 * dice.chance(0.08))
    present = torch.where(kept[:, :_CIRRUS].any(1, keepdim=True), kept, present)
    centre, start, end = (dice.colour(*column) for column in zip(*ANCHORS.values(), strict=True))
    usual = centre + dice.normal(1, count) * dice.colour(*(_JITTER.get(name, 25) for name in ANCHORS))
    anywhere = torch.lerp(start, end, dice.uniform(channels=count))
    anchors = torch.where(dice.chance(0.06), anywhere, usual.clamp(start, end))
    has_swir = present[:, SLOT["swir1"], None]
    others = 400 * torch.where(has_swir, 2500 / 400, 1000 / 400) ** dice.uniform(channels=_OTHER_BANDS)
    has_others = present[:, SLOT["coastal"], None].expand(-1, _OTHER_BANDS, 1, 1)
    return torch.cat([anchors, others], 1), torch.cat([present, has_others], 1)


def _between_knots(nanometres: Tensor) -> Tensor:
    """N×B×knots: the weights of linear interpolation."""
    knots, at = torch.tensor(KNOTS), nanometres.flatten(1).clamp(KNOTS[0], KNOTS[-1] - 0.01)
    below = torch.bucketize(at, knots, right=True) - 1
    part = ((at - knots[below]) / (knots[below + 1] - knots[below]))[..., None]
    return F.one_hot(below, len(knots)) * (1 - part) + F.one_hot(below + 1, len(knots)) * part


def _scene(ground: Ground, chances: Tensor, is_shown: Tensor, dice: Dice) -> Tensor:
    """N×knots×3×cells. Its borders, water, clouds and shade change brightness slowly, and are not haze."""
    first, second = torch.multinomial(chances, 2, replacement=True).T
    scene, knots = ground.cells[first].float(), len(KNOTS)

    def cover(some: Tensor, other: Tensor, low: float, high: float, slope: float = 2) -> None:
        if len(some):
            few = Dice(scene[some, 0])
            mask = (few.fractal(slope, dice.size) - few.uniform(low, high))[:, None] * 5
            # A cell that a border crosses has the darkest and the brightest of both sides.
            darker = (other[:, :, :1] < scene[some, :, :1]).float() - 0.5
            share = (mask + torch.cat([darker, 0 * darker, -darker], 2)).clamp_(0, 1)
            scene[some] = torch.lerp(scene[some], other.expand(-1, -1, 3, dice.size, dice.size), share)

    some = dice.some(0.35)
    cover(some, ground.cells[second[some]].float(), -0.7, 0.7)
    silt = (
        dice.colour(0.01, 0.02, 0.04, 0.04, 0.03, 0.012, 0.012, 0.008, 0.001, 0.001)
        * dice.uniform(0, 1.3) ** 2
    )
    water = (
        dice.colour(0.02, 0.02, 0.014, 0.005, 0.004, 0.003, 0.003, 0.003, 0.002, 0.002) * dice.factor(0.5)
        + silt
    )
    some = dice.some(0.12)
    cover(some, water[some, ..., None] * torch.tensor([0.95, 1, 1.05]).view(3, 1, 1), -1, 1.2)
    cloud = dice.colour(*[1.0] * (knots - 2), 0.8, 0.6) * dice.uniform(0.3, 0.8)
    some = dice.some(0.05, ~is_shown)
    cover(some, cloud[some, ..., None] * torch.tensor([0.8, 1, 1.15]).view(3, 1, 1), 1.2, 2.2, 1.4)

    scene = scene.flatten(3)
    scene = torch.lerp(scene[:, :, 1:2], scene, (dice.uniform(0.6, 1.25) + 0.25 * is_shown).clamp(max=1))
    wander = dice.normal(0.045, knots).cumsum(1)
    leaves = dice.normal(0.13) * dice.colour(0, 0, 0, 0, 0.3, 0.8, 1, 1, 0.5, 0.2)
    tint = (wander - wander.mean(1, keepdim=True) + leaves + dice.normal(0.22)) * torch.where(
        is_shown, 0.5, 1
    )
    shade = (dice.fractal(2.5, dice.size) * dice.uniform(0, 0.45) ** 2).flatten(2)[:, None]
    floor = scene[:, :, 0].amin(2)[..., None, None] * dice.uniform(-0.4, 0.4)
    return (scene + floor).mul_(tint.exp()).mul_(shade.exp())


def _under_clean_air(
    surface: Tensor, nanometres: Tensor, present: Tensor, is_shown: Tensor, is_raw: Tensor, dice: Dice
) -> tuple[Tensor, Tensor]:
    """The clear picture, which from orbit has the blue of the air, and the share that gases let through."""
    has_cirrus, has_swir = present[:, _CIRRUS, None], present[:, SLOT["swir1"], None]
    # The blue of a drone's camera is shorter than a satellite's.
    is_drone = present[:, SLOT["edge"], None] & ~has_swir & (nanometres[:, SLOT["blue"], None] < 484)
    is_whole_product = has_swir & present[:, SLOT["coastal"], None]
    chance = torch.where(is_drone, 0.1, torch.where(is_whole_product, 0.25, 0.5))
    from_orbit = dice.chance(torch.where(has_cirrus | (has_swir & is_raw), 0.95, chance)) & ~is_shown
    air = torch.as_tensor(rayleigh(nanometres)) * from_orbit
    # Without a unit, an even veil cannot be told from a low sun over dark ground, and must pass for clear.
    murk = torch.where(is_raw, 1 + 1.2 * dice.uniform() ** 2, 1)
    dust = (dice.uniform(0, 0.11) * murk) ** 2 * (nanometres / 550) ** -1.3 * from_orbit
    gases = torch.ones_like(nanometres)
    absorbs = dice.chance(0.25 * from_orbit + 0.1) & (nanometres[:, -1:] > 750)
    gases[:, -1:] = torch.where(absorbs, dice.uniform(0.15, 0.9), 1)
    gases[:, _CIRRUS, None] = 0.002 * dice.factor(1.1)
    path = air * murk * (0.33 + 0.22 * dice.uniform() ** 1.5) + dust
    path[:, _CIRRUS, None] = 7e-4 * dice.factor(0.5)
    return torch.addcmul(path, surface, gases * torch.exp(-1.1 * air)), gases


def _as_picture(clear: Tensor, white: Tensor) -> Tensor:
    dice, bands = Dice(clear), clear.shape[1]
    shown = (clear / white).clamp(1e-4, 1).log().mul_(dice.factor(0.06) / GAMMA).exp_()
    black = dice.normal(0.02) + dice.normal(0.006, bands)
    return (black + shown * (1 - black) * dice.factor(0.012, bands)).clamp_(0, 1)


def _haze(
    clear: Tensor, nanometres: Tensor, gases: Tensor, is_shown: Tensor, dice: Dice
) -> tuple[Tensor, Tensor, Tensor]:
    """Its depth at 550 nm, each band's opacity, and each band's airlight."""
    colour = (nanometres / 550).log()
    pattern = dice.fractal(dice.uniform(1.5, 3.2), dice.size, dice.uniform(0, 1.7) ** 2)
    pattern = standardise(pattern + dice.direction() * dice.uniform(0, 3) * dice.chance(0.3))
    unevenness = dice.uniform(0, 0.75) * dice.chance(0.88)
    shape = torch.where(
        dice.chance(0.3), F.softplus(1 + 1.2 * unevenness * pattern, 6), (unevenness * pattern).exp()
    )
    amount = 0.07 * 15 ** dice.uniform() ** 0.8 * torch.where(is_shown, 1.25, 1) * ~dice.chance(CLEAR_SHARE)
    depth = (shape / shape.mean((2, 3), keepdim=True) * amount).clamp(max=2.5)

    is_cirrus = dice.chance(0.3)
    angstrom = torch.where(is_cirrus, dice.uniform(-0.05, 0.25), dice.uniform(0.2, 1.2) + dice.uniform(0, 1))
    by_band = (-angstrom * colour).exp()
    steps = [F.pad(depth.diff(dim=axis).abs(), pad) for axis, pad in ((2, (0, 0, 0, 1)), (3, (0, 1)))]
    within = ((steps[0] + steps[1]) * dice.uniform(0, 0.4)).flatten(2)[:, None]
    depths = (depth.flatten(2)[:, None] + within * torch.tensor([-1.0, 0, 1]).view(3, 1)).clamp(min=0)
    # Some have a second, even layer of fine aerosol.
    even = amount * dice.uniform(0, 0.5) * dice.chance(0.2) * (-dice.uniform(1, 2) * colour).exp()
    opacity = 1 - torch.addcmul(-even, depths, -by_band).exp_()

    light = torch.where(is_shown, dice.uniform(0.62, 1.12), 0.22 * 4 ** dice.uniform())
    tilt = (dice.uniform(-0.08, 0.1) + dice.uniform(0, 0.6) * dice.chance(0.4)) * torch.where(
        is_shown, 0.6, 1
    )
    airlight = light * (-tilt * colour).exp() * dice.factor(0.015, len(colour[0]))
    ice = 1 - dice.uniform(0, 0.6) * (nanometres > 1450) * (is_cirrus & dice.chance(0.6))
    # Haze lies above some of the water vapour, and cirrus above nearly all of it.
    height = torch.where(
        dice.chance(torch.where(is_cirrus, 0.7, 0.25)), dice.uniform(0, 0.5) ** 2, dice.uniform(0.3, 1)
    )
    airlight = airlight * ice * gases**height
    as_brightest = clear[:, :, 2:].amax(3, keepdim=True).clamp(max=0.95) * dice.uniform(0.8, 1.3)
    return depth, opacity, torch.where(dice.chance(torch.where(is_shown, 0.1, 0.2)), as_brightest, airlight)


def _unit(
    clear: Tensor, hazy: Tensor, nanometres: Tensor, present: Tensor, is_raw: Tensor, dice: Dice
) -> tuple[Tensor, Tensor]:
    """The gain and the black level with which each band is stored."""
    bands = clear.shape[1]
    bright = torch.where(dice.chance(0.5), clear[:, :, 2:], hazy[:, :, 2:]).mean(3, keepdim=True) + 0.02
    exposed = dice.uniform(0.15, 0.55) / bright * dice.factor(0.18, bands)
    microns = nanometres / 1000
    sunlight = 4.9 / (microns**5 * torch.expm1(2.49 / microns))
    radiance = sunlight ** dice.uniform(0.4, 1) * dice.factor(0.1, bands)
    radiance = torch.where(dice.chance(0.5), radiance, dice.factor(0.08, bands))
    radiance = radiance * 0.04 * 14 ** dice.uniform() / (radiance * bright * present).amax(1, keepdim=True)
    gain = torch.where(is_raw, torch.where(dice.chance(0.5), exposed, radiance), 1)
    level = (gain * bright * present).amax(1, keepdim=True)
    return gain, level * dice.uniform(0.02, 0.3) * (is_raw & dice.chance(0.5))
