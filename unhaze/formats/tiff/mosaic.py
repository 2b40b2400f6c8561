"""A TIFF's two passes: one to estimate its field, and one to apply it to the picture and its overviews."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

from unhaze import formats
from unhaze.core.cpus import usable_cores
from unhaze.core.field import Field
from unhaze.core.limits import Limits
from unhaze.core.report import Outcome, Reason, timing
from unhaze.errors import TooLargeError
from unhaze.estimator import Estimate, reason_to_copy
from unhaze.formats.base import Header
from unhaze.formats.tiff import gdal_metadata
from unhaze.formats.tiff.bands import find_bands, has_few_colours
from unhaze.formats.tiff.codec import COMPRESSIONS, GREY, RGB, YCBCR, Codec
from unhaze.formats.tiff.image import Image, Window
from unhaze.formats.tiff.samples import Samples, full_scale
from unhaze.formats.tiff.survey import LARGEST_FRAME, MAX_REDUCED_PIXELS, ReducedCopy, Spread, window_side
from unhaze.formats.tiff.tags import Code, Directory, TiffFile
from unhaze.formats.tiff.writer import TiffWriter
from unhaze.pixels.kernels import WHITE, Placement
from unhaze.streamed import Work

_LARGEST_PREVIEW = 1024
_CHUNK_MEMORY = 400 * 1024**2  # what the threads may hold together, at some six copies of a chunk each
# A frame is decoded once, and kept for the second pass, if it fits in the memory that is counted for it.
_KEPT_BYTES, _KEPT_BYTES_A_PIXEL = 160 * 1024**2, 12
_PREAMBLE = re.compile(rb"GDAL_STRUCTURAL_METADATA_SIZE=(\d{6}) bytes\n")
# Previews and pyramids under a sub-directory, the least and greatest samples, and lists of free space.
_DROPPED = (Code.SUB_DIRECTORIES, 280, 281, 340, 341, 288, 289)


@dataclass(frozen=True)
class _Level:
    """The picture or one of its overviews."""

    codec: Codec
    mask: Codec | None
    kept: dict[Window, tuple[np.ndarray, np.ndarray | None]]

    def read(self, window: Window, keep: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
        """With `keep`, the next read of this window gets the same arrays, so they must not be changed."""
        chunk = self.kept.pop(window, None)
        if chunk is None:
            chunk = self.codec.read(window), self.mask.read(window) if self.mask else None
        if keep:
            self.kept[window] = chunk
        return chunk


class Mosaic:
    """An opened TIFF. Raises PictureError, or InvalidOptionError for `bands` that it lacks."""

    def __init__(self, file: BinaryIO, name: str, bands: tuple[int, ...] | None, limits: Limits) -> None:
        self._file = TiffFile(file)
        self._file.check_blocks()
        main = self._file.directories[0]
        self.header = Header("tiff", "image/tiff", main.number(Code.WIDTH), main.number(Code.HEIGHT))
        reason = _unsuited(self._file.directories)
        if not reason:
            self._levels = self._find_levels(limits)
            codec = self._levels[0].codec
            # A frame's mask is known by its name, but a mosaic may just be named for having one.
            is_mask = formats.is_mask_name(name) and (
                Code.GEO_KEYS not in main.tags or has_few_colours(codec)
            )
            found = Reason.MASK if is_mask else find_bands(codec, bands)
            if isinstance(found, Reason):
                reason = found
            else:
                self._bands = found
        held = 0
        if not reason:
            self._chunk_memory = 6 * max(level.codec.image.chunk_bytes for level in self._levels)
            chunks = self._chunk_memory * self._threads(usable_cores())
            held = min(self.header.pixels, MAX_REDUCED_PIXELS + chunks // 32)
        self.header = replace(self.header, copy_reason=reason, held_pixels=held)

    def estimate(self, work: Work) -> Estimate | Reason:
        with self._workers(work) as spread:
            surveyed = self._survey(work, self._samples(), spread)
        if surveyed is None:
            return Reason.TRANSPARENT
        estimate = surveyed[0]
        grey = reason_to_copy(estimate.field, estimate.thumbnail, 1) is Reason.GREYSCALE
        return Reason.GREYSCALE if grey else estimate

    def dehaze(self, target: BinaryIO, work: Work) -> Outcome:
        seconds: dict[str, float] = {}
        with self._workers(work) as spread:
            with timing(seconds, "estimate"):
                samples = self._samples()
                surveyed = self._survey(work, samples, spread, keep=self._fits_in_memory())
            if surveyed is None:
                return Outcome(Reason.TRANSPARENT, None, seconds)
            estimate, haze_level, reduced = surveyed
            field = work.field or estimate.field
            reason = reason_to_copy(field, estimate.thumbnail, work.strength)
            if not reason:
                with timing(seconds, "apply"):
                    self._write(target, work.note, samples, field.scaled(work.strength), reduced, spread)
        haze_level = work.field.haze_level if work.field else haze_level
        return Outcome(reason, None if reason is Reason.GREYSCALE else haze_level, seconds)

    def _find_levels(self, limits: Limits) -> list[_Level]:
        first, *others = self._file.directories
        main, nodata = Image(first), first.tags.get(Code.NODATA)
        if main.width * main.height > limits.max_mosaic_pixels:
            limit = limits.max_mosaic_pixels
            raise TooLargeError(f"{main.width}×{main.height} pixels is over the limit of {limit:,}")
        masks = [Image(other) for other in others if Image.is_mask(other)]
        overviews = [Image(other) for other in others if _is_overview(other, first)]
        for image in (main, *overviews, *masks):
            if image.block_bytes > 4 * limits.max_pixels:
                raise TooLargeError("one of its strips or tiles is too large to hold: save it with tiles")
        by_size = {mask.size: Codec(self._file, mask) for mask in masks}
        return [
            _Level(Codec(self._file, image, nodata), by_size.get(image.size), {})
            for image in (main, *overviews)
        ]

    def _samples(self) -> Samples:
        codec = self._levels[0].codec
        image, nodata = codec.image, None
        assert image.dtype is not None
        with suppress(ValueError), np.errstate(all="ignore"):
            value = float(image.directory.text(Code.NODATA))
            if image.dtype.kind == "f" or (value.is_integer() and 0 <= value <= WHITE[image.dtype]):
                nodata = float(image.dtype.type(value))
        # A camera's frame may well have white corners, where it looks at the sky.
        placed = Code.GEO_KEYS in image.directory.tags or max(image.size) > LARGEST_FRAME
        corners = (Window(y, x, 1, 1) for y in {0, image.height - 1} for x in {0, image.width - 1})
        white = placed and any((codec.read(corner)[..., self._bands.rgb] == 255).all() for corner in corners)
        return Samples(self._bands, nodata, white and image.dtype == np.uint8, codec.is_lossy)

    def _survey(
        self, work: Work, samples: Samples, spread: Spread, keep: bool = False
    ) -> tuple[Estimate, float, ReducedCopy] | None:
        level, size = self._levels[0], work.estimator.size
        main = level.codec.image
        side = window_side(main.height, main.width, size)
        # An overview will do if several of its pixels go into each of a thumbnail's. It cannot tell how
        # bright the brightest sample is, which only 8 bits need not know.
        for other in self._levels[1:] if main.dtype == np.uint8 else ():
            width = other.codec.image.width
            if 4 * size * main.width <= side * width < side * level.codec.image.width:
                level = other if bool(other.mask) == bool(level.mask) else level
        image = level.codec.image
        reduced = ReducedCopy(image.height, image.width, -(-side * max(image.size) // max(main.size)), size)

        def measure(window: Window) -> tuple[Any, ...]:
            pixels, mask = level.read(window, keep)
            rgb = samples.colours(pixels)
            return reduced.measure(window, rgb, samples.ground(pixels, rgb, mask))

        for share in spread(measure, image.chunks()):
            reduced.add(*share)
        if not reduced.finish(np.dtype(main.dtype), samples.lossy):
            return None
        return *reduced.estimate(work.estimator, max(main.size) <= size, spread), reduced

    def _write(
        self,
        target: BinaryIO,
        note: str,
        samples: Samples,
        field: Field,
        reduced: ReducedCopy,
        spread: Spread,
    ) -> None:
        main = self._levels[0].codec.image
        dtype = np.dtype(main.dtype)
        ceiling = max(full_scale(reduced.brightest, dtype), reduced.brightest)
        if dtype.kind != "f":
            ceiling = min(ceiling, 2**main.bits - 1)
        unit = ceiling if dtype.kind == "f" else WHITE[dtype]
        field = Field(field.gain, field.offset * np.float32(reduced.white / unit))

        outputs = {source: source.copy() for source in self._file.directories}
        for level in self._levels:
            outputs[level.codec.image.directory] = output = level.codec.directory()
            gdal_metadata.refresh(output, note if level is self._levels[0] else None)
        for output in outputs.values():
            output.tags = {code: tag for code, tag in output.tags.items() if code not in _DROPPED}
        writer = TiffWriter(target, list(outputs.values()), self._file.big, self._preamble())

        uncopied = dict(outputs)
        for level in sorted(self._levels, key=lambda level: level.codec.image.size):  # as a COG has them
            image, cells = level.codec.image, field.cells(level.codec.image.width)

            def recode(window: Window, level: _Level = level, cells: np.ndarray = cells) -> Iterable[Any]:
                pixels, mask = level.read(window)
                place = Placement(window.top, window.left, *level.codec.image.size)
                samples.correct(pixels, mask, cells, place, ceiling)
                return zip(level.codec.image.cover(window)[1], level.codec.encode(pixels), strict=True)

            output = uncopied.pop(image.directory)
            # A COG keeps each tile's mask right after it.
            mask = level.mask if level.mask and len(level.mask.image.blocks) == len(image.blocks) else None
            mask_output = uncopied.pop(mask.image.directory, None) if mask else None
            for blocks in spread(recode, image.chunks()):
                for index, data in blocks:
                    writer.add(output, index, data if image.blocks[index, 1] else b"")
                    if mask and mask_output:
                        writer.add(mask_output, index, mask.block(index))
        for source, output in uncopied.items():
            for index, block in enumerate(source.blocks().tolist()):
                writer.add(output, index, self._file.read(*block))
        writer.finish()

    def _fits_in_memory(self) -> bool:
        main = self._levels[0].codec.image
        a_pixel = main.samples * np.dtype(main.dtype).itemsize
        is_frame = max(main.size) <= LARGEST_FRAME and a_pixel <= _KEPT_BYTES_A_PIXEL
        return is_frame and a_pixel * self.header.pixels <= _KEPT_BYTES

    def _preamble(self) -> bytes:
        start = 16 if self._file.big else 8
        head = self._file.read(start, min(1024, self._file.size - start))
        found = _PREAMBLE.match(head)
        return head[: found.end() + int(found[1])] if found else b""

    def _threads(self, wanted: int) -> int:
        return max(min(wanted, max(_CHUNK_MEMORY, wanted * 64 * 1024**2) // self._chunk_memory), 1)

    @contextmanager
    def _workers(self, work: Work) -> Iterator[Spread]:
        """A `map` over threads that runs only a little ahead of its reader, so that memory stays flat."""
        threads = self._threads(work.threads)
        pool = ThreadPoolExecutor(threads, "unhaze-mosaic")

        def spread(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            pending: deque[Future[Any]] = deque()
            for item in items:
                work.checkpoint()
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

        try:
            yield spread
        finally:
            pool.shutdown(cancel_futures=True)


def _unsuited(directories: list[Directory]) -> Reason | None:
    """Why the tags alone rule a file out."""
    main, *others = directories
    if Code.DNG_VERSION in main.tags or (Image.is_reduced(main) and Code.SUB_DIRECTORIES in main.tags):
        return Reason.RAW
    photometric, compression = main.number(Code.PHOTOMETRIC), main.number(Code.COMPRESSION, 1)
    if main.number(Code.SAMPLES, 1) < 3 and photometric <= GREY:
        return Reason.GREYSCALE
    pages = (other for other in others if not (Image.is_mask(other) or Image.is_reduced(other)))
    # Cameras add a thumbnail without saying that it is one.
    preview = min(_LARGEST_PREVIEW, main.number(Code.WIDTH) // 2)
    if Code.PHOTOSHOP_LAYERS in main.tags or any(page.number(Code.WIDTH) > preview for page in pages):
        return Reason.LAYERED
    colours = (GREY, RGB, YCBCR) if COMPRESSIONS.get(compression) == "JPEG" else (GREY, RGB)
    if compression not in COMPRESSIONS or photometric not in colours or Image(main).dtype is None:
        return Reason.TIFF_CODING
    return None


def _is_overview(directory: Directory, main: Directory) -> bool:
    """Any other reduced image is a preview, which is kept as it is."""
    alike = all(
        directory.number(code, 1) == main.number(code, 1)
        for code in (Code.SAMPLES, Code.BITS, Code.SAMPLE_FORMAT)
    )
    smaller = all(directory.number(code) <= main.number(code) for code in (Code.WIDTH, Code.HEIGHT))
    reduced = Image.is_reduced(directory) and not Image.is_mask(directory)
    return alike and smaller and reduced and not _unsuited([directory])
