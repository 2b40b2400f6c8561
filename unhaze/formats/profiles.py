"""The two things that unhaze needs to know from a picture's XMP and its ICC profile."""

import re
import struct
from contextlib import suppress

_PANORAMA = re.compile(
    rb"GPano:(ProjectionType|CroppedAreaImageWidthPixels|FullPanoWidthPixels)\s*(?:=\s*[\"']|>)\s*(\w+)"
)
_MOST_PROFILE_TAGS = 200


def goes_all_round(xmp: bytes | memoryview) -> bool:
    """Whether this is a 360° picture, whose left edge meets its right."""
    facts = dict(_PANORAMA.findall(xmp))
    full = facts.get(b"FullPanoWidthPixels")
    is_whole = not full or facts.get(b"CroppedAreaImageWidthPixels", full) == full
    return is_whole and facts.get(b"ProjectionType") in (b"equirectangular", b"cylindrical")


def is_linear(profile: bytes | memoryview) -> bool:
    """Whether an ICC profile's green curve is a straight line, as RAW developers write on request."""
    with suppress(struct.error):
        for number in range(min(struct.unpack_from(">I", profile, 128)[0], _MOST_PROFILE_TAGS)):
            name, place = struct.unpack_from(">4sI", profile, 132 + 12 * number)
            if name == b"gTRC":
                kind, count = struct.unpack_from(">4s4xI", profile, place)
                if kind == b"para":  # its first parameter is the gamma
                    return abs(struct.unpack_from(">i", profile, place + 12)[0] / 65536 - 1) < 0.02
                if count == 0:
                    return kind == b"curv"
                (middle,) = struct.unpack_from(">H", profile, place + 12 + count // 2 * 2)
                straight = 256 if count == 1 else 65535 * (count // 2) / (count - 1)
                return abs(middle / straight - 1) < 0.02
    return False
