"""Things in front of the haze, in any colour: dots, boxes, lettering, logos, blades and wires."""

import functools
import string

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unhaze_training.synthesis.chance import Dice

STENCILS = 1500
# Stencils are drawn on a canvas of this side, and then reduced as a thumbnail is.
CANVAS = 768
LETTERS = list(string.ascii_letters + string.digits * 4 + " :-./" * 4)
Canvas = NDArray[np.uint8]
# A canvas has two planes: what is covered, and where the second of two colours shows.
FIRST, SECOND = (255, 0), (255, 255)


def add_marks(picture: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The pictures, that share of them with marks; and how opaque the marks are, N×1×S×S."""
    dice = Dice(picture)
    stencils = _stencils(dice.size)[torch.randint(STENCILS, (dice.count,))].to(dice.device) / 255
    cover, second = stencils.chunk(2, 1)
    opacity = torch.where(dice.chance(0.85), 1, dice.uniform(0.5, 1)) * dice.chance(share)
    shading = 1 + dice.chance(0.2) * dice.normal(0.3) * dice.direction()
    paint = (cover - second) * _colour(dice) * shading + second * _colour(dice)
    return (picture * (1 - cover * opacity) + paint * opacity).clamp(0, 1), cover * opacity


def _colour(dice: Dice) -> Tensor:
    pure = (dice.uniform(0, 1, 3) * 3 - 1).clamp(0, 1)
    grey = (dice.uniform(-0.2, 1.2) + dice.normal(0.01, 3)).clamp(0, 1)
    dark = dice.uniform(0, 0.2) * dice.uniform(0.8, 1.2, 3)
    coloured = torch.where(dice.chance(0.55), pure, dice.uniform(0, 1, 3))
    return torch.where(dice.chance(0.55), coloured, torch.where(dice.chance(0.6), grey, dark))


@functools.cache
def _stencils(size: int) -> Tensor:
    rng, stencils = np.random.default_rng(0), []
    for _ in range(STENCILS):
        canvas = np.zeros((CANVAS, CANVAS, 2), np.uint8)
        for kind in rng.choice(len(SHAPES), rng.choice([1, 1, 1, 2, 3])):
            SHAPES[kind](canvas, rng)
        stencil = cv2.resize(canvas, (size, size), interpolation=cv2.INTER_AREA)
        if rng.random() < 0.1:  # What is close to the lens is out of focus.
            stencil = cv2.GaussianBlur(stencil, (0, 0), rng.uniform(0.5, 2))
        stencils.append(stencil)
    return torch.from_numpy(np.stack(stencils)).permute(0, 3, 1, 2)


def _place(rng: np.random.Generator) -> tuple[int, int]:
    """Anywhere, but more often near an edge."""
    x, y = rng.beta(0.6, 0.6, 2) * CANVAS
    return int(x), int(y)


def _half_sides(rng: np.random.Generator) -> tuple[int, int]:
    half, stretch = CANVAS * 0.006 * 18 ** rng.random() ** 0.7, np.exp(rng.normal(0, 0.35))
    return int(half * stretch) + 1, int(half / stretch) + 1


def _box(canvas: Canvas, rng: np.random.Generator) -> None:
    (x, y), (across, down) = _place(rng), _half_sides(rng)
    cv2.rectangle(canvas, (x - across, y - down), (x + across, y + down), FIRST, -1)


def _dot(canvas: Canvas, rng: np.random.Generator) -> None:
    cv2.ellipse(canvas, _place(rng), _half_sides(rng), rng.uniform(0, 180), 0, 360, FIRST, -1)


def _logo(canvas: Canvas, rng: np.random.Generator) -> None:
    centre, half = np.array(_place(rng)), np.array(_half_sides(rng))
    for colour in (FIRST, SECOND, FIRST)[: rng.integers(1, 4)]:
        corners = centre + half * rng.uniform(-1.4, 1.4, (rng.integers(3, 8), 2))
        cv2.fillPoly(canvas, [corners.astype(np.int32)], colour)


def _lettering(canvas: Canvas, rng: np.random.Generator) -> None:
    (x, y), font, scale = _place(rng), int(rng.integers(5)), 0.35 * 5 ** rng.random() ** 1.5
    text = "".join(rng.choice(LETTERS, rng.integers(3, int(8 + 20 / scale))))
    stroke = int(1 + scale * rng.uniform(0, 2.5))
    (width, height), _ = cv2.getTextSize(text, font, scale, stroke)
    x, y, backing = min(x, max(CANVAS - width, 0)), max(y, height), rng.random()
    plane = np.zeros((2, CANVAS, CANVAS), np.uint8)
    if backing < 0.15:
        cv2.rectangle(plane[1], (x - 4, y - height - 4), (x + width + 4, y + 6), 255, -1)
    elif backing < 0.35:
        cv2.putText(plane[1], text, (x + 2, y + 2), font, scale, 255, stroke + 2)
    cv2.putText(plane[0], text, (x, y), font, scale, 255, stroke)
    drawn = cv2.merge([cv2.max(plane[0], plane[1]), cv2.subtract(plane[1], plane[0])])
    np.maximum(canvas, drawn, out=canvas)


def _blade(canvas: Canvas, rng: np.random.Generator) -> None:
    """A propeller or a leg, which reaches in from an edge."""
    root = list(_place(rng))
    root[rng.integers(2)] = int(rng.choice([0, CANVAS]))
    axes = int(CANVAS * rng.uniform(0.08, 0.35)), int(CANVAS * rng.uniform(0.01, 0.06))
    cv2.ellipse(canvas, root, axes, rng.uniform(0, 180), 0, 360, FIRST, -1)


def _lines(canvas: Canvas, rng: np.random.Generator) -> None:
    """A wire, a cross-hair or a detector's box."""
    (x, y), (across, down), stroke = _place(rng), _half_sides(rng), int(rng.integers(1, 8))
    kind = rng.integers(3)
    if kind == 0:
        cv2.line(canvas, (x, y), _place(rng), FIRST, stroke)
    elif kind == 1:
        cv2.drawMarker(canvas, (x, y), FIRST, cv2.MARKER_CROSS, 3 * across, stroke)
    else:
        cv2.rectangle(canvas, (x - across, y - down), (x + across, y + down), FIRST, stroke)


SHAPES = (_box, _box, _dot, _logo, _lettering, _lettering, _lettering, _blade, _lines)
