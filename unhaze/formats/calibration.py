"""How a multispectral camera's counts stand for light, from the tags that MicaSense, DJI and Parrot write.

These follow each maker's own conversion, which is linear above the black level. So a correction that leaves
that level where it is, and is vignetted as the picture is, keeps every one of the tags true.
"""

from dataclasses import dataclass

import numpy as np

from unhaze.formats import xmp
from unhaze.formats.tags import Directory, TagCode

RESPONSE_SIDE = 16
_BLACK_LEVEL, _SHUTTER, _ISO, _ISO_SPEED = 50714, 0x829A, 0x8827, 0x8833


@dataclass(frozen=True)
class Calibration:
    """(count − black) · scale / response goes with reflectance, or without a sun sensor with radiance.

    `method` is the same for bands whose scales can be compared, and empty if the tags give none. `response`
    is a square grid over the picture, row by row, or empty if it is even.
    """

    black: float = 0
    scale: float = 1
    method: str = ""
    response: tuple[float, ...] = ()


def read_calibration(directory: Directory) -> Calibration:
    """A tag that makes no sense is one that is missing."""
    packet = directory.text(TagCode.XMP)
    exif = directory.children.get(TagCode.EXIF, Directory(directory.order))
    shutter = _positive(exif.reals(_SHUTTER))
    gain = _positive([*exif.reals(_ISO_SPEED), *exif.reals(_ISO), 100]) / 100
    model, factors = xmp.numbers(packet, "SensorModel"), xmp.numbers(packet, "RadiometricCalibration")
    blacks = directory.reals(_BLACK_LEVEL)[:16].tolist() or xmp.numbers(packet, "BlackCurrent")
    blacks = blacks or xmp.numbers(packet, "BlackLevel")
    height, width = directory.number(TagCode.HEIGHT), directory.number(TagCode.WIDTH)
    y, x = (np.mgrid[:RESPONSE_SIDE, :RESPONSE_SIDE] + 0.5) / RESPONSE_SIDE
    with np.errstate(all="ignore"):
        response = _vignetting(packet, x, y, width, height)
        if len(model) == 3:
            method, scale, blacks = "sequoia", 1 / (model[0] * shutter * gain + model[2]), [model[1]]
        elif adjustment := xmp.numbers(packet, "SensorGainAdjustment"):
            method, scale = "dji", adjustment[0] / shutter / _positive(xmp.numbers(packet, "SensorGain"))
        elif len(factors) == 3:
            method, scale = "micasense", factors[0] / shutter / gain
            response = response * (1 + (factors[1] / shutter - factors[2]) * y * height)
        else:
            method, scale = "", np.float64(1)
        if method and (sunlight := _positive(xmp.numbers(packet, "Irradiance"))) > 0:
            method, scale = f"{method} with sun sensor", scale / sunlight
        black = float(np.mean(blacks or [0]))
    has_response = bool(np.all((response > 0.1) & (response < 2)) and np.ptp(response) > 0)
    has_scale = 1e-12 < scale < 1e12
    return Calibration(
        black if 0 <= black < 2**15 else 0,
        float(scale) if has_scale else 1,
        method if has_scale else "",
        tuple(response.round(3).ravel().tolist()) if has_response else (),
    )


def _vignetting(packet: bytes, x: np.ndarray, y: np.ndarray, width: int, height: int) -> np.ndarray:
    """The share of the light that the lens passes at these places, which run from 0 to 1."""
    weights, powers = (xmp.numbers(packet, f"VignettingPolynomial2D{ending}") for ending in ("", "Name"))
    if weights and len(powers) == 2 * len(weights):
        return np.sum(
            [w * x**m * y**n for w, m, n in zip(weights, powers[::2], powers[1::2], strict=True)], 0
        )
    radial, centre = xmp.numbers(packet, "VignettingPolynomial"), xmp.numbers(packet, "VignettingCenter")
    if len(centre) != 2:
        return np.ones_like(x)
    polynomial = np.polyval([*radial[::-1], 1], np.hypot(x * width - centre[0], y * height - centre[1]))
    # Under the same tag, DJI gives what to multiply by and MicaSense what to divide by.
    return 1 / polynomial if xmp.texts(packet, "VignettingData") else polynomial


def _positive(values: "np.ndarray | list[float]") -> np.float64:
    """The first, or NaN."""
    return np.float64(values[0] if len(values) and values[0] > 0 else np.nan)
