"""The base of every format whose files are held and decoded whole."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import BinaryIO

from unhaze.core.field import Field
from unhaze.core.report import timing
from unhaze.core.spectrum import COLOURS, colour_bands
from unhaze.formats.exif import Capture, read_capture
from unhaze.formats.jpeg.previews import Previews
from unhaze.formats.profiles import goes_all_round
from unhaze.formats.source import FieldFor, Header, Reading, View
from unhaze.pixels.raster import Raster

Piece = bytes | memoryview


class Still(ABC):
    """A subclass gives `probe`, `decode` and `encode`, which may raise PictureError.

    `probe` sets `exif` and `xmp` if the file has them.
    """

    exif: Piece = b""
    xmp: Piece = b""

    def __init__(self, file: BinaryIO, reading: Reading) -> None:
        self.data, self.reading = file.read(), reading
        self.header = self.probe()

    @abstractmethod
    def probe(self) -> Header:
        """Read the header of `data`, without decoding."""

    @abstractmethod
    def decode(self) -> Raster:
        """Raises UnsuitedError if the pixels show that the file is no photograph."""

    @abstractmethod
    def encode(self, raster: Raster, field: Field, previews: Previews, note: str) -> Iterable[Piece]:
        """The file with the raster's pixels, to which `field` has been applied. They may be overwritten."""

    def capture(self) -> Capture:
        return read_capture(self.exif)

    def views(self) -> Iterable[View]:
        return [self._raster]

    def write(self, target: BinaryIO, field_for: FieldFor, note: str) -> None:
        raster = self._raster
        with timing(self.reading.seconds, "apply"):
            field = field_for(raster) or Field.identity()
            field = field.wrapped() if goes_all_round(self.xmp) else field
            shown = colour_bands(self.header.wavelengths or COLOURS)
            previews = Previews(raster.sketch()[..., shown], raster.pixels.shape[:2], field.of_bands(shown))
            raster.apply(field)
        with timing(self.reading.seconds, "encode"):
            # A file in memory takes one piece without copying it.
            target.write(b"".join(self.encode(raster, field, previews, note)))

    @cached_property
    def _raster(self) -> Raster:
        with timing(self.reading.seconds, "decode"):
            return self.decode()
