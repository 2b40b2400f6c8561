"""The Multi-Picture Format index, which locates previews and gain maps stored after a JPEG's end."""

import struct

from unhaze.formats.jpeg.segments import START, Segment

IDENTIFIER = b"MPF\0"
_ORIGIN = 8  # offsets count from the byte-order mark, after the marker, the length and the identifier
_ENTRIES_TAG = 0xB002
_ENTRY_BYTES = 16


def reindex(index: Segment, source: bytes, old_end: int, new_start: int, new_end: int) -> bytes | None:
    """The segment for a file where it lies at `new_start`, and whose first image ends at `new_end`.

    What followed `old_end` in `source` must follow `new_end` unchanged. None if the index was unreadable
    or already wrong, as editors that drop the previews leave it.
    """
    table = bytearray(index.raw[_ORIGIN:])
    order = "<" if table.startswith(b"II") else ">"
    try:
        for place in _entries(table, order):
            size, offset = struct.unpack_from(order + "II", table, place + 4)
            target = index.start + _ORIGIN + offset
            if offset == 0:
                size = new_end
            elif old_end <= target <= len(source) - size and source.startswith(START, target):
                offset = new_end + (target - old_end) - (new_start + _ORIGIN)
            else:
                return None
            struct.pack_into(order + "II", table, place + 4, size, offset)
    except struct.error:
        return None
    return bytes(index.raw[:_ORIGIN]) + table


def _entries(table: bytearray, order: str) -> range:
    (directory,) = struct.unpack_from(order + "I", table, 4)
    (count,) = struct.unpack_from(order + "H", table, directory)
    for number in range(count):
        tag, _, length, start = struct.unpack_from(order + "HHII", table, directory + 2 + 12 * number)
        if tag == _ENTRIES_TAG:
            return range(start, start + length, _ENTRY_BYTES)
    return range(0)
