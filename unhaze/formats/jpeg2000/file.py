"""A JPEG 2000 file as a source: a new codestream among the source's own boxes."""

import struct
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from unhaze.core.field import Field
from unhaze.core.report import Reason
from unhaze.errors import InvalidOptionError, TooLargeError, TruncatedFileError
from unhaze.formats import boxes
from unhaze.formats.jpeg.previews import Previews
from unhaze.formats.jpeg2000 import geography
from unhaze.formats.jpeg2000.codestream import GEOTIFF, START, Codestream
from unhaze.formats.source import NOTE_START, Header, UnsuitedError
from unhaze.formats.still import Piece, Still
from unhaze.formats.tags import ASCII, Directory, Tag, TagCode
from unhaze.formats.tiff.bands import Bands, band_of
from unhaze.formats.tiff.gdal_metadata import described_by
from unhaze.formats.tiff.meaning import declared_samples, is_opacity
from unhaze.pixels.raster import Raster
from unhaze.pixels.samples import Samples

_XMP = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_EXIF = b"JpgTiffExif->JP2"
_COLOUR, _STRAIGHT, _PREMULTIPLIED = 0, 1, 2
_BY_NUMBER = b"\1"
_RGB_OR_BANDS = {0, 16, 17, 20, 21}  # none given, sRGB, grey with more bands, e-sRGB and ROMM
_POINT_INTO_CODESTREAM = {b"ftbl", b"iptr", b"moov"}
_MOST_TILE_COMPONENTS = 4 * 65_535  # the decoder takes memory for each before it reads any


class Jpeg2000(Still):
    def probe(self) -> Header:
        is_bare = self.data.startswith(START)
        self._boxes = [] if is_bare else list(boxes.walk(self.data))
        streams = [self.data] if is_bare else self._bodies(b"jp2c")
        if not streams:
            raise TruncatedFileError("the JPEG 2000 is cut short or damaged: it has no whole codestream")
        self._stream = stream = Codestream(streams[0])
        self.exif, self.xmp = self._uuid(_EXIF), self._uuid(_XMP)
        kind = ("j2k", "image/j2c") if is_bare else ("jp2", "image/jp2")
        header = Header(*kind, stream.width, stream.height)
        tags = geography.as_tags(self._uuid(GEOTIFF), b"".join(self._bodies(b"xml ", b"asoc")))
        self._tags = tags = described_by(tags, self.reading.descriptions)
        try:
            if len(streams) > 1 or any(box.kind in _POINT_INTO_CODESTREAM for box in self._boxes):
                raise UnsuitedError(Reason.UNSUPPORTED_FORMAT)
            self._samples = self._read_samples(tags)
        except UnsuitedError as error:
            return replace(header, copy_reason=error.reason)
        held = header.pixels * -(-stream.count // 4)
        if stream.count > 4 and held > self.reading.limits.max_pixels:
            raise TooLargeError(f"{stream.count} bands of {stream.width}×{stream.height} are over the limit")
        if stream.tiles * stream.count > _MOST_TILE_COMPONENTS:
            raise TooLargeError(f"{stream.tiles:,} tiles of {stream.count} bands are over the limit")
        wavelengths = self._samples.units.wavelengths
        band = band_of(tags, self.reading.name) if len(wavelengths) == 1 else None
        return replace(header, held_pixels=held, wavelengths=wavelengths, band=band)

    def decode(self) -> Raster:
        pixels, samples = self._stream.decode(), self._samples
        if samples.alpha is not None and not is_opacity(pixels[::4, ::4, samples.alpha]):
            if self.reading.options.every_band and not samples.units.wavelengths:
                Bands.read(self._tags, self._stream.count, self.reading).checked(self.reading)
            if not self.reading.options.bands:
                raise UnsuitedError(Reason.MULTISPECTRAL)
            samples = replace(samples, alpha=None, premultiplied=False)
        return Raster(pixels, samples)

    def encode(self, raster: Raster, field: Field, previews: Previews, note: str) -> Iterable[Piece]:
        if not (self._stream.is_reversible or self._samples.lossy):
            self.reading.warnings.append(
                "it is written without loss, as a lossy codec would move its valid area or its other bands"
            )
        stream = self._stream.encode(raster.pixels, not self._samples.lossy, note)
        if not self._boxes:
            return [stream]
        pieces = [
            boxes.pack(box.kind, stream)
            if box.kind == b"jp2c"
            else previews.refreshed(geography.without_statistics(self.data[box.start : box.end]))
            for box in self._boxes
        ]
        return [*pieces, self.data[self._boxes[-1].end :]]

    def _read_samples(self, tags: Directory) -> Samples:
        stream, chosen, header = self._stream, self.reading.options.colours, b"".join(self._bodies(b"jp2h"))
        if any(NOTE_START in comment for comment in stream.comments):
            raise UnsuitedError(Reason.ALREADY_DEHAZED)
        has_palette, colour = boxes.find(header, b"pclr"), boxes.find(header, b"colr")
        is_grey = stream.count < 3 and not has_palette
        if is_grey and (reason := Bands.read(tags, stream.count, self.reading).reason_if_grey(self.reading)):
            raise UnsuitedError(reason)
        space = int.from_bytes(colour[3:7], "big") if colour.startswith(_BY_NUMBER) else 0
        if has_palette or space not in _RGB_OR_BANDS or not stream.can_be_written:
            raise UnsuitedError(Reason.UNSUPPORTED_FORMAT)
        if chosen and max(chosen) > stream.count:
            raise InvalidOptionError(
                f"band {max(chosen)} was asked for, but the file has {stream.count} bands"
            )

        listed = boxes.find(header, b"cdef")[2:]
        channels = {n: rest for n, *rest in struct.iter_unpack(">3H", listed[: len(listed) // 6 * 6])}
        last = stream.count - 1
        opacity = (
            channels.get(last, [_COLOUR])[0] if last >= 3 and stream.count not in (chosen or ()) else None
        )
        alpha = last if opacity in (_STRAIGHT, _PREMULTIPLIED) else None
        if self.reading.options.every_band and (samples := self._spectral_samples(tags, alpha)):
            return samples
        if not chosen and stream.count - (alpha is not None) > 3:
            raise UnsuitedError(Reason.MULTISPECTRAL)

        if not space:
            tags.tags[TagCode.ICC_PROFILE] = Tag(ASCII, colour[3:])
        samples = declared_samples(tags, stream.dtype, self._bits, chosen)
        order = [n for hue in (1, 2, 3) for n in range(3) if channels.get(n) == [_COLOUR, hue]]
        if not chosen and samples.colours == (0, 1, 2) and sorted(order) == [0, 1, 2] != order:
            samples = declared_samples(tags, stream.dtype, self._bits, tuple(n + 1 for n in order))
        lossy = not stream.is_reversible and stream.count == 3 and samples.nodata is None
        # GDAL keeps a JP2's nodata in a file beside it, which may be missing. In a map it is nearly always 0.
        nodata = 0 if samples.nodata is None and samples.is_placed and not lossy else samples.nodata
        return replace(
            samples, alpha=alpha, premultiplied=opacity == _PREMULTIPLIED, nodata=nodata, lossy=lossy
        )

    def _spectral_samples(self, tags: Directory, alpha: int | None) -> Samples | None:
        """None for a colour picture. A last band with a wavelength is no alpha, whatever it is marked as."""
        stream = self._stream
        bands = Bands.read(tags, stream.count, self.reading)
        if alpha is not None and not bands.wavelengths[alpha]:
            bands = Bands.read(tags, alpha, self.reading)
        if not bands.are_spectral:
            return None
        declare = partial(declared_samples, tags, stream.dtype, self._bits)
        samples = bands.samples(tags, declare, self.reading, np.zeros((0, stream.count), stream.dtype))
        return replace(samples, alpha=alpha if len(bands.names) < stream.count else None)

    @property
    def _bits(self) -> int:
        return self._stream.bits - (self._stream.dtype.kind == "i")

    def _bodies(self, *kinds: bytes) -> list[bytes]:
        return [self.data[box.body : box.end] for box in self._boxes if box.kind in kinds]

    def _uuid(self, name: bytes) -> bytes:
        return next((body[len(name) :] for body in self._bodies(b"uuid") if body.startswith(name)), b"")
