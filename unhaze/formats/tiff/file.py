"""A TIFF as a source: one pass to survey it, and one to write the picture and its overviews under a field."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, BinaryIO

import numpy as np

from unhaze import formats
from unhaze.core.cpus import in_threads, usable_cores
from unhaze.core.field import Field
from unhaze.core.report import Reason, timing
from unhaze.core.spectrum import COLOURS, colour_bands
from unhaze.errors import PictureError, TooLargeError, UnknownWavelengthsError
from unhaze.formats import position
from unhaze.formats.exif import Capture, capture_of
from unhaze.formats.jpeg.previews import Previews
from unhaze.formats.profiles import goes_all_round
from unhaze.formats.source import FieldFor, Header, Reading, UnsuitedError, View
from unhaze.formats.tags import Directory, TagCode, TiffFile
from unhaze.formats.tiff import directories, gdal_metadata
from unhaze.formats.tiff.bands import Bands, band_of
from unhaze.formats.tiff.codec import Codec
from unhaze.formats.tiff.image import Image
from unhaze.formats.tiff.meaning import declared_samples, has_few_colours, read_samples
from unhaze.formats.tiff.writer import TiffWriter
from unhaze.pixels.borders import collar_values
from unhaze.pixels.kernels import Placement, Window
from unhaze.pixels.levels import Levels
from unhaze.pixels.raster import Chunks, Raster
from unhaze.pixels.samples import Samples
from unhaze.pixels.survey import MAX_REDUCED_PIXELS, Survey, Surveyor, window_side

_CHUNK_MEMORY = 400 * 1024**2  # what the threads may hold together, at some six copies of a chunk each
# A frame is decoded once, and kept for the second pass, if it fits in the memory that is counted for it.
_KEPT_BYTES, _KEPT_BYTES_A_PIXEL = 160 * 1024**2, 12
_SIZE_FOR_LEVELS = 256
_PREAMBLE = re.compile(rb"GDAL_STRUCTURAL_METADATA_SIZE=(\d{6}) bytes\n")
# Previews and pyramids under a sub-directory, the least and greatest samples, and lists of free space.
_DROPPED = (TagCode.SUB_DIRECTORIES, 280, 281, 340, 341, 288, 289)


@dataclass(frozen=True)
class _Layer:
    """The picture or one of its overviews, with its mask."""

    codec: Codec
    mask: Codec | None

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        return self.codec.read(window), self.mask.read(window)[..., 0] if self.mask else None


class Tiff:
    """Raises PictureError, or InvalidOptionError for `bands` that it lacks."""

    time = 0.0

    def __init__(self, file: BinaryIO, reading: Reading) -> None:
        self._file, self._reading = TiffFile(file), reading
        self._file.check_blocks()
        self._main = main = self._file.directories[0]
        self._described = gdal_metadata.described_by(main, reading.descriptions)
        size = main.number(TagCode.WIDTH), main.number(TagCode.HEIGHT)
        self.header = Header("tiff", "image/tiff", *size, position=position.from_tags(main))
        self._mosaic_levels: Levels | None = None
        self._surveyed: tuple[Survey, Levels] | None = None
        try:
            self._open()
        except UnsuitedError as error:
            self.header = replace(self.header, copy_reason=error.reason, held_pixels=0)

    def capture(self) -> Capture:
        return capture_of(self._main)

    def views(self) -> Iterable[View]:
        return [self._frame or self]

    def survey(self, size: int) -> Survey | None:
        main = self._layers[0].codec.image
        side = window_side(*main.size, size, len(self._declared.colours))
        layer = self._coarsest(4 * size / side)
        image = layer.codec.image
        side = -(-side * max(image.size) // max(main.size))
        surveyor = Surveyor(*image.size, size, self._samples, bool(layer.mask), side)
        for share in self._each_chunk(lambda window: surveyor.measure(window, *layer.read(window)), image):
            surveyor.add(share)
        self._surveyed = surveyor.finish(np.dtype(main.dtype))
        return self._surveyed[0] if self._surveyed else None

    def pixels_for(self, rows: int, columns: int) -> Chunks:
        layer = self._coarsest(2 * max(rows / self.header.height, columns / self.header.width))
        image = layer.codec.image
        pieces = self._each_chunk(lambda window: (window, *layer.read(window)), image)
        return Chunks(self._declared, image.size, np.dtype(image.dtype), pieces)

    def join(self, levels: Levels, collars: tuple[float, ...]) -> None:
        self._samples, self._mosaic_levels = self._declared.in_mosaic(collars), levels

    def write(self, target: BinaryIO, field_for: FieldFor, note: str) -> None:
        frame = self._frame
        with timing(self._reading.seconds, "apply"):
            field = field_for(frame or self) or Field.identity()
            field = field.wrapped() if goes_all_round(self._main.text(TagCode.XMP)) else field
            levels = frame.levels if frame else self._mosaic_levels or self._any_survey()[1]

            @cache
            def previews() -> Previews:
                sketch = frame.sketch() if frame else self._any_survey()[0].means
                shown = colour_bands(self.header.wavelengths or COLOURS)
                return Previews(sketch[..., shown], self._layers[0].codec.image.size, field.of_bands(shown))

            self._write(target, field, levels, previews, note)

    def _any_survey(self) -> tuple[Survey, Levels]:
        if not self._surveyed:
            self.survey(_SIZE_FOR_LEVELS)
        if not self._surveyed:
            raise UnsuitedError(Reason.TRANSPARENT)
        return self._surveyed

    def _coarsest(self, scale: float) -> _Layer:
        """The smallest layer with at least `scale` of the picture's width, so that a cell has several pixels.

        An overview cannot tell how bright the brightest sample is, which colours of over 8 bits must know.
        """
        layer, main = self._layers[0], self._layers[0].codec.image
        for other in self._layers[1:] if main.dtype == np.uint8 or self.header.wavelengths else ():
            if scale * main.width <= other.codec.image.width < layer.codec.image.width:
                layer = other if bool(other.mask) == bool(layer.mask) else layer
        return layer

    def _open(self) -> None:
        grey = self._reason_if_grey()
        reason = directories.copy_reason(self._file, is_band=not grey)
        if reason:
            raise UnsuitedError(grey if grey and reason is Reason.GREYSCALE else reason)
        self._layers = self._find_layers()
        codec = self._layers[0].codec
        # A frame's mask is known by its name, but a mosaic may just be named for having one.
        is_placed = TagCode.GEO_KEYS in self._main.tags
        if formats.is_mask_name(self._reading.name) and (not is_placed or has_few_colours(codec)):
            raise UnsuitedError(Reason.MASK)
        self._declared = read_samples(codec, self._described, self._reading)
        wavelengths = self._declared.units.wavelengths
        band = band_of(self._main, self._reading.name) if len(wavelengths) == 1 else None
        self.header = replace(self.header, wavelengths=wavelengths, band=band)
        self._chunk_memory = 6 * max(layer.codec.image.chunk_bytes for layer in self._layers)
        chunks = self._chunk_memory * self._threads(usable_cores())
        self.header = replace(
            self.header, held_pixels=min(self.header.pixels, MAX_REDUCED_PIXELS + chunks // 32)
        )

    def _reason_if_grey(self) -> Reason | None:
        if not directories.is_grey(self._main):
            return None
        has_alpha = self._main.number(TagCode.EXTRA_SAMPLES) > 0
        count = 1 if has_alpha else max(self._main.number(TagCode.SAMPLES, 1), 1)
        return Bands.read(self._described, count, self._reading).reason_if_grey(self._reading)

    def layers_to_show(self) -> tuple[Samples, list[_Layer]]:
        """Also of one that is copied, such as a result. Without known colours, its first bands stand in."""
        if self.header.copy_reason is Reason.RAW or not directories.can_decode(self._main):
            raise UnsuitedError(self.header.copy_reason or Reason.TIFF_CODING)
        layers = self._find_layers()
        image = layers[0].codec.image
        try:
            return read_samples(layers[0].codec, self._described, self._reading).in_colour(), layers
        except (UnsuitedError, UnknownWavelengthsError):
            bands = (1, 2, 3) if image.samples >= 3 else (1, 1, 1)
            return declared_samples(self._main, np.dtype(image.dtype), image.bits, bands), layers

    def _find_layers(self) -> list[_Layer]:
        others, limits = self._file.directories[1:], self._reading.limits
        main, nodata = Image(self._main), self._main.tags.get(TagCode.NODATA)
        if main.width * main.height > limits.max_mosaic_pixels:
            limit = limits.max_mosaic_pixels
            raise TooLargeError(f"{main.width}×{main.height} pixels is over the limit of {limit:,}")
        masks = [Image(other) for other in others if Image.is_mask(other)]
        overviews = [Image(other) for other in others if directories.is_overview(other, self._main)]
        for image in (main, *overviews, *masks):
            if image.block_bytes > 4 * limits.max_pixels:
                raise TooLargeError("one of its strips or tiles is too large to hold: save it with tiles")
        by_size = {mask.size: Codec(self._file, mask) for mask in masks}
        return [
            _Layer(Codec(self._file, image, nodata), by_size.get(image.size)) for image in (main, *overviews)
        ]

    @cached_property
    def _frame(self) -> Raster | None:
        """The whole picture, if it is small enough to hold."""
        layer, image = self._layers[0], self._layers[0].codec.image
        a_pixel = image.samples * np.dtype(image.dtype).itemsize
        if (
            window_side(*image.size, 1) < max(image.size)
            or a_pixel > _KEPT_BYTES_A_PIXEL
            or a_pixel * image.width * image.height > _KEPT_BYTES
        ):
            return None
        pixels = np.empty((*image.size, image.samples), image.dtype)
        mask = np.empty(image.size, np.uint8) if layer.mask else None

        def fill(window: Window) -> None:
            pixels[window.slices], part = layer.read(window)
            if mask is not None and part is not None:
                mask[window.slices] = part

        with timing(self._reading.seconds, "decode"):
            list(self._each_chunk(fill, image))
        return Raster(pixels, self._declared, mask)

    @cached_property
    def _samples(self) -> Samples:
        """With the collars. Only the corners of a mosaic are looked at for them."""
        if self._frame:
            return self._frame.samples
        codec, colours = self._layers[0].codec, self._declared.colours
        height, width = codec.image.size
        places = (Window(y, x, 1, 1) for y in {0, height - 1} for x in {0, width - 1})
        corners = [codec.read(place)[..., colours] for place in places]
        collars = (
            value for value in collar_values(corners[0].dtype) if any((c == value).all() for c in corners)
        )
        return replace(self._declared, collars=tuple(collars), is_placed=True)

    def _write(
        self, target: BinaryIO, field: Field, levels: Levels, previews: Callable[[], Previews], note: str
    ) -> None:
        samples, main = self._samples, self._layers[0]
        has_lossy_alpha = samples.alpha is not None and main.codec.is_jpeg
        if samples.lossy and (
            has_lossy_alpha or (samples.nodata is not None and not main.mask and not samples.alpha)
        ):
            self._reading.warnings.append(
                "it is written with Deflate, as a lossy codec would move its valid area"
            )
            samples = replace(samples, lossy=False)
        encoders = [
            layer.codec if samples.lossy == self._samples.lossy else layer.codec.lossless()
            for layer in self._layers
        ]

        outputs = {source: source.copy() for source in self._file.directories}
        for encoder in encoders:
            outputs[encoder.image.directory] = output = encoder.directory()
            gdal_metadata.refresh(output, note if encoder is encoders[0] else None)
        redone = self._refresh_previews(outputs, previews)
        for output in outputs.values():
            output.tags = {code: tag for code, tag in output.tags.items() if code not in _DROPPED}
        writer = TiffWriter(target, list(outputs.values()), self._file.big, self._preamble())

        def recode(layer: _Layer, encoder: Codec, window: Window) -> Iterable[Any]:
            if layer is main and (frame := self._frame):
                pixels = np.ascontiguousarray(frame.pixels[window.slices])
                mask = None if frame.mask is None else frame.mask[window.slices]
            else:
                pixels, mask = layer.read(window)
            samples.correct(
                pixels, mask, field, Placement(window.top, window.left, *encoder.image.size), levels
            )
            return zip(encoder.image.cover(window)[1], encoder.encode(pixels), strict=True)

        # The smallest comes first, as a COG has them.
        for layer, encoder in sorted(
            zip(self._layers, encoders, strict=True), key=lambda pair: pair[1].image.size
        ):
            image = encoder.image
            output = outputs.pop(image.directory)
            # A COG keeps each tile's mask right after it.
            mask = layer.mask if layer.mask and len(layer.mask.image.blocks) == len(image.blocks) else None
            mask_output = outputs.pop(mask.image.directory, None) if mask else None
            for blocks in self._each_chunk(partial(recode, layer, encoder), image):
                for index, data in blocks:
                    writer.add(output, index, data if image.blocks[index, 1] else b"")
                    if mask and mask_output:
                        writer.add(mask_output, index, mask.block(index))
        for source, output in outputs.items():
            stored = (self._file.read(*block) for block in source.blocks().tolist())
            for index, data in enumerate(redone.get(source, stored)):
                writer.add(output, index, data)
        writer.finish()

    def _refresh_previews(
        self, outputs: dict[Directory, Directory], previews: Callable[[], Previews]
    ) -> dict[Directory, Any]:
        """The new blocks of each preview. One that cannot be corrected is taken out of `outputs`."""
        main = outputs[self._main]
        for holder, code in (
            (main, TagCode.PHOTOSHOP),
            (main.children.get(TagCode.EXIF), TagCode.MAKER_NOTE),
        ):
            if holder and (tag := holder.tags.get(code)):
                holder.tags[code] = replace(tag, data=bytes(previews().refreshed(tag.data)))
        redone: dict[Directory, Any] = {}
        layers = {layer.codec.image.directory for layer in self._layers}
        for source in [each for each in outputs if each not in layers and not Image.is_mask(each)]:
            if source.block_codes[0] == TagCode.PREVIEW_OFFSET:
                redone[source] = [
                    previews().refreshed(self._file.read(*at)) for at in source.blocks().tolist()
                ]
                continue
            with suppress(PictureError):
                image = Image(source)
                is_small = (
                    max(*image.size, image.block_width, image.block_height) <= 2 * directories.LARGEST_PREVIEW
                )
                if is_small and directories.can_decode(source) and (image.samples, image.bits) == (3, 8):
                    codec = Codec(self._file, image)
                    if previews().correct(pixels := codec.read(Window(0, 0, *image.size))):
                        outputs[source], redone[source] = codec.directory(), codec.encode(pixels)
            if source not in redone and Image.is_reduced(source):
                del outputs[source]
                self._reading.warnings.append("a preview that would still show the haze is left out")
        return redone

    def _preamble(self) -> bytes:
        start = 16 if self._file.big else 8
        head = self._file.read(start, min(1024, self._file.size - start))
        found = _PREAMBLE.match(head)
        return head[: found.end() + int(found[1])] if found else b""

    def _threads(self, wanted: int) -> int:
        return max(min(wanted, max(_CHUNK_MEMORY, wanted * 64 * 1024**2) // self._chunk_memory), 1)

    def _each_chunk(self, work: Any, image: Image) -> Iterator[Any]:
        return in_threads(
            work, image.chunks(), self._threads(self._reading.threads), self._reading.checkpoint
        )
