"""The package's two one-line calls, on a dehazer that they share."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from unhaze.core.options import DEFAULT_MODEL, Options
from unhaze.core.report import Report
from unhaze.errors import InvalidOptionError
from unhaze.models.repository import ModelRepository
from unhaze.pipeline import Dehazer, StrPath


def dehaze(
    array: Any,
    model: str = DEFAULT_MODEL,
    strength: float = 1.0,
    *,
    channels: str = "rgb",
    with_report: bool = False,
    model_repository: StrPath | None = None,
    **options: Any,
) -> Any:
    """Dehaze an array or a Pillow image into a new one of the same shape and type.

    An array is H × W × 3, or 4 with alpha, and may have a leading batch axis. Its samples are uint8, uint16,
    int16, or floats in 0..1. With `bands="all"` and `wavelengths` it may have any number of bands.
    OpenCV keeps blue first, and must say so:

        clear = unhaze.dehaze(cv2.imread("hazy.jpg"), channels="bgr")

    `with_report` gives the pixels and their Report, or a list of reports for a batch. `options` are the
    other fields of `Options`. Raises InvalidOptionError, UnknownModelError or ModelError.
    """
    dehazer = _dehazer(ModelRepository(model_repository).root)
    chosen = Options.parse({"model": model, "strength": strength, **options})
    result: Any
    report: Report | list[Report]
    if hasattr(array, "getbands"):
        if array.mode not in ("RGB", "RGBA") or channels != "rgb":
            raise InvalidOptionError(
                f"a Pillow image must be RGB or RGBA, not {array.mode} in {channels} order"
            )
        pixels, report = dehazer.process_pixels(np.asarray(array), chosen)
        result = array.copy()
        result.frombytes(pixels.tobytes())
    elif (array := np.asarray(array)).ndim == 4:
        result, report = np.empty(array.shape, array.dtype), []
        for number, picture in enumerate(array):
            result[number], each = dehazer.process_pixels(picture, chosen, channels)
            report.append(each)
    else:
        result, report = dehazer.process_pixels(array, chosen, channels)
    return (result, report) if with_report else result


def dehaze_file(
    src: StrPath,
    dst: StrPath,
    model: str = DEFAULT_MODEL,
    strength: float = 1.0,
    *,
    overwrite: bool = False,
    model_repository: StrPath | None = None,
    **options: Any,
) -> Report:
    """Dehaze the picture, mosaic or video `src` into `dst`, in the same format and with the same metadata.

    `options` are the other fields of `Options`. Raises PictureError, OutputExistsError or OSError, and what
    `dehaze` raises.
    """
    chosen = Options.parse({"model": model, "strength": strength, **options})
    return _dehazer(ModelRepository(model_repository).root).process_file(src, dst, chosen, overwrite)


@lru_cache(maxsize=4)
def _dehazer(root: Path) -> Dehazer:
    return Dehazer(root)
