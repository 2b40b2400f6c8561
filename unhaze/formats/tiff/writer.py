"""Writes a TIFF in one pass: room for its directories, then its strips or tiles, then the directories.

That is also the order of a Cloud Optimized GeoTIFF, so one needs no second copy.
"""

import struct
from typing import BinaryIO

import numpy as np

from unhaze.formats.tags import LONG, LONG8, Directory, TagCode

CLASSIC_LIMIT = 2**32 - 1


class TiffWriter:
    """`preamble` is GDAL's description of a COG's layout, which follows the header.

    The file is a BigTIFF if `big`, or if it turns out to need that.
    """

    def __init__(
        self, file: BinaryIO, directories: list[Directory], big: bool, preamble: bytes = b""
    ) -> None:
        self._file, self._directories, self._big, self._preamble = file, directories, big, preamble
        self._order = directories[0].order
        self._blocks = {directory: np.zeros_like(directory.blocks()) for directory in directories}
        self._framed = b"BLOCK_LEADER=SIZE_AS_UINT4" in preamble
        # A MakerNote may hold positions in the file, which nothing but its maker can find: it must not move.
        exif = directories[0].children.get(TagCode.EXIF)
        note = exif.tags.get(TagCode.MAKER_NOTE) if exif else None
        movable = note is None or note.position is None or note.position < 16 + len(preamble)
        self._pinned = None if movable else note
        self._end = 0
        self._lay_out(big=True)  # to reserve the most room that the directories can need

    def add(self, directory: Directory, index: int, data: bytes | memoryview) -> None:
        """Append one strip or tile. Those that are empty, or never added, are sparse."""
        if not data:
            return
        parts = [struct.pack("<I", len(data)), data, data[-4:]] if self._framed else [data]
        place = self._allocate(sum(map(len, parts)), 1)
        if self._file.tell() != place:
            self._file.seek(place)
        self._file.writelines(parts)
        self._blocks[directory][index] = place + 4 * self._framed, len(data)

    def finish(self) -> None:
        for place, data in self._lay_out(self._big or self._end > CLASSIC_LIMIT):
            self._file.seek(place)
            self._file.write(data)

    def _allocate(self, size: int, alignment: int = 2) -> int:
        place = self._end + -self._end % alignment
        if self._pinned and self._pinned.position:
            start, end = self._pinned.position, self._pinned.position + len(self._pinned.data)
            if place < end and place + size > start:
                place = end + end % 2
        self._end = place + size
        return place

    def _lay_out(self, big: bool) -> list[tuple[int, bytes]]:
        order, word, offset_type = self._order, *(("Q", LONG8) if big else ("I", LONG))
        counter, word_size = ("Q", 8) if big else ("H", 4)
        entry = struct.Struct(f"{order}HH{word}{word_size}s")
        pieces: list[tuple[int, bytes]] = []

        def reserve(directory: Directory) -> int:
            count = len(directory.tags) + len(directory.children)
            return self._allocate(struct.calcsize(counter) + count * entry.size + word_size)

        def write(directory: Directory, place: int, following: int = 0) -> int:
            filled = directory.copy()
            if len(self._blocks.get(directory, ())):  # one without blocks has no room for their tags
                filled.set_blocks(self._blocks[directory], offset_type)
            for pointer, child in directory.children.items():
                filled.set(pointer, write(child, reserve(child)), offset_type)
            table = [struct.pack(order + counter, len(filled.tags))]
            for number, tag in sorted(filled.tags.items()):
                value = tag.data
                if len(value) > word_size:
                    position = (tag is self._pinned and tag.position) or self._allocate(len(value))
                    pieces.append((position, value))
                    value = struct.pack(order + word, position)
                table.append(entry.pack(number, tag.type, tag.count, value))
            pieces.append((place, b"".join(table) + struct.pack(order + word, following)))
            return place

        self._end = 2 * word_size + len(self._preamble)
        places = [reserve(directory) for directory in self._directories]
        for directory, place, following in zip(self._directories, places, [*places[1:], 0], strict=True):
            write(directory, place, following)
        version = struct.pack(order + "HHH", 43, 8, 0) if big else struct.pack(order + "H", 42)
        header = (b"II" if order == "<" else b"MM") + version + struct.pack(order + word, places[0])
        return [(0, header + self._preamble), *pieces]
