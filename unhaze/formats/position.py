"""Where a picture lies on a map, from its GeoTIFF tags or its world file."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from unhaze.formats.tags import Directory, TagCode

_GEO_NUMBERS = 34736
_MODEL, _RASTER_TYPE, _GEOGRAPHIC_CODE, _PROJECTED_CODE = 1024, 1025, 2048, 3072
_CITATIONS = (1026, 2049, 3073, 4097)
_IS_GEOGRAPHIC = _IS_POINT = 2
_USER_DEFINED = 32767
# TIFF's own DateTime is no such date: it says when the file was saved.
_DATE = re.compile(
    rb'name="\w{0,40}(?:ACQUI|SENSING|CAPTURE|FLIGHT)\w{0,40}"[^<>]{0,200}>((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)',
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Position:
    """`corner` is the x and y of the picture's top left. `steps` are x by column and by row, and then y.

    `crs` is the same text for files in the same system. `date` is when the ground was seen, if that is said.
    """

    crs: str
    corner: tuple[float, ...]
    steps: tuple[float, ...]
    date: str = ""


def from_tags(directory: Directory) -> Position | None:
    """None for a picture that is not placed, or only by control points."""
    matrix, tie, scale = (
        directory.reals(code)[:16].tolist()
        for code in (TagCode.TRANSFORM, TagCode.TIE_POINTS, TagCode.PIXEL_SCALE)
    )
    if len(tie) >= 6 and len(scale) >= 2:
        steps, pixel, point = (scale[0], 0, 0, -scale[1]), tie[:2], tie[3:5]
    elif len(matrix) == 16:
        steps, pixel, point = (*matrix[:2], *matrix[4:6]), [0, 0], matrix[3:8:4]
    else:
        return None
    keys = _geo_keys(directory)
    if keys.pop(_RASTER_TYPE, None) == _IS_POINT:
        pixel = [each + 0.5 for each in pixel]
    code = keys.get(_GEOGRAPHIC_CODE if keys.get(_MODEL) == _IS_GEOGRAPHIC else _PROJECTED_CODE)
    crs = sorted(keys.items()) if code in (None, 0, _USER_DEFINED) else code
    date = _DATE.search(directory.text(TagCode.GDAL_METADATA))
    return _position(
        repr(crs).encode(), steps, pixel, point, b"".join(date.groups()).decode() if date else ""
    )


def from_world_file(text: bytes, projection: bytes) -> Position | None:
    """`projection` is the text of its .prj, if it has one. None if it is not six numbers."""
    try:
        x_across, y_across, x_down, y_down, *centre = map(float, text.replace(b",", b".").split()[:6])
    except ValueError:
        return None
    steps = (x_across, x_down, y_across, y_down)
    return _position(projection.strip(), steps, (0.5, 0.5), centre) if len(centre) == 2 else None


def _position(
    crs: bytes, steps: Sequence[float], pixel: Sequence[float], point: Sequence[float], date: str = ""
) -> Position | None:
    """`point` is where the column and row `pixel` lie on the map."""
    a, b, d, e = steps
    corner = (point[0] - a * pixel[0] - b * pixel[1], point[1] - d * pixel[0] - e * pixel[1])
    is_sound = all(abs(each) < 1e12 for each in (*corner, *steps)) and math.fabs(a * e - b * d) > 1e-24
    return Position(hashlib.sha256(crs).hexdigest()[:16], corner, tuple(steps), date) if is_sound else None


def _geo_keys(directory: Directory) -> dict[int, object]:
    """Without the citations, which each program words in its own way."""
    entries, numbers = directory.numbers(TagCode.GEO_KEYS)[4:1024].tolist(), directory.reals(_GEO_NUMBERS)
    return {
        key: numbers[value : value + min(count, 16)].round(9).tolist() if where == _GEO_NUMBERS else value
        for key, where, count, value in zip(*[iter(entries)] * 4, strict=False)
        if key not in _CITATIONS
    }
