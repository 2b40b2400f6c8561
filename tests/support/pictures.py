"""Pictures for tests. `clear_*` ones are copied by the shipped model, and `hazy_*` ones are changed."""

import io

import cv2
import numpy as np
from PIL import Image


def clear_picture(width=320, height=240, seed=0):
    """H × W × 3 uint8 RGB: fields and roofs in full colour, with texture and deep shadows."""
    rng = np.random.default_rng(seed)

    def noise(cells, channels, interpolation):
        coarse = rng.random((cells, cells, channels), dtype=np.float32)
        return cv2.resize(coarse, (width, height), interpolation=interpolation).reshape(height, width, -1)

    ground = np.float32([0.15, 0.2, 0.05]) + noise(9, 3, cv2.INTER_NEAREST) * np.float32([0.6, 0.55, 0.4])
    light = np.clip(2.2 * noise(48, 1, cv2.INTER_CUBIC) - 0.3, 0.02, 1.2)
    texture = 0.75 + 0.5 * noise(160, 1, cv2.INTER_LINEAR)
    return np.rint(np.clip(ground * light * texture, 0, 1) * 255).astype(np.uint8)


def add_haze(picture, transmission=0.5, airlight=0.8):
    """A uint8 picture under an even, neutral veil."""
    return np.rint(picture * np.float32(transmission) + 255 * airlight * (1 - transmission)).astype(np.uint8)


def hazy_picture(width=320, height=240, seed=0):
    return add_haze(clear_picture(width, height, seed))


def encode(picture, format="JPEG", **options):
    """An array or a Pillow image as a file's bytes. `options` are Pillow's."""
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    file = io.BytesIO()
    image.save(file, format, **({"quality": 92} if format == "JPEG" else {}) | options)
    return file.getvalue()


def decode(data, mode="RGB"):
    """A file's pixels as stored, read by Pillow."""
    return np.asarray(Image.open(io.BytesIO(data)).convert(mode))


def clear_jpeg(width=320, height=240, seed=0):
    return encode(clear_picture(width, height, seed))


def hazy_jpeg(width=320, height=240, seed=0):
    return encode(hazy_picture(width, height, seed))


def difference_in_equal_light(a, b):
    """After exposing `a` as `b` is. A hazy picture does not say whether its camera metered it down."""
    return difference(a * (b.mean() / a.mean()), b)


def difference(a, b):
    """Mean absolute difference, in levels."""
    return float(np.abs(a.astype(np.float64) - b).mean())
