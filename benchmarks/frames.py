"""Hazy frames of any size, and the codec floor that speeds are measured against."""

import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from unhaze.formats.jpeg import codec as jpeg_codec
from unhaze.formats.jpeg import segments as jpeg_segments

SAMPLES = Path(__file__).resolve().parents[1] / "samples"
CAMERA_SIZES: dict[float, tuple[int, int]] = {
    0.08: (320, 240),
    1: (1224, 816),
    9: (4000, 2250),
    12: (4056, 3040),
    20: (5472, 3648),
    50: (8192, 6144),
}


def hazy_picture(megapixels: float, seed: int = 0, source: Path | None = None) -> np.ndarray:
    """H × W × 3 uint8 RGB: an aerial scene under uneven haze, different for each seed.

    The scene is the `source` photograph, mirrored out to the size. Without one it is a sample enlarged,
    with its own fine detail laid over it, since a smooth enlargement would flatter the codec.
    """
    rng = np.random.default_rng(seed)
    side = (megapixels * 1e6 / 6) ** 0.5
    width, height = CAMERA_SIZES.get(megapixels, (round(3 * side), round(2 * side)))

    def mirrored(picture: np.ndarray) -> np.ndarray:
        below, right = max(height - picture.shape[0], 0), max(width - picture.shape[1], 0)
        return cv2.copyMakeBorder(picture[:height, :width], 0, below, 0, right, cv2.BORDER_REFLECT)

    photograph = simplejpeg.decode_jpeg((source or SAMPLES / "aero1.jpg").read_bytes())
    if source:
        scene = mirrored(photograph)
    else:
        ground = cv2.normalize(photograph[160:], photograph[160:].copy(), 0, 255, cv2.NORM_MINMAX)
        detail = cv2.subtract(ground, cv2.GaussianBlur(ground, (0, 0), 2), dtype=cv2.CV_16S)
        scene = cv2.add(cv2.resize(ground, (width, height)), mirrored(detail), dtype=cv2.CV_8U)

    transmission = cv2.resize(rng.uniform(0.5, 0.65, (3, 4)).astype(np.float32), (width, height))
    airlight = np.full_like(scene, (190, 196, 204))
    hazy = cv2.blendLinear(scene, airlight, transmission, 1 - transmission)
    sensor_noise = np.rint(rng.normal(0, 1.5, (509, 521, 3))).astype(np.int16)
    return cv2.add(hazy, mirrored(sensor_noise), dtype=cv2.CV_8U)


def hazy_jpeg(megapixels: float, seed: int = 0, source: Path | None = None) -> bytes:
    """`hazy_picture` as drones save it: quality 95, 4:2:2."""
    return simplejpeg.encode_jpeg(hazy_picture(megapixels, seed, source), 95, "RGB", "422", fastdct=False)


def codec_round_trip(data: bytes, change: Callable[[np.ndarray], np.ndarray] = np.asarray) -> bytes:
    """Decode with libjpeg-turbo, then encode at the quality and subsampling that unhaze would write."""
    segments = list(jpeg_segments.walk(data, header_only=True))
    pixels = change(simplejpeg.decode_jpeg(data, fastdct=False))
    quality, subsampling = jpeg_codec.quality(segments), jpeg_codec.subsampling(segments)
    return simplejpeg.encode_jpeg(pixels, quality, "RGB", subsampling, fastdct=False)


def codec_floor(data: bytes, repeats: int = 5) -> float:
    """The median seconds that one core takes to decode and encode a JPEG in memory, changing nothing."""
    return float(np.median([seconds(lambda: codec_round_trip(data)) for _ in range(repeats)]))


def processor_name() -> str:
    """The CPU, with its widest vector instructions. Linux only."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    vectors = next((name for name in ("avx512f", "avx2") if name in facts.get("flags", "")), "no AVX2")
    return f"{facts.get('model name')}, family {facts.get('cpu family')}, {vectors}"


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
