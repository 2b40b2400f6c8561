"""When, where and how a frame was taken, from its EXIF. A damaged tag is one that is missing."""

import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from unhaze.formats.jpeg import segments as jpeg

_MAKE, _MODEL, _EXIF, _GPS = 0x010F, 0x0110, 0x8769, 0x8825
_SHUTTER, _F_NUMBER, _ISO, _TAKEN, _SUBSECOND, _SERIAL = 0x829A, 0x829D, 0x8827, 0x9003, 0x9291, 0xA431
_NORTH, _LATITUDE, _EAST, _LONGITUDE = 1, 2, 3, 4
_ASCII = 2
_NUMBERS = {3: "H", 4: "I", 5: "II", 10: "ii", 11: "f", 12: "d", 13: "I"}
_LONGEST_VALUE = 64
_MOST_TAGS = 256
_TIFF_START = rb"(?=II\*\0|MM\0\*)"
_CHUNKS = {
    "png": re.compile(b"eXIf" + _TIFF_START),
    "webp": re.compile(rb"EXIF....(?:Exif\0\0)?" + _TIFF_START, re.DOTALL),
}

_Tags = dict[int, Any]


@dataclass(frozen=True)
class Capture:
    """`time` sorts in the order of capture. `exposure` is in proportion to shutter time · ISO / f-number²."""

    camera: str = ""
    time: str = ""
    latitude: float | None = None
    longitude: float | None = None
    exposure: float | None = None


def read_capture(data: bytes, format: str) -> Capture:
    """From a JPEG, PNG, WebP or TIFF file whose header has been probed."""
    block = _exif_block(data, format)
    if len(block) < 8:
        return Capture()
    order = "<" if block[:2] == b"II" else ">"
    main = _directory(block, order, struct.unpack_from(f"{order}I", block, 4)[0])
    exif, gps = (_directory(block, order, int(_number(main, tag) or 0)) for tag in (_EXIF, _GPS))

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


def _exif_block(data: bytes, format: str) -> memoryview:
    if format == "jpeg":
        segments = (part for part in jpeg.walk(data, header_only=True) if part.is_app(jpeg.APP1, b"Exif\0"))
        return next((part.body[6:] for part in segments), memoryview(b""))
    if format == "tiff":
        return memoryview(data)
    found = _CHUNKS[format].search(data)
    return memoryview(data)[found.end() if found else len(data) :]


def _directory(block: memoryview, order: str, start: int) -> _Tags:
    """Short texts as str, and numbers as tuples."""
    tags: _Tags = {}
    with suppress(struct.error):
        count = struct.unpack_from(f"{order}H", block, start)[0] if start else 0
        for place in range(start + 2, start + 2 + 12 * min(count, _MOST_TAGS), 12):
            tag, kind, length, pointer = struct.unpack_from(f"{order}HHII", block, place)
            if length > _LONGEST_VALUE or (kind != _ASCII and kind not in _NUMBERS):
                continue
            layout = order + (f"{length}s" if kind == _ASCII else _NUMBERS[kind] * length)
            with suppress(struct.error, ZeroDivisionError):
                values = struct.unpack_from(
                    layout, block, pointer if struct.calcsize(layout) > 4 else place + 8
                )
                if kind == _ASCII:
                    tags[tag] = values[0].partition(b"\0")[0].decode("latin-1").strip()
                elif len(_NUMBERS[kind]) == 2:
                    tags[tag] = tuple(top / low for top, low in zip(values[::2], values[1::2], strict=True))
                else:
                    tags[tag] = values
    return tags


def _text(tags: _Tags, tag: int) -> str:
    return tags[tag] if isinstance(tags.get(tag), str) else ""


def _number(tags: _Tags, tag: int) -> float | None:
    values = tags.get(tag)
    return values[0] if isinstance(values, tuple) and values and 1e-9 < values[0] < 2**32 else None


def _degrees(gps: _Tags, tag: int, side: int, limit: float) -> float | None:
    parts = gps.get(tag)
    if not isinstance(parts, tuple) or not 1 <= len(parts) <= 3:
        return None
    degrees = sum(part / 60**place for place, part in enumerate(parts))
    if not abs(degrees) <= limit:
        return None
    return -abs(degrees) if _text(gps, side) in ("S", "W") else degrees
