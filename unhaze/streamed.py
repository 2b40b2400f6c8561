"""Files that are too large to hold, and so go from one open file to another: TIFFs and videos."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, Protocol

from unhaze import formats
from unhaze.core.limits import Limits
from unhaze.core.options import Options
from unhaze.core.report import Outcome
from unhaze.errors import MissingExtraError, UnknownFormatError
from unhaze.formats.base import Header

if TYPE_CHECKING:
    from unhaze.core.field import Field
    from unhaze.estimator import Estimator

# MP4 and MOV share their container with still pictures, sound and Canon's RAW.
_VIDEO_BRANDS = (b"qt  ", b"iso", b"mp4", b"avc1", b"hvc1", b"M4V", b"XAVC", b"MSNV", b"CAEP", b"dash")
_OLD_QUICKTIME_BOXES = (b"moov", b"mdat", b"wide")


def kind(head: bytes, name: str) -> str | None:
    """From a file's first `formats.SNIFF_BYTES`: tiff, video, or None for any other file."""
    if formats.sniff(head) == "tiff" and not formats.is_raw_name(name):
        return "tiff"
    is_video = head[4:8] == b"ftyp" and head[8:].startswith(_VIDEO_BRANDS)
    return "video" if is_video or (head[:2] == b"\0\0" and head[4:8] in _OLD_QUICKTIME_BOXES) else None


@dataclass(frozen=True)
class Work:
    """How to dehaze a streamed file. `checkpoint` is called between pieces, and may raise to stop."""

    estimator: "Estimator"
    strength: float = 1.0
    note: str = ""
    threads: int = 1
    checkpoint: Callable[[], None] = lambda: None
    field: "Field | None" = None


class Source(Protocol):
    """An opened file. Raises PictureError when it is read."""

    header: Header

    def dehaze(self, target: BinaryIO, work: Work) -> Outcome:
        """Write the result to an empty file that can seek. If the outcome has a reason, discard it."""


def open_source(file: BinaryIO, name: str, options: Options, limits: Limits) -> Source:
    """Read the header of a file that can seek. Raises PictureError or MissingExtraError."""
    file.seek(0)
    found = kind(file.read(formats.SNIFF_BYTES), name)
    if found == "tiff":
        from unhaze.formats.tiff.mosaic import Mosaic

        return Mosaic(file, name, options.bands, limits)
    if found != "video":
        raise UnknownFormatError("not a TIFF, MP4 or MOV file")
    try:
        from unhaze.formats.video.clip import Clip
    except ModuleNotFoundError as error:
        raise MissingExtraError("videos need PyAV: install unhaze with its `video` extra") from error
    return Clip(file, limits)
