"""The rows of the table: an input, its options, and what its codec alone takes to read and write it.

The scene, sizes and codings are other than those of the benchmarks that the code was tuned with.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import rasterio.shutil
import simplejpeg
from PIL import Image
from rasterio.io import MemoryFile

from benchmarks.frames import SAMPLES, codec_round_trip
from benchmarks.mosaic import creation_options
from tests.support.flights import exif
from tests.support.mosaics import cut, write_tiff, write_tiles
from tests.support.pictures import add_haze, encode
from tests.support.videos import write_video
from unhaze.formats.video.encoding import add_encoder
from unhaze.formats.webp import LOSSY_QUALITY

SMALL, LARGE, HUGE = (1024, 768), (4056, 3040), (8192, 5460)
FLIGHT_FRAMES = 12


@dataclass(frozen=True)
class Case:
    """`kind` is picture, pixels, video or flight. `write` makes the input, which `floor` is then given."""

    name: str
    file: str
    write: Callable[[Path], object]
    floor: Callable[[Path], object]
    kind: str = "picture"
    options: dict[str, Any] = field(default_factory=dict)


def scene(width: int, height: int, transmission: float = 0.55) -> np.ndarray:
    """H × W × 3 uint8 RGB: a sample enlarged, with its own detail and a sensor's noise laid over it."""
    sample = simplejpeg.decode_jpeg((SAMPLES / "aero3.jpg").read_bytes())[200:]
    ground = cv2.normalize(sample, sample.copy(), 0, 255, cv2.NORM_MINMAX)
    detail = cv2.subtract(ground, cv2.GaussianBlur(ground, (0, 0), 2), dtype=cv2.CV_16S)
    detail += np.rint(np.random.default_rng(1).normal(0, 2.5, detail.shape)).astype(np.int16)
    tiled = cv2.copyMakeBorder(detail, 0, height, 0, width, cv2.BORDER_REFLECT)[:height, :width]
    return add_haze(cv2.add(cv2.resize(ground, (width, height)), tiled, dtype=cv2.CV_8U), transmission)


def _write_picture(size: tuple[int, int], format: str, path: Path, **options: Any) -> None:
    path.write_bytes(encode(scene(*size), format, **options))


def _write_flight(path: Path) -> None:
    (width, height), step = LARGE, LARGE[0] // 5
    strip = scene(width + step * FLIGHT_FRAMES, height)
    path.mkdir()
    for number in range(FLIGHT_FRAMES):
        frame, tags = strip[:, number * step :][:, :width], exif(number, longitude=-92 + number * 2e-4)
        (path / f"DJI_{number:04}.JPG").write_bytes(encode(frame, quality=96, exif=tags))


def _write_video(size: tuple[int, int], count: int, path: Path) -> None:
    width, height = size
    strip = scene(width + 2 * count, height)
    write_video(path, [np.ascontiguousarray(strip[:, 2 * n :][:, :width]) for n in range(count)])


def _jpeg_floor(path: Path) -> None:
    for frame in path.iterdir() if path.is_dir() else [path]:
        codec_round_trip(frame.read_bytes())


def _png_floor(path: Path) -> None:
    cv2.imencode(".png", cv2.imread(str(path), cv2.IMREAD_UNCHANGED))


def _webp_floor(path: Path) -> None:
    Image.fromarray(cv2.imread(str(path))).save(io.BytesIO(), "WEBP", quality=LOSSY_QUALITY, method=2)


def _bmp_floor(path: Path) -> None:
    cv2.imencode(".bmp", cv2.imread(str(path)))


def _gdal_floor(coding: dict[str, str], path: Path) -> None:
    for file in path.iterdir() if path.is_dir() else [path]:
        with MemoryFile(ext=file.suffix) as memory:
            rasterio.shutil.copy(file, memory.name, **coding)


def _video_floor(path: Path) -> None:
    with av.open(str(path)) as source, av.open(io.BytesIO(), "w", "mp4") as output:
        stream, encoder = source.streams.video[0], None
        for frame in source.decode(stream):
            encoder = encoder or add_encoder(output, stream, frame, threads=1)
            frame.pict_type = av.video.frame.PictureType.NONE
            output.mux(encoder.encode(frame))
        output.mux(encoder.encode(None))


def _label(size: tuple[int, int]) -> str:
    return f"{size[0] * size[1] / 1e6:.0f} MP"


def _jpeg(size: tuple[int, int], note: str = "", kind: str = "picture", **options: Any) -> Case:
    write = partial(_write_picture, size, "JPEG", quality=96, exif=exif(0))
    return Case(f"JPEG {_label(size)}{note}", f"{size[0]}.jpg", write, _jpeg_floor, kind, options)


def _other(format: str, size: tuple[int, int], floor: Callable[[Path], None], **coding: Any) -> Case:
    write = partial(_write_picture, size, format.upper(), **coding)
    return Case(f"{format} {_label(size)}", f"{size[0]}.{format.lower()}", write, floor)


def _tiff(size: tuple[int, int], compress: str) -> Case:
    coding = creation_options(compress)

    def write(path: Path) -> None:
        write_tiff(path, scene(*size), **coding)

    return Case(
        f"TIFF {_label(size)}, {compress}", f"{size[0]}-{compress}.tif", write, partial(_gdal_floor, coding)
    )


def _five_bands(size: tuple[int, int]) -> Case:
    coding = creation_options("lzw")

    def write(path: Path) -> None:
        write_tiff(path, scene(*size)[..., [2, 1, 0, 1, 1]].astype(np.uint16) * 257, **coding)

    options = {"bands": "all", "wavelengths": (475, 560, 668, 717, 842), "haze": "always"}
    name = f"TIFF {_label(size)}, lzw, 5 × 16 bits, `bands` all"
    return Case(name, "bands.tif", write, partial(_gdal_floor, coding), options=options)


def _jpeg2000(size: tuple[int, int]) -> Case:
    write = partial(_write_picture, size, "JPEG2000")
    floor = partial(_gdal_floor, {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": "100"})
    return Case(f"JPEG 2000 {_label(size)}, lossless", f"{size[0]}.jp2", write, floor)


def _tiles(size: tuple[int, int], across: int) -> Case:
    coding = creation_options("deflate")

    def write(path: Path) -> None:
        write_tiles(path, scene(*size), cut(size[::-1], across, across), **coding)

    name = f"TIFF {_label(size)} in {across**2} tiles, deflate"
    return Case(name, "tiles", write, partial(_gdal_floor, coding), "flight")


def _video(size: tuple[int, int], count: int) -> Case:
    write = partial(_write_video, size, count)
    return Case(f"H.264 {size[1]}p, {count} frames", f"{size[0]}.mp4", write, _video_floor, "video")


def _flight(note: str, **options: Any) -> Case:
    name = f"{FLIGHT_FRAMES} × JPEG {_label(LARGE)}, {note}"
    return Case(name, "flight", _write_flight, _jpeg_floor, "flight", options)


CASES = [
    *map(_jpeg, (SMALL, LARGE, HUGE)),
    _flight("steadied"),
    _flight("independent", independent=True),
    _other("PNG", LARGE, _png_floor, compress_level=1),
    _other("WebP", LARGE, _webp_floor, quality=90, method=0),
    _other("BMP", LARGE, _bmp_floor),
    _jpeg2000(SMALL),
    _tiff(SMALL, "deflate"),
    _tiff(LARGE, "deflate"),
    _tiles(LARGE, 3),
    _tiff(LARGE, "none"),
    _tiff(HUGE, "jpeg"),
    _five_bands((1456, 1088)),
    _video((640, 360), 150),
    _video((3840, 2160), 20),
    _jpeg(LARGE, ", as an array", "pixels"),
    _jpeg(LARGE, ", strength 0.5, `haze` always", strength=0.5, haze="always"),
    _jpeg(LARGE, ", `dunet`", model="dunet"),
    _jpeg(LARGE, ", `uavd-net`", model="uavd-net"),
]
