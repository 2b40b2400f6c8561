"""Pixels that a caller holds, as a source."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from unhaze.core.field import Field
from unhaze.core.report import timing
from unhaze.errors import InvalidOptionError
from unhaze.formats.exif import Capture
from unhaze.formats.source import FieldFor, Header, Reading, View
from unhaze.formats.tags import Directory
from unhaze.formats.tiff.bands import Bands
from unhaze.pixels.levels import SAMPLE_TYPES
from unhaze.pixels.raster import Raster
from unhaze.pixels.samples import Samples

_ORDERS = {"rgb": (0, 1, 2), "bgr": (2, 1, 0)}


class Array:
    """H × W × 3 colours in the order of `channels`, and perhaps alpha after them. Raises InvalidOptionError.

    With all bands it has those whose wavelengths are given, and may raise UnknownWavelengthsError too.
    It holds a copy of them in `pixels`, and `write` corrects that copy.
    """

    def __init__(self, array: np.ndarray, channels: str, reading: Reading) -> None:
        if channels not in _ORDERS:
            raise InvalidOptionError(f"channels must be rgb or bgr, not {channels!r}")
        is_spectral = bool(reading.options.wavelengths) or (
            reading.options.every_band and array.shape[2:] != (3,)
        )
        if array.ndim != 3 or array.size == 0 or not (is_spectral or array.shape[2] in (3, 4)):
            raise InvalidOptionError(
                f"expected an H × W × 3 or 4 array, or bands and their wavelengths, not shape {array.shape}"
            )
        dtype = np.dtype(np.float32) if array.dtype.name == "float16" else array.dtype.newbyteorder("=")
        if dtype not in SAMPLE_TYPES:
            raise InvalidOptionError(
                f"expected uint8, uint16, int16 or floating-point values, not {array.dtype}"
            )
        self.pixels, self._reading = np.array(array, dtype, order="C"), reading
        if dtype.kind == "f" and not is_spectral:
            low, high = self.pixels.min(), self.pixels.max()
            # Resampling overshoots a little; values on a scale of 255, and NaN, are mistakes.
            if not -0.25 <= low <= high <= 1.25:
                raise InvalidOptionError(
                    f"floating-point values must be from 0 to 1, not {low:g} to {high:g}"
                )
        samples = Samples(_ORDERS[channels], 3 if array.shape[2] == 4 else None)
        if is_spectral:
            from unhaze.formats.tiff.meaning import declared_samples  # GDAL is slow to load

            untagged, some = Directory("<"), self.pixels[::8, ::8].reshape(-1, array.shape[2])
            declare = partial(declared_samples, untagged, dtype, None)
            samples = Bands.read(untagged, array.shape[2], reading).samples(untagged, declare, reading, some)
        (height, width), wavelengths = array.shape[:2], samples.units.wavelengths
        self.header = Header("array", "application/octet-stream", width, height, wavelengths=wavelengths)
        self._raster = Raster(self.pixels, samples)

    def capture(self) -> Capture:
        return Capture()

    def views(self) -> Iterable[View]:
        return [self._raster]

    def write(self, target: None, field_for: FieldFor, note: str) -> None:
        with timing(self._reading.seconds, "apply"):
            self._raster.apply(field_for(self._raster) or Field.identity())
