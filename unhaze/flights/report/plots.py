"""Haze levels as SVG: by position, and in the order of capture."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from unhaze.core.text import escape

# Deep blue for clear air to yellow for dense haze. It brightens evenly, so it reads without colour too.
_RAMP = np.array([(38, 54, 130), (32, 130, 150), (110, 190, 110), (250, 215, 60)])
_WIDTH, _MAP_HEIGHT, _CHART_HEIGHT, _MARGIN = 960, 520, 190, 44
_METRES_PER_DEGREE = 111_195


@dataclass(frozen=True)
class Dot:
    """One frame. `anchor` is the id of its card."""

    name: str
    anchor: str
    level: float
    latitude: float | None
    longitude: float | None


def top_level(dots: Sequence[Dot]) -> float:
    """The end of the scale: the next tenth above the haziest frame."""
    return math.floor(10 * max(dot.level for dot in dots) + 1) / 10


def colour(share: float) -> str:
    """For a share of the scale, from 0 to 1."""
    stops = np.linspace(0, 1, len(_RAMP))
    return "#" + "".join(f"{round(np.interp(share, stops, channel)):02x}" for channel in _RAMP.T)


def legend(top: float) -> str:
    ramp = ",".join(colour(share) for share in np.linspace(0, 1, len(_RAMP)))
    bar = f'<span style="background:linear-gradient(90deg,{ramp})"></span>'
    return f'<p class="legend">Haze level 0% {bar} {top:.0%}</p>'


def by_position(dots: Sequence[Dot], top: float) -> Iterator[str]:
    """A map, north up, of frames that all have a position, joined in their order."""
    north, east = np.array([(dot.latitude, dot.longitude) for dot in dots], float).T
    east = (east - east[0] + 180) % 360 - 180  # a flight may cross the antimeridian
    metres = np.column_stack([east * math.cos(math.radians(north.mean())), -north]) * _METRES_PER_DEGREE
    low, high = metres.min(axis=0), metres.max(axis=0)
    size = np.array([_WIDTH, _MAP_HEIGHT])
    scale = float(((size - 2 * _MARGIN) / np.maximum(high - low, 10)).min())
    places = (metres - (low + high) / 2) * scale + size / 2
    steps = [math.dist(*pair) for pair in pairwise(places)]
    radius = float(np.clip(0.48 * np.median(steps), 2.5, 11)) if steps else 11

    most = _WIDTH / 5 / scale
    power = 10 ** math.floor(math.log10(most))
    bar = max(n * power for n in (0.5, 1, 2, 5) if n * power <= most)
    label = f"{bar / 1000:g} km" if bar >= 1000 else f"{bar:g} m"
    yield f'<svg id="map" viewBox="0 0 {_WIDTH} {_MAP_HEIGHT}" aria-label="Haze level by position">'
    yield f'<polyline class="track" points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in places)}"/>'
    yield from (_circle(dot, x, y, radius, top) for dot, (x, y) in zip(dots, places, strict=True))
    yield (
        f'<path class="rule" d="M16 {_MAP_HEIGHT - 20}v6h{bar * scale:.1f}v-6"/>'
        f'<text x="{bar * scale + 24:.1f}" y="{_MAP_HEIGHT - 13}">{label}</text>'
        f'<text x="{_WIDTH - 16}" y="26" text-anchor="end">↑ north</text>'
        f'<text x="{_WIDTH - 16}" y="{_MAP_HEIGHT - 13}" text-anchor="end">'
        f"starts at {dots[0].latitude:.5f}, {dots[0].longitude:.5f}</text></svg>"
    )


def by_order(dots: Sequence[Dot], top: float) -> Iterator[str]:
    def height(level: float) -> float:
        return 16 + (_CHART_HEIGHT - 32) * (1 - level / top)

    step = (_WIDTH - 1.5 * _MARGIN) / len(dots)
    yield f'<svg id="chart" viewBox="0 0 {_WIDTH} {_CHART_HEIGHT}" aria-label="Haze level in order">'
    for level in (0, top / 2, top):
        yield (
            f'<path class="track" d="M{_MARGIN} {height(level):.1f}H{_WIDTH - 16}"/>'
            f'<text x="{_MARGIN - 6}" y="{height(level) + 4:.1f}" text-anchor="end">{level:.0%}</text>'
        )
    for number, dot in enumerate(dots):
        yield _circle(dot, _MARGIN + (number + 0.5) * step, height(dot.level), min(max(step / 2, 2), 6), top)
    yield "</svg>"


def _circle(dot: Dot, x: float, y: float, radius: float, top: float) -> str:
    return (
        f'<a href="#{dot.anchor}" tabindex="-1"><circle cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}" '
        f'fill="{colour(dot.level / top)}"><title>{escape(dot.name)}: {dot.level:.0%}</title></circle></a>'
    )
