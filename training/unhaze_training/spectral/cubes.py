"""Reads pictures of many bands, with the wavelengths and units that their site's BANDS.csv gives."""

import csv
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from unhaze.core.spectrum import COLOURS, Kind
from unhaze_training.data.folders import read_rgb
from unhaze_training.errors import DatasetError

TABLE = "BANDS.csv"


@dataclass(frozen=True, eq=False)
class Cube:
    """`stored` is H × W × bands, and stands for stored · scale + offset. `names` are the file's own."""

    stored: np.ndarray
    wavelengths: tuple[float, ...]
    kind: Kind
    scale: np.ndarray
    offset: np.ndarray
    above_the_air: bool = False
    names: tuple[str | None, ...] = ()

    @property
    def values(self) -> np.ndarray:
        return self.stored * self.scale + self.offset


def read_cube(path: Path) -> Cube:
    """Raises DatasetError."""
    table = next((folder / TABLE for folder in path.parents[:3] if (folder / TABLE).is_file()), None)
    if path.suffix.lower() not in (".tif", ".tiff"):
        return Cube(read_rgb(path), COLOURS, Kind.PICTURE, np.ones(3, np.float32), np.zeros(3, np.float32))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            with rasterio.open(path) as file:
                stored, names = np.ascontiguousarray(file.read().transpose(1, 2, 0)), file.descriptions
    except RasterioError as error:
        raise DatasetError(f"{path}: not a picture that can be read") from error
    if not table:
        raise DatasetError(f"{path}: there is no {TABLE} in its site's folder to give its wavelengths")
    try:
        rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
        wavelengths = tuple(float(row["wavelength_nm"]) for row in rows)
        scale, offset = (
            np.array([float(row.get(key) or default) for row in rows], np.float32)
            for key, default in (("scale", 1), ("offset", 0))
        )
    except (KeyError, TypeError, ValueError) as error:
        raise DatasetError(f"{table}: each band needs a number under wavelength_nm") from error
    if len(rows) != stored.shape[2]:
        raise DatasetError(f"{table} lists {len(rows)} bands, but {path} has {stored.shape[2]}")
    convention = (rows[0].get("convention") or "").lower()
    above_the_air = convention.startswith("top-of-atmosphere reflectance")
    kind = Kind.PICTURE if stored.dtype == np.uint8 and max(wavelengths) < 1000 else Kind.COUNTS
    kind = Kind.REFLECTANCE if above_the_air or convention.startswith("surface reflectance") else kind
    return Cube(stored, wavelengths, kind, scale, offset, above_the_air, names)
