"""The containers of video, and what must be read from them without FFmpeg."""

import io
import re
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from unhaze.core.report import Reason
from unhaze.errors import TruncatedFileError
from unhaze.formats.source import UnsuitedError

TEXT: dict[str, Any] = {"metadata_errors": "surrogateescape"}
"""For `av.open`, since cameras put bytes of any kind in their tags."""

_HEAD_BYTES = 1024**2
_TS_PACKET, _M2TS_PACKET = 188, 192
_SEGMENT = b"\x18\x53\x80\x67"
# A transport stream's table of services, up to the provider and name of the first.
_SERVICE = re.compile(rb"G\x40\x11.\0\x42.{15}\x48..(.{162})", re.DOTALL)


class CannotWriteError(UnsuitedError):
    """The video must be copied, and `why` goes into its record."""

    def __init__(self, why: str) -> None:
        super().__init__(Reason.VIDEO_CODING)
        self.why = why


@dataclass(frozen=True)
class Container:
    """`demuxer` and `muxer` are FFmpeg's names, and `options` the muxer's. `note_tag` takes the note."""

    name: str
    media_type: str
    demuxer: str
    muxer: str
    options: dict[str, str] = field(default_factory=dict)
    note_tag: str = "comment"


_COPY_TIMES = {"mpegts_copyts": "1"}
MP4 = Container("mp4", "video/mp4", "mov", "mp4", {"strict": "unofficial"})  # or it leaves out 360° mapping
MOV = Container("mov", "video/quicktime", "mov", "mov")
MKV = Container("mkv", "video/x-matroska", "matroska", "matroska")
AVI = Container("avi", "video/x-msvideo", "avi", "avi")
TS = Container("ts", "video/mp2t", "mpegts", "mpegts", _COPY_TIMES, "service_provider")
M2TS = Container(
    "m2ts", "video/mp2t", "mpegts", "mpegts", _COPY_TIMES | {"mpegts_m2ts_mode": "1"}, TS.note_tag
)


def container_of(file: BinaryIO) -> Container:
    """For a file that the registry took for a video. Raises TruncatedFileError if it ends too soon.

    FFmpeg would take a cut file for a shorter video.
    """
    size, head = file.seek(0, io.SEEK_END), _read(file, 0, _TS_PACKET + 16)
    if head.startswith(b"RIFF"):
        container, end = AVI, 0
        while (start := _read(file, end, 8)).startswith(b"RIFF"):
            length = int.from_bytes(start[4:], "little")
            end += 8 + length
            end += end % 2 if end < size else 0
            if not length:  # written to a pipe
                break
    elif head.startswith(b"\x1aE\xdf\xa3"):
        container, end = MKV, _end_of_segment(head)
    elif head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        return MP4 if head[4:8] == b"ftyp" and head[8:10] != b"qt" else MOV
    else:
        container, packet = (TS, _TS_PACKET) if head[:1] == head[188:189] == b"G" else (M2TS, _M2TS_PACKET)
        end = size + -size % packet
    if end > size:
        raise TruncatedFileError(f"the video is cut short: it has {size:,} bytes and needs {end:,}")
    return container


def service_tags(file: BinaryIO) -> dict[str, str]:
    """The only tags that a transport stream has. PyAV does not show them."""
    found = _SERVICE.search(_read(file, 0, _HEAD_BYTES))
    tags, rest = {}, found[1] if found else b""
    for key in ("service_provider", "service_name"):
        if rest:
            text, rest = rest[1 : 1 + rest[0]], rest[1 + rest[0] :]
            tags[key] = text.decode(errors="surrogateescape")
    return tags


def _end_of_segment(head: bytes) -> int:
    """0 if a Matroska file does not say, as when it was recorded live."""
    before, _, rest = head.partition(_SEGMENT)
    width = 9 - rest[0].bit_length() if rest else 0
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(rest[:width], "big") & unknown
    return 0 if length == unknown else len(before) + len(_SEGMENT) + width + length


def _read(file: BinaryIO, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)
