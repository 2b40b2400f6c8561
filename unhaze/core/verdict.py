"""Whether a picture is dehazed or left as it is, alone or as one of a group.

A model gives its evidence as the log-odds that there is haze. One picture's is often ambiguous, and that of
a flight, a video or a mosaic seldom is, so each of their parts is weighed with its neighbours.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from unhaze.core.field import Field
from unhaze.core.options import Options
from unhaze.core.report import Reason
from unhaze.core.spectrum import Kind, Spectrum, colour_bands, ndvi, ndvi_bands

_LEVEL = 1 / 255
_UNSEEN = 0.5  # levels

_FAINT_VEIL = 0.025

# Pictures of one place mislead a model in the same way, but seldom by much. So in a group, evidence counts as
# its square: for little below the first of these, and for no more above the second.
_SURE, _SUREST = 4.0, 8.0
IN_TIME = 6.0
"""The evidence that it takes for one picture to be judged differently from the next."""
VIEW_SECONDS = 0.5
"""Frames of a video that are this far apart count as separate evidence."""
_ROUNDS, _SETTLED = 200, 1e-6

Tie = tuple[int, int, float]


@dataclass(frozen=True, eq=False)
class Estimate:
    """What a model made of a picture: the field at full strength, and the thumbnail that it was found in.

    `evidence` is the log-odds that there is haze. It is None from a model that decides for itself, whose
    field for a clear picture is the identity. `haze_level` is the field's, over the ground alone.
    `spectrum` is for a picture of other bands than red, green and blue.
    """

    field: Field
    thumbnail: np.ndarray
    haze_level: float
    evidence: float | None = None
    spectrum: Spectrum | None = None


@dataclass(frozen=True)
class Verdict:
    """`reason` is why the picture is left as it is, or None. `confidence` runs from 0.5 to 1.

    `ndvi` is the picture's mean before and after.
    """

    reason: Reason | None
    haze_level: float | None = None
    confidence: float | None = None
    ndvi: tuple[float, ...] | None = None


def says_haze(evidence: float | None, options: Options) -> bool:
    return evidence is None or evidence > 0 or options.haze == "always"


def judge(estimate: Estimate, options: Options) -> Verdict:
    """The verdict on one picture."""
    scaled = estimate.field.scaled(options.strength)
    moved = scaled.movement(estimate.thumbnail)
    if estimate.spectrum:
        verdict = _verdict(float(moved.max()), None, estimate.haze_level, estimate.evidence, options)
        if verdict.confidence and not verdict.reason and _is_ordinary_air(estimate.field, estimate.spectrum):
            verdict = replace(verdict, reason=Reason.LITTLE_HAZE)
        return replace(verdict, ndvi=_mean_ndvi(estimate, scaled.scaled(not verdict.reason)))
    verdict = _verdict(float(moved.max()), estimate.field, estimate.haze_level, estimate.evidence, options)
    # Asked last, so that clear snow is reported as clear.
    return Verdict(Reason.GREYSCALE) if not verdict.reason and is_grey(estimate.thumbnail) else verdict


def judge_field(field: Field, evidence: float | None, options: Options) -> Verdict:
    """The verdict on a picture whose field has been settled, without looking at it."""
    scaled = field.scaled(options.strength)
    at_black_and_white = np.abs([scaled.offset, scaled.offset + scaled.gain - 1])
    return _verdict(255 * float(at_black_and_white.max()), field, field.haze_level, evidence, options)


def judge_along(
    estimates: Iterable[tuple[float, Estimate]], options: Options
) -> tuple[Verdict, Callable[[float], float]]:
    """From timed estimates: the verdict on a video, and how much of its field to apply at any time."""
    times, evidence, if_hazy = [], [], []
    for time, estimate in estimates:
        times.append(time)
        evidence.append(estimate.evidence)
        if_hazy.append(judge(replace(estimate, evidence=None), options))
    weighed = weigh(evidence, [(n, n + 1, IN_TIME) for n in range(len(times) - 1)])
    shares = [float(says_haze(each, options)) for each in weighed]
    reasons = [
        v.reason if share else v.reason or Reason.LITTLE_HAZE
        for v, share in zip(if_hazy, shares, strict=True)
    ]
    reason = None if None in reasons else max(reasons, key=reasons.count)
    level = float(
        np.mean([(each.haze_level or 0) * share for each, share in zip(if_hazy, shares, strict=True)])
    )
    known = [abs(each) for each in weighed if each is not None]
    verdict = Verdict(reason, level, _confidence(float(np.median(known)) if known else None, options))
    return verdict, lambda time: float(np.interp(time, times, shares))


def weigh(evidence: Sequence[float | None], ties: Sequence[Tie]) -> list[float | None]:
    """Each one's log-odds in the light of the others'. A tie joins two, by their numbers, with a strength.

    The verdicts are those that go against the least evidence, counting each tie between two that differ as
    evidence of its strength. So a short run is outvoted, while a long one keeps its exact ends. They are
    found by belief propagation, which is exact along a line.
    """
    own = np.array([_discounted(each or 0) for each in evidence], np.float64)
    first, second, strength = np.array(ties, np.float64).reshape(-1, 3).T
    senders, receivers = (np.concatenate(pair).astype(int) for pair in ((first, second), (second, first)))
    limits, messages, belief = np.tile(strength, 2), np.zeros(len(senders)), own
    for _ in range(_ROUNDS if len(ties) else 0):
        # What one tells another leaves out what it has heard from that other.
        told = (belief[senders] - np.roll(messages, len(ties))).clip(-limits, limits)
        if np.abs(told - messages).max() < _SETTLED:
            break
        messages = (messages + told) / 2
        belief = own + np.bincount(receivers, messages, len(own))
    voices = np.sqrt(1 + np.bincount(receivers, limits, len(own)) / _SURE)
    odds = np.sign(belief) * np.sqrt(np.abs(belief) * _SURE / voices)
    return [None if before is None else float(after) for before, after in zip(evidence, odds, strict=True)]


def follow(held: float | None, evidence: float | None, seconds: float) -> float | None:
    """The log-odds of a live stream, `seconds` after they were `held`. It cannot wait for later frames."""
    if evidence is None:
        return None
    evidence = _discounted(evidence)
    total = evidence if held is None else held + evidence * min(seconds / VIEW_SECONDS, 1)
    return min(max(total, -IN_TIME), IN_TIME)


def is_grey(thumbnail: np.ndarray) -> bool:
    """Grey stored as colour, as thermal and single-band cameras save it. Dense haze leaves more than this."""
    return all(np.abs(thumbnail[..., band] - thumbnail[..., 1]).max() < _LEVEL for band in (0, 2))


def _is_ordinary_air(field: Field, spectrum: Spectrum) -> bool:
    """Whether the visible veil is within what clear days differ by. Only reflectance has a unit to tell."""
    visible = field.of_bands(colour_bands(spectrum.wavelengths))
    return spectrum.kind == Kind.REFLECTANCE and visible.haze_level < _FAINT_VEIL


def _mean_ndvi(estimate: Estimate, field: Field) -> tuple[float, ...] | None:
    if not (bands := estimate.spectrum and ndvi_bands(estimate.spectrum.wavelengths)):
        return None
    before = estimate.thumbnail.take(bands, axis=2)
    after = field.of_bands(bands).applied(before)
    return tuple(round(float(ndvi(each[..., 0], each[..., 1]).mean()), 4) for each in (before, after))


def _discounted(evidence: float) -> float:
    return math.copysign(min(abs(evidence), _SUREST) ** 2 / _SURE, evidence)


def _verdict(
    moved: float, field: Field | None, haze_level: float, evidence: float | None, options: Options
) -> Verdict:
    """`moved` is the most that the field would move a pixel, in levels."""
    is_hazy, confidence = says_haze(evidence, options), _confidence(evidence, options)
    # A model that gives evidence has a field for every picture, and a faint one is not worth a new file.
    is_faint = field and confidence is not None and np.percentile(field.veil.mean(axis=2), 99) < _FAINT_VEIL
    reason = None if is_hazy and moved >= _UNSEEN and not is_faint else Reason.LITTLE_HAZE
    return Verdict(reason if options.strength else Reason.ZERO_STRENGTH, haze_level * is_hazy, confidence)


def _confidence(evidence: float | None, options: Options) -> float | None:
    if evidence is None or options.haze == "always":
        return None
    return round(1 / (1 + math.exp(-abs(evidence))), 3)
