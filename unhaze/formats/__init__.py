"""The registry of file formats. A file is known by its content, and its module is imported when needed."""

import io
import re
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import PurePath
from typing import TYPE_CHECKING, BinaryIO

from unhaze.core.report import Reason
from unhaze.errors import EmptyFileError, MissingExtraError, UnknownFormatError

if TYPE_CHECKING:
    from unhaze.formats.source import Reading, Source

SNIFF_BYTES = 400
"""How much of a file's start `identify` needs."""


@dataclass(frozen=True)
class Format:
    """`magic` matches the start of a file. `suffixes` are its usual endings, in lower case.

    `source` is the class that opens it, as module:name under this package. A format without one is copied,
    for `copy_reason`. A `streamed` format is worked on piece by piece, and so may have any size. `extra` is
    the optional part of unhaze that it needs.
    """

    name: str
    magic: bytes
    suffixes: str
    source: str | None = None
    streamed: bool = False
    extra: str | None = None
    copy_reason: Reason = Reason.UNSUPPORTED_FORMAT

    def has_suffix(self, name: str) -> bool:
        return PurePath(name).suffix.lower() in self.suffixes.split()


_TIFF = rb"II[*+]\0|MM\0[*+]"
# MP4 and MOV share their container with still pictures, sound and Canon's RAW.
_MP4 = rb"....ftyp(qt  |iso|mp4|avc1|hvc1|M4V|XAVC|MSNV|CAEP|dash)|\0\0..(moov|mdat|wide)"
_RAW = rb"IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW|....ftypcrx "

RAW = Format("raw", _RAW, ".dng .arw .cr2 .nef .nrw .pef .srw .iiq .3fr .gpr", copy_reason=Reason.RAW)
FORMATS = (
    Format("jpeg", rb"\xff\xd8\xff", ".jpg .jpeg .jpe .jfif .mpo", "jpeg.file:Jpeg"),
    Format("png", rb"\x89PNG\r\n\x1a\n", ".png", "png:Png"),
    Format("webp", rb"RIFF....WEBP", ".webp", "webp:Webp"),
    Format("tiff", _TIFF, ".tif .tiff", "tiff.file:Tiff", streamed=True),
    Format("video", _MP4, ".mp4 .mov", "video.clip:Clip", streamed=True, extra="video"),
    RAW,
)

# How OpenDroneMap, Metashape and RealityCapture name the mask of a frame.
_MASK_STEM = re.compile(r"[._]mask$", re.IGNORECASE)


def identify(head: bytes, name: str) -> Format | None:
    """The format that a file's first `SNIFF_BYTES` announce."""
    found = next((each for each in FORMATS if re.match(each.magic, head, re.DOTALL)), None)
    # Most RAW formats are TIFF inside, and their first image is often an ordinary preview.
    return RAW if found and found.name == "tiff" and RAW.has_suffix(name) else found


def named_as(name: str) -> Format | None:
    """The format that a file's ending suggests."""
    return next((each for each in FORMATS if each.has_suffix(name)), None)


def is_mask_name(name: str) -> bool:
    return _MASK_STEM.search(PurePath(name).stem) is not None


def open_source(file: BinaryIO, reading: "Reading") -> "Source[BinaryIO]":
    """Read the header of a file that can seek, and check it against the limits.

    Raises PictureError or MissingExtraError.
    """
    from unhaze.formats.source import Unopened

    size = file.seek(0, io.SEEK_END)
    if not size:
        raise EmptyFileError("the file is empty")
    file.seek(0)
    format = identify(file.read(SNIFF_BYTES), reading.name)
    if format is None:
        raise UnknownFormatError("not a picture or a video of any format that unhaze knows")
    if not format.source:
        return Unopened(format.name, format.copy_reason)
    module, _, name = format.source.partition(":")
    try:
        opener = getattr(import_module(f"{__name__}.{module}"), name)
    except ModuleNotFoundError as error:
        if not format.extra:
            raise
        raise MissingExtraError(f"install unhaze with its `{format.extra}` extra for this file") from error
    if not format.streamed:
        reading.limits.check_bytes(size)
    file.seek(0)
    source: Source[BinaryIO] = opener(file, reading)
    if not format.streamed:
        reading.limits.check_pixels(source.header.width, source.header.height)
        if is_mask_name(reading.name):
            source.header = replace(source.header, copy_reason=Reason.MASK)
    return source
