"""The package's two one-line calls, on a dehazer that they share."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from unhaze.core.options import DEFAULT_MODEL, Options
from unhaze.core.report import Report
from unhaze.models.repository import ModelRepository
from unhaze.pipeline import Dehazer, StrPath


def dehaze(
    array: np.ndarray,
    model: str = DEFAULT_MODEL,
    strength: float = 1.0,
    *,
    version: int | None = None,
    model_repository: StrPath | None = None,
) -> np.ndarray:
    """Dehaze H × W × 3 RGB (uint8, uint16, or floats in 0..1) into a new array of the same shape and type.

    Raises InvalidOptionError, UnknownModelError or ModelError.
    """
    return _dehazer(ModelRepository(model_repository).root).process_array(
        array, Options(model, strength, version)
    )


def dehaze_file(
    src: StrPath,
    dst: StrPath,
    model: str = DEFAULT_MODEL,
    strength: float = 1.0,
    *,
    overwrite: bool = False,
    bands: tuple[int, ...] | None = None,
    version: int | None = None,
    model_repository: StrPath | None = None,
) -> Report:
    """Dehaze the picture, mosaic or video `src` into `dst`, in the same format and with the same metadata.

    `bands` numbers a multispectral TIFF's red, green and blue, from 1.
    Raises PictureError, OutputExistsError or OSError, and what `dehaze` raises.
    """
    dehazer = _dehazer(ModelRepository(model_repository).root)
    return dehazer.process_file(src, dst, Options(model, strength, version, bands), overwrite)


@lru_cache(maxsize=4)
def _dehazer(root: Path) -> Dehazer:
    return Dehazer(root)
