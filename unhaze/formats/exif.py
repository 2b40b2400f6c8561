"""When, where and how a frame was taken, from its EXIF. A damaged tag is one that is missing."""

import io
from dataclasses import dataclass

from unhaze.errors import PictureError
from unhaze.formats.tags import Directory, TagCode, TiffFile

_MAKE, _MODEL, _ORIENTATION = 0x010F, 0x0110, 0x0112
_SHUTTER, _F_NUMBER, _ISO, _TAKEN, _SUBSECOND, _SERIAL = 0x829A, 0x829D, 0x8827, 0x9003, 0x9291, 0xA431
_NORTH, _LATITUDE, _EAST, _LONGITUDE = 1, 2, 3, 4
_LONGEST_TEXT = 64


@dataclass(frozen=True)
class Capture:
    """`time` sorts in the order of capture. `exposure` is in proportion to shutter time · ISO / f-number²."""

    camera: str = ""
    time: str = ""
    latitude: float | None = None
    longitude: float | None = None
    exposure: float | None = None


def read_capture(exif: bytes | memoryview) -> Capture:
    """From an EXIF block, which is a small TIFF file."""
    try:
        return capture_of(_main_directory(exif))
    except PictureError:
        return Capture()


def read_orientation(exif: bytes | memoryview) -> int:
    """From 1, for a picture that is stored upright, to 8."""
    try:
        orientation = _main_directory(exif).number(_ORIENTATION, 1)
    except PictureError:
        return 1
    return orientation if 1 <= orientation <= 8 else 1


def _main_directory(exif: bytes | memoryview) -> Directory:
    return TiffFile(io.BytesIO(bytes(exif).removeprefix(b"Exif\0\0")), only_exif=True).directories[0]


def capture_of(main: Directory) -> Capture:
    exif, gps = (main.children.get(code, Directory(main.order)) for code in (TagCode.EXIF, TagCode.GPS))
    latitude, longitude = _degrees(gps, _LATITUDE, _NORTH, 90), _degrees(gps, _LONGITUDE, _EAST, 180)
    if latitude is None or longitude is None or latitude == longitude == 0:  # zeros: there was no fix
        latitude = longitude = None
    shutter = _number(exif, _SHUTTER)
    return Capture(
        camera=" ".join(filter(None, (_text(main, _MAKE), _text(main, _MODEL), _text(exif, _SERIAL)))),
        time=".".join(filter(None, (_text(exif, _TAKEN), _text(exif, _SUBSECOND)))),
        latitude=latitude,
        longitude=longitude,
        exposure=shutter and shutter * (_number(exif, _ISO) or 1) / (_number(exif, _F_NUMBER) or 1) ** 2,
    )


def _text(directory: Directory, code: int) -> str:
    return directory.text(code)[:_LONGEST_TEXT].partition(b"\0")[0].decode("latin-1").strip()


def _number(directory: Directory, code: int) -> float | None:
    values = directory.reals(code)
    return float(values[0]) if len(values) and 1e-9 < values[0] < 2**32 else None


def _degrees(gps: Directory, code: int, side: int, limit: float) -> float | None:
    parts = gps.reals(code).tolist()
    degrees = abs(sum(part / 60**place for place, part in enumerate(parts[:3])))
    if not (1 <= len(parts) <= 3 and degrees <= limit):
        return None
    return -degrees if _text(gps, side) in ("S", "W") else degrees
