"""Strips and tiles to pixels and back, by GDAL.

Each chunk is handed over as a small TIFF in memory, made here. So threads share no dataset, nothing gathers
in GDAL's cache, and GDAL never sees a path, a sidecar or a reference that it might follow.
"""

import copy
import io
import struct
from functools import cached_property
from typing import Any

import numpy as np
import rasterio
from rasterio.io import MemoryFile

from unhaze.errors import CorruptFileError
from unhaze.formats import gdal
from unhaze.formats.jpeg import codec as jpeg_codec
from unhaze.formats.jpeg import segments as jpeg_segments
from unhaze.formats.tags import DOUBLE, SHORT, Directory, Tag, TagCode, TiffFile
from unhaze.formats.tiff import uncompressed
from unhaze.formats.tiff.image import Image
from unhaze.formats.tiff.writer import TiffWriter
from unhaze.pixels.kernels import Window

COMPRESSIONS = {
    1: "NONE",
    5: "LZW",
    7: "JPEG",
    8: "DEFLATE",
    32773: "PACKBITS",
    32946: "DEFLATE",
    34887: "LERC",
    34925: "LZMA",
    50000: "ZSTD",
    50001: "WEBP",
}
GREY, RGB, YCBCR = 1, 2, 6

_CODING = (
    TagCode.COMPRESSION,
    TagCode.FILL_ORDER,
    TagCode.PREDICTOR,
    TagCode.JPEG_TABLES,
    TagCode.SUBSAMPLING,
    TagCode.BLACK_AND_WHITE,
    TagCode.LERC,
)
_LAYOUT = (
    TagCode.BITS,
    TagCode.SAMPLES,
    TagCode.PLANAR,
    TagCode.SAMPLE_FORMAT,
    TagCode.EXTRA_SAMPLES,
    TagCode.PHOTOMETRIC,
)
_WEBP_QUALITY = 95
_LARGEST_SLACK = 1024  # rows: a lone strip may be coded taller than its image


class Codec:
    """Reads and writes windows of one image, as H × W × samples. Threads may share it."""

    def __init__(self, file: TiffFile, image: Image, nodata: Tag | None = None) -> None:
        self.file, self.image = file, image
        self._stored = uncompressed.stored_type(image)
        source = image.directory
        kept = (*_CODING, *_LAYOUT, TagCode.TILE_WIDTH, TagCode.TILE_HEIGHT, *source.block_codes)
        self._template = Directory(
            file.order, {code: source.tags[code] for code in kept if code in source.tags}
        )
        if Image.is_mask(source):
            self._template.set(TagCode.PHOTOMETRIC, GREY, SHORT)
        if not image.is_tiled:
            self._template.set(TagCode.ROWS_PER_STRIP, image.block_height)
        if nodata:  # what sparse blocks read as
            self._template.tags[TagCode.NODATA] = nodata
        # rasterio warns of a file that has no place on the earth.
        self._template.tags[TagCode.PIXEL_SCALE] = Tag(DOUBLE, struct.pack(file.order + "3d", 2, 2, 0))
        self._template.tags[TagCode.TIE_POINTS] = Tag(DOUBLE, bytes(48))

    def read(self, window: Window) -> np.ndarray:
        """Raises CorruptFileError."""
        whole, indices = self.image.cover(window)
        plain = self._jpeg_coding and self.image.blocks[indices, 1].all()
        decode = self._decode_jpegs if plain else self._decode
        top, left = window.top - whole.top, window.left - whole.left
        return np.ascontiguousarray(
            decode(whole, indices)[top : top + window.height, left : left + window.width]
        )

    def block(self, index: int) -> bytes:
        """One strip or tile, as it is stored."""
        return self.file.read(*self.image.blocks[index].tolist())

    def encode(self, pixels: np.ndarray) -> list[memoryview]:
        """The blocks of a chunk, in the order of `Image.cover`."""
        if self._stored is not None:
            return list(uncompressed.encode(self.image, self._stored, pixels))
        data, directory = self._encode(pixels)
        return [memoryview(data)[place : place + size] for place, size in directory.blocks().tolist()]

    def directory(self) -> Directory:
        """The image's own tags, but for those that must describe what `encode` writes."""
        result = self.image.directory.copy()
        _, sample = self._encode(np.zeros((1, 1, self.image.samples), self.image.dtype))
        for code in _CODING:
            result.tags.pop(code, None)
        result.tags |= {code: sample.tags[code] for code in _CODING if code in sample.tags}
        if result.number(TagCode.PHOTOMETRIC) == YCBCR:
            result.tags[TagCode.PHOTOMETRIC] = sample.tags[TagCode.PHOTOMETRIC]
        return result

    def lossless(self) -> "Codec":
        """One that writes the same image with Deflate."""
        other = copy.copy(self)
        kept = {key: value for key, value in self._creation.items() if not key.startswith(("jpeg", "webp"))}
        other._creation = kept | {"compress": "DEFLATE", "predictor": 2}
        if kept["photometric"] == "YCBCR":
            other._creation["photometric"] = "RGB"
        return other

    @property
    def is_jpeg(self) -> bool:
        return "jpeg_quality" in self._creation

    @property
    def is_lossy(self) -> bool:
        return self.is_jpeg or self._creation.get("webp_lossless") is False

    @cached_property
    def _jpeg_coding(self) -> bytes | None:
        """For blocks that are ordinary JPEGs, a segment that gives their colour coding as the tags do."""
        image, is_ycbcr = self.image, self._template.number(TagCode.PHOTOMETRIC) == YCBCR
        components = (3,) if is_ycbcr else (1, 3, 4)
        if image.compression != 7 or image.bits != 8 or image.samples // image.planes not in components:
            return None
        return jpeg_segments.pack(jpeg_segments.APP14, b"Adobe\0\x64\0\0\0\0" + bytes([is_ycbcr]))

    def _decode_jpegs(self, whole: Window, indices: np.ndarray) -> np.ndarray:
        """As any other JPEG is decoded. GDAL takes twice as long, and fills a damaged block with grey."""
        image = self.image
        pixels, count = (
            np.empty((whole.height, whole.width, image.samples), np.uint8),
            image.samples // image.planes,
        )
        for number, index in enumerate(indices.tolist()):
            top, left, height, width = image.block_window(index)
            stream = self._whole_jpeg(self.block(index))
            segments = list(jpeg_segments.walk(stream))
            frame = jpeg_segments.read_frame(segments)
            tallest = max(image.block_height, _LARGEST_SLACK)
            fits = width <= frame.width <= image.block_width and height <= frame.height <= tallest
            if not fits or len(frame.components) != count:
                raise CorruptFileError("the TIFF is damaged: a strip or tile holds a JPEG of another size")
            part = pixels[top - whole.top :, left - whole.left :, number * image.planes // len(indices) :]
            part[:height, :width, :count] = jpeg_codec.decode(stream, segments)[:height, :width, :count]
        return pixels

    def _whole_jpeg(self, block: bytes) -> bytes:
        tables = self._template.text(TagCode.JPEG_TABLES)[2:-2]
        return b"".join([jpeg_segments.START, self._jpeg_coding or b"", tables, block[2:]])

    def _decode(self, whole: Window, indices: np.ndarray) -> np.ndarray:
        if self._stored is not None:
            pixels = np.empty((whole.height, whole.width, self.image.samples), self.image.dtype)
            if uncompressed.decode(self.image, self._stored, map(self.block, indices.tolist()), pixels):
                return pixels
        directory, packed = self._template.copy(), io.BytesIO()
        directory.set(TagCode.WIDTH, whole.width)
        directory.set(TagCode.HEIGHT, whole.height)
        directory.set_blocks(self.image.blocks[indices])
        writer = TiffWriter(packed, [directory], big=True)
        for number, index in enumerate(indices):
            writer.add(directory, number, self.block(index))
        writer.finish()
        try:
            with gdal.isolated(), MemoryFile(packed.getvalue()) as memory, memory.open("GTiff") as dataset:
                pixels = np.empty((whole.height, whole.width, self.image.samples), dataset.dtypes[0])
                dataset.read(out=pixels.transpose(2, 0, 1))
        except gdal.GdalError as error:
            raise CorruptFileError(f"the TIFF is damaged: {error}") from error
        return pixels

    def _encode(self, pixels: np.ndarray) -> tuple[bytes, Directory]:
        height, width, count = pixels.shape
        try:
            with gdal.isolated(), MemoryFile() as memory:
                with memory.open(width=width, height=height, count=count, **self._creation) as dataset:
                    dataset.write(pixels.transpose(2, 0, 1))
                data = memory.read()
        except gdal.GdalError as error:
            raise CorruptFileError(f"the TIFF's layout cannot be written again: {error}") from error
        return data, TiffFile(io.BytesIO(data)).directories[0]

    @cached_property
    def _creation(self) -> dict[str, Any]:
        image, tags = self.image, self.image.directory
        compression = COMPRESSIONS[image.compression]
        options = {
            "driver": "GTiff",
            "dtype": image.dtype,
            "transform": rasterio.Affine.scale(2, -2),
            "compress": compression,
            "endianness": "LITTLE" if self.file.order == "<" else "BIG",
            "interleave": "PIXEL" if image.planes == 1 else "BAND",
            "photometric": "MINISBLACK" if tags.number(TagCode.PHOTOMETRIC) == GREY else "RGB",
            "tiled": image.is_tiled,
            "blockysize": image.block_height,
        }
        if image.is_tiled:
            options["blockxsize"] = image.block_width
        if image.bits % 8:
            options["nbits"] = image.bits
        if compression in ("LZW", "DEFLATE", "ZSTD", "LZMA"):
            options["predictor"] = tags.number(TagCode.PREDICTOR, 1)
        elif compression == "LERC" and tags.numbers(TagCode.LERC)[1:].any():
            options["compress"] = "LERC_DEFLATE" if tags.numbers(TagCode.LERC)[1] == 1 else "LERC_ZSTD"
        elif compression == "WEBP":
            options |= {"webp_lossless": b"VP8L" in self._a_block()[:64], "webp_level": _WEBP_QUALITY}
        elif compression == "JPEG":
            segments = list(jpeg_segments.walk(self._whole_jpeg(self._a_block()), header_only=True))
            options["jpeg_quality"] = jpeg_codec.quality(segments)
            # GDAL's YCbCr is always 4:2:0, so a source with more chroma than that is written as RGB.
            if tags.number(TagCode.PHOTOMETRIC) == YCBCR and jpeg_codec.subsampling(segments) == "420":
                options["photometric"] = "YCBCR"
        return options

    def _a_block(self) -> bytes:
        return self.block(int(self.image.blocks[:, 1].argmax()))
