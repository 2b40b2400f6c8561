"""What each band of a multispectral file is, and which of them `bands=all` corrects."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np

from unhaze.core.report import Reason
from unhaze.core.spectrum import CIRRUS, LONGEST, MOST_BANDS, SHORTEST, is_absorbed, nearest
from unhaze.errors import TooLargeError, UnknownWavelengthsError
from unhaze.formats import sensors, xmp
from unhaze.formats.calibration import read_calibration
from unhaze.formats.exif import capture_of
from unhaze.formats.source import BandOf, Reading, UnsuitedError
from unhaze.formats.tags import Directory, TagCode
from unhaze.formats.tiff import gdal_metadata
from unhaze.pixels.levels import Units
from unhaze.pixels.samples import Samples

_WAVELENGTH_ITEMS = ("wavelength", "central_wavelength_um", "central_wavelength", "center_wavelength")
_VISIBLE, _THERMAL = 700, 3000
# A cube's absorbed bands are noise or nodata, whereas a satellite's one cirrus band is made to be used.
_MOST_BANDS_WITH_CIRRUS = 30
_MOST_NAMED = 6

Declare = Callable[[tuple[int, ...]], Samples]
"""From some bands, counted from 1, to what the tags declare of them."""


@dataclass(frozen=True)
class Bands:
    """The name and wavelength of each band but alpha. One that is not light has 0, and one unknown None."""

    names: list[str]
    wavelengths: list[float | None]
    sensor: sensors.Sensor | None = None
    is_given: bool = False

    @classmethod
    def read(cls, directory: Directory, count: int, reading: Reading) -> "Bands":
        """Of the first `count` bands. The option counts before the file, if it has one for each band."""
        if count > MOST_BANDS:
            raise TooLargeError(f"{count:,} bands are over the limit of {MOST_BANDS:,}")
        packet, stem = directory.text(TagCode.XMP), PurePath(reading.name).stem
        if sensors.holds_flags(stem):
            return cls([""] * count, [sensors.NO_LIGHT] * count)
        described = gdal_metadata.by_band(directory, "description")
        listed = xmp.texts(packet, "BandName") or gdal_metadata.listed(directory, "band_names")
        names = [described.get(n) or "".join(listed[n : n + 1]) for n in range(count)]
        stated = _stated(directory, count)
        own = [each or sensors.wavelength_in(name) for each, name in zip(stated, names, strict=True)]
        given: list[float | None] = list(reading.options.wavelengths or ())
        if count == 1:
            ending = sensors.split_file_name(stem)[1]
            # A bare number counts only into the wavelengths that are given, as any file may end in one.
            if not (own[0] or sensors.wavelength_of(names[0], sensors.find_sensor(stem, names)) is not None):
                names, own = [ending], [sensors.wavelength_in(ending)]
            sensor, number = sensors.find_sensor(stem, names), sensors.number_of(names[0]) or ""
            given = [] if own[0] or sensor or not number.isdecimal() else given[int(number) - 1 : int(number)]
        sensor = sensors.find_sensor(stem, names)
        if len(given) == count or given[count:] == [0]:
            return cls(names, given[:count], sensor, is_given=True)
        roles = gdal_metadata.by_band(directory, "colorinterp")
        names = [name or roles.get(n, "") for n, name in enumerate(names)]
        usual = (sensors.wavelength_of(name, sensor) for name in names)
        return cls(names, [each or other for each, other in zip(own, usual, strict=True)], sensor)

    @property
    def are_spectral(self) -> bool:
        """Whether they are neither a colour picture nor a grey one."""
        known = [each for each in self.wavelengths if each is not None]
        if len(self.names) == 3:
            return self.is_given or bool(self.sensor) or any(each > _VISIBLE for each in known)
        return len(self.names) > 3 or any(known)

    def reason_if_grey(self, reading: Reading) -> Reason | None:
        """Why a file of one or two bands is copied, if that is known before its samples are."""
        if not self.are_spectral:
            is_flags = reading.options.every_band and self.wavelengths[0] == sensors.NO_LIGHT
            return Reason.NOT_GROUND if is_flags else Reason.GREYSCALE
        if all(each and each > _THERMAL for each in self.wavelengths):
            return Reason.THERMAL
        return None if reading.options.every_band else Reason.MULTISPECTRAL

    def samples(self, directory: Directory, declare: Declare, reading: Reading, some: np.ndarray) -> Samples:
        """`some` is n × samples of its pixels. Raises UnsuitedError or UnknownWavelengthsError."""
        wavelengths = self.checked(reading)
        left = _why_left(wavelengths, _flagged_bad(directory) | _empty(some[:, : len(wavelengths)]))
        cirrus = nearest(wavelengths, 1375, *CIRRUS) if len(wavelengths) <= _MOST_BANDS_WITH_CIRRUS else None
        seen = [n for n in range(len(wavelengths)) if n not in left or (n == cirrus and left[n] != "empty")]
        if not seen:
            raise UnsuitedError(Reason.NOT_GROUND)
        if len(wavelengths) > 1:
            reading.warnings.extend(self._in_words(left))
        if some.shape[1] > len(wavelengths):
            reading.warnings.append(f"left as it is (alpha): band {some.shape[1]}")
        samples = declare(tuple(n + 1 for n in seen))
        units = replace(samples.units, wavelengths=tuple(wavelengths[n] for n in seen), linear=False)
        return replace(samples, units=self._with_scale(units, directory, some.dtype))

    def checked(self, reading: Reading) -> list[float]:
        """The wavelengths. Raises UnknownWavelengthsError."""
        unknown = [n + 1 for n, each in enumerate(self.wavelengths) if each is None]
        if unknown:
            count, given = len(self.names), len(reading.options.wavelengths or ())
            which = "its bands" if len(unknown) == count else f"band {_some(list(map(str, unknown)))}"
            raise UnknownWavelengthsError(
                f"it does not say the wavelength of {which}"
                + f", and {given} wavelengths were given for {count} bands" * bool(given)
                + f": give the centres of all {count} in nm, in the file's order, as in --wavelengths "
                "475,560,668,842, with 0 for a band to leave alone"
            )
        return [each or 0 for each in self.wavelengths]

    def _in_words(self, left: dict[int, str]) -> list[str]:
        return [
            f"left as it is ({why}): band {_some([self._label(n) for n in left if left[n] == why])}"
            for why in dict.fromkeys(left.values())
        ]

    def _label(self, band: int) -> str:
        return f"{band + 1} {self.names[band][:24]}".strip()

    def _with_scale(self, units: Units, directory: Directory, dtype: np.dtype) -> Units:
        count, is_whole = len(units.wavelengths), dtype.kind != "f"
        if set(units.scale) != {1} or any(units.offset):
            return replace(units, is_reflectance=max(units.scale) < 0.01, from_satellite=False)
        if (factor := _number(gdal_metadata.items(directory).get((None, "reflectance_scale_factor")))) >= 1:
            return replace(units, scale=(1 / factor,) * count, is_reflectance=True, from_satellite=False)
        if self.sensor and is_whole and dtype.itemsize == 2:
            scale, offset = ((each,) * count for each in (self.sensor.scale, self.sensor.offset))
            units = replace(units, scale=scale, offset=offset, is_reflectance=self.sensor.is_reflectance)
            return replace(units, from_satellite=self.sensor is sensors.SENTINEL_2)
        if is_whole:
            camera = read_calibration(directory)
            scale = (camera.scale if len(self.names) == 1 else 1,) * count
            return replace(units, scale=scale, offset=tuple(-camera.black * each for each in scale))
        return units


def band_of(directory: Directory, name: str) -> BandOf:
    """For a file of one band."""
    packet, camera, taken = directory.text(TagCode.XMP), read_calibration(directory), capture_of(directory)
    ids = [each for tag in ("CaptureId", "CaptureUUID") for each in xmp.texts(packet, tag) if each.strip("0")]
    key = ids[0][:64] if ids else sensors.split_file_name(PurePath(name).stem)[0]
    return BandOf(
        f"{posixpath.dirname(name)}/{key}", taken.camera, taken.time, camera.method, camera.response
    )


def _stated(directory: Directory, count: int) -> list[float | None]:
    """The wavelengths that GDAL's items, ENVI's header or XMP give. No band lies between 30 nm and 30 µm."""
    items = gdal_metadata.items(directory)
    listed = [_number(each) for each in gdal_metadata.listed(directory, "wavelength")]
    listed = listed or xmp.numbers(directory.text(TagCode.XMP), "CentralWavelength")
    listed = listed if len(listed) in (count, count + 1) else [0] * count
    found = (
        next(filter(None, (_number(items.get((n, key))) for key in _WAVELENGTH_ITEMS)), listed[n])
        for n in range(count)
    )
    return [round(each * (1000 if each < 30 else 1), 3) if each > 0 else None for each in found]


def _number(text: str | None) -> float:
    """The one that the text starts with, or 0."""
    found = re.match(r"\s*(\d{1,9}\.?\d{0,30}(?:[eE][+-]?\d\d?)?)", text or "")
    return float(found[1]) if found else 0


def _flagged_bad(directory: Directory) -> dict[int, str]:
    flags = dict(enumerate(gdal_metadata.listed(directory, "bbl")))
    flags |= {
        n: flag for (n, key), flag in gdal_metadata.items(directory).items() if key == "bbl" and n is not None
    }
    return {n: "marked as bad" for n, flag in flags.items() if not _number(flag)}


def _empty(some: np.ndarray) -> dict[int, str]:
    """The bands that hold one value throughout, where most others do not."""
    is_flat = ((some == some[:1]) | (some != some)).all(axis=0) & (len(some) > 16)
    return dict.fromkeys(np.flatnonzero(is_flat).tolist(), "empty") if is_flat.mean() < 0.5 else {}


def _why_left(wavelengths: list[float], unusable: dict[int, str]) -> dict[int, str]:
    def why(number: int, wavelength: float) -> str | None:
        if not SHORTEST <= wavelength <= LONGEST:
            return "thermal" if wavelength > _THERMAL else "out of range" if wavelength else "not light"
        return unusable.get(number) or ("absorbed by water vapour" if is_absorbed(wavelength) else None)

    return {n: reason for n, each in enumerate(wavelengths) if (reason := why(n, each))}


def _some(words: list[str]) -> str:
    """Few enough for a file's record."""
    if len(words) <= _MOST_NAMED:
        return ", ".join(words)
    numbers = np.array([int(word.split()[0]) for word in words])
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    named = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(named[: 2 * _MOST_NAMED]) + " and more" * (len(named) > 2 * _MOST_NAMED)
