"""The nested boxes that JP2, MP4 and MOV files are made of."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from unhaze.errors import CorruptFileError

_MOST_BOXES = 1_000_000


class Box(NamedTuple):
    """Where a box starts, where its body does, and where it ends."""

    kind: bytes
    start: int
    body: int
    end: int


def walk(file: BinaryIO | bytes, start: int = 0) -> Iterator[Box]:
    """The boxes that follow each other from `start`, up to whatever is no whole box. Raises PictureError."""
    file = io.BytesIO(file) if isinstance(file, bytes) else file
    end = file.seek(0, io.SEEK_END)
    for _ in range(_MOST_BOXES):
        file.seek(start)
        head = file.read(16).ljust(16, b"\0")
        size, kind, long_size = struct.unpack(">I4sQ", head)
        body = start + (16 if size == 1 else 8)
        stop = {0: end, 1: start + long_size}.get(size, start + size)
        if not body <= stop <= end or not any(kind):
            return
        yield Box(kind, start, body, stop)
        start = stop
    raise CorruptFileError(f"the file is damaged: it has over {_MOST_BOXES:,} boxes")


def find(data: bytes, *path: bytes) -> bytes:
    """The body of the first box at that path of kinds. Empty if there is none."""
    for kind in path:
        data = next((data[box.body : box.end] for box in walk(data) if box.kind == kind), b"")
    return data


def pack(kind: bytes, *parts: bytes) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, parts)), kind), *parts])
