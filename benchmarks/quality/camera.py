"""Haze as a real camera records it, added to the frames of a clear flight."""

from pathlib import Path

import numpy as np
from PIL import Image

AIRLIGHT = (0.76, 0.8, 0.84)  # in linear light
ELECTRONS, READ_NOISE = 20_000, 5  # at white, and in the dark


def through_haze(picture: np.ndarray, transmission: float, rng: np.random.Generator) -> np.ndarray:
    """Mixed in linear light, metered back to the clear frame's mean, and given a sensor's noise."""
    stored = picture.astype(np.float32) / 255
    clear = np.where(stored <= 0.04045, stored / 12.92, ((stored + 0.055) / 1.055) ** 2.4)
    hazy = clear * transmission + np.float32(AIRLIGHT) * (1 - transmission)
    electrons = hazy * (clear.mean() / hazy.mean()) * ELECTRONS
    electrons += rng.standard_normal(hazy.shape, np.float32) * np.sqrt(electrons + READ_NOISE**2)
    light = np.clip(electrons / ELECTRONS, 0, 1)
    stored = np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(stored * 255).astype(np.uint8)


def save_like(frame: Path, picture: np.ndarray, folder: Path) -> None:
    """As a JPEG with the frame's name and EXIF, so that its time, position and lens are known."""
    folder.mkdir(parents=True, exist_ok=True)
    with Image.open(frame) as original:
        Image.fromarray(picture).save(folder / frame.name, quality=95, exif=original.info.get("exif", b""))
