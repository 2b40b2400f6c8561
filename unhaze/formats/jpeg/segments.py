"""A JPEG file as a list of segments, so that metadata can be carried over without being parsed."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unhaze.errors import CorruptFileError, TruncatedFileError

EOI, SOS, DQT, COM = 0xD9, 0xDA, 0xDB, 0xFE
APP0, APP1, APP2, APP3, APP14 = 0xE0, 0xE1, 0xE2, 0xE3, 0xEE
FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
START, END = b"\xff\xd8", b"\xff\xd9"

# Not a marker that starts a segment: a stuffed zero, TEM, a restart, or padding.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_STARTS_SEGMENT = np.array([bool(_MARKER.match(bytes([0xFF, code]))) for code in range(256)])
_SEARCH_BYTES = 1 << 19
_MAX_SEGMENTS = 20_000  # a gigabyte of full ones; a radiometric file has some tens


class Segment(NamedTuple):
    """`raw` is the whole segment, from its marker at `start` in the file. A scan's includes its data."""

    marker: int
    start: int
    raw: memoryview

    @property
    def body(self) -> memoryview:
        return self.raw[4:]

    @property
    def is_metadata(self) -> bool:
        return APP0 <= self.marker <= 0xEF or self.marker == COM

    def is_app(self, marker: int, identifier: bytes) -> bool:
        return self.marker == marker and self.body[: len(identifier)] == identifier


class Component(NamedTuple):
    identifier: int
    across: int
    down: int
    table: int


@dataclass(frozen=True)
class Frame:
    """The start-of-frame segment."""

    marker: int
    bits: int
    width: int
    height: int
    components: tuple[Component, ...]


def pack(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def walk(data: bytes | memoryview, header_only: bool = False) -> Iterator[Segment]:
    """The first image's segments up to its EOI, or those before its first scan. Raises PictureError."""
    view, position = memoryview(data), len(START)
    for _ in range(_MAX_SEGMENTS):
        # Like libjpeg, pass over stray bytes between segments.
        found = _MARKER.search(data, position)
        if found is None:
            raise TruncatedFileError("the JPEG is cut short: its end marker is missing")
        start = found.start()
        marker = data[start + 1]
        if marker == EOI:
            yield Segment(marker, start, view[start : start + 2])
            return
        if marker == SOS and header_only:
            return
        length = int.from_bytes(data[start + 2 : start + 4], "big")
        position = start + 2 + length
        if max(position, start + 4) > len(data):
            raise TruncatedFileError("the JPEG is cut short, inside a segment")
        if length < 2:
            raise CorruptFileError("the JPEG is damaged: a segment has an impossible length")
        if marker == SOS:
            position = _end_of_scan(data, position)
        yield Segment(marker, start, view[start:position])
    raise CorruptFileError(f"the JPEG is damaged: it has over {_MAX_SEGMENTS:,} segments")


def without_metadata(encoded: bytes) -> memoryview:
    """What an encoder wrote, from its first table on."""
    first = next(part for part in walk(encoded, header_only=True) if not part.is_metadata)
    return memoryview(encoded)[first.start :]


def _end_of_scan(data: bytes | memoryview, position: int) -> int:
    # `_MARKER.search` would find the same, several times more slowly and holding the GIL.
    octets = np.frombuffer(data, np.uint8)
    for start in range(position, len(data), _SEARCH_BYTES):
        block = octets[start : start + _SEARCH_BYTES + 1]
        candidates = np.flatnonzero((block[:-1] == 0xFF) & (block[1:] != 0))
        markers = candidates[_STARTS_SEGMENT[block[candidates + 1]]]
        if len(markers):
            return start + int(markers[0])
    return len(data)


def read_frame(segments: list[Segment]) -> Frame:
    """Raises CorruptFileError if there is no usable one."""
    segment = next((segment for segment in segments if segment.marker in FRAME_MARKERS), None)
    if segment is None or len(segment.body) < 9 or len(segment.body) != 6 + 3 * segment.body[5]:
        raise CorruptFileError("the JPEG is damaged: it has no valid frame header")
    bits, height, width = struct.unpack_from(">BHH", segment.body)
    components = tuple(
        Component(identifier, sampling >> 4, sampling & 15, table)
        for identifier, sampling, table in struct.iter_unpack("BBB", segment.body[6:])
    )
    if not (width and height and all(part.across and part.down for part in components)):
        raise CorruptFileError("the JPEG is damaged: its frame header gives a size of zero")
    return Frame(segment.marker, bits, width, height, components)


def quantisation_steps(segments: list[Segment]) -> np.ndarray:
    """components × 64: the step of each coefficient, in zigzag order. Raises CorruptFileError."""
    tables = {}
    try:
        for body in (segment.body for segment in segments if segment.marker == DQT):
            while body:
                steps = np.frombuffer(body, ">u2" if body[0] >> 4 else "u1", count=64, offset=1)
                tables[body[0] & 15] = steps
                body = body[1 + steps.nbytes :]
        return np.array([tables[part.table] for part in read_frame(segments).components])
    except (KeyError, ValueError) as error:
        raise CorruptFileError("the JPEG is damaged: a quantisation table is missing") from error
