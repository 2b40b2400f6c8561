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
    the optional part of unhaze that it needs. One that `needs_suffix` shares its magic with other files.
    `media_type` is what the gateway's reference calls a picture of it.
    """

    name: str
    magic: bytes
    suffixes: str
    source: str | None = None
    streamed: bool = False
    extra: str | None = None
    copy_reason: Reason = Reason.UNSUPPORTED_FORMAT
    needs_suffix: bool = False
    media_type: str = "application/octet-stream"

    def matches(self, head: bytes, name: str) -> bool:
        return bool(re.match(self.magic, head, re.DOTALL)) and (
            self.has_suffix(name) or not self.needs_suffix
        )

    def has_suffix(self, name: str) -> bool:
        return PurePath(name).suffix.lower() in self.suffixes.split()


_TIFF = rb"II[*+]\0|MM\0[*+]"
# MP4 and MOV share their container with still pictures, sound and Canon's RAW.
_MP4 = rb"....ftyp(qt  |iso|mp4|avc1|hvc1|M4V|XAVC|MSNV|CAEP|dash)|\0\0..(moov|mdat|wide)"
# A transport stream has only a G at the start of each packet, so text is ruled out by a byte that it lacks.
_TS = rb"(?=.*[\0\xff])(G.{187}G.{187}G|....G.{191}G.{191}G)"
_VIDEO = b"|".join([_MP4, _TS, rb"\x1aE\xdf\xa3.{,60}matroska", rb"RIFF....AVI "])
_JPEG_2000 = rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51"
# Text may start with BM too, so the size of the second header is part of the magic.
_BMP = rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0"
# WebM, FLV, Windows Media, MPEG program streams, MXF, 3GP and Ogg. Some of them also hold sound alone.
_OTHER_VIDEO = rb"\x1aE\xdf\xa3|FLV\x01|0&\xb2u|\0\0\x01[\xba\xb3]|\x06\x0e\+4|....ftyp3g|OggS"
_RAW = rb"IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW|....ftypcrx "

RAW = Format("raw", _RAW, ".dng .arw .cr2 .nef .nrw .pef .srw .iiq .3fr .gpr", copy_reason=Reason.RAW)
FORMATS = (
    Format("jpeg", rb"\xff\xd8\xff", ".jpg .jpeg .jpe .jfif .mpo", "jpeg_file:Jpeg", media_type="image/jpeg"),
    Format("png", rb"\x89PNG\r\n\x1a\n", ".png", "png:Png", media_type="image/png"),
    Format("webp", rb"RIFF....WEBP", ".webp", "webp:Webp", media_type="image/webp"),
    Format("tiff", _TIFF, ".tif .tiff", "tiff.file:Tiff", streamed=True, media_type="image/tiff"),
    Format(
        "jpeg2000",
        _JPEG_2000,
        ".jp2 .j2k .j2c .jpc .jpf .jpx",
        "jpeg2000.file:Jpeg2000",
        media_type="image/jp2",
    ),
    Format("bmp", _BMP, ".bmp", "bmp:Bmp", media_type="image/bmp"),
    Format(
        "video", _VIDEO, ".mp4 .mov .mkv .ts .mts .m2ts .avi", "video.clip:Clip", streamed=True, extra="video"
    ),
    RAW,
    Format("heic", rb"....ftyp(he[iv][cxms]|m[is]f1)", ".heic .heif .hif"),
    Format("avif", rb"....ftypavi[fs]", ".avif"),
    Format("gif", rb"GIF8[79]a", ".gif"),
    Format("jpegxl", rb"\xff\n|\0\0\0\x0cJXL ", ".jxl", needs_suffix=True),
    Format("psd", rb"8BPS\0[\x01\x02]", ".psd .psb"),
    Format("openexr", rb"v/1\x01", ".exr"),
    Format("pnm", rb"P[1-7Ff]\s", ".pnm .ppm .pgm .pbm .pam .pfm", needs_suffix=True),
    Format("ecw", rb"e[\x01-\x03]", ".ecw", needs_suffix=True),
    Format("mrsid", rb"msid", ".sid", needs_suffix=True),
    Format("erdas", rb"EHFA_HEADER_TAG", ".img", needs_suffix=True),  # as .aux or .rrd it holds overviews
    Format("nitf", rb"(NITF|NSIF)0[12]\.\d\d", ".ntf .nitf .nsf"),
    Format("other_video", _OTHER_VIDEO, ".webm .flv .wmv .asf .mpg .mpeg .mxf .3gp .ogv", needs_suffix=True),
)

# How OpenDroneMap, Metashape and RealityCapture name the mask of a frame.
_MASK_STEM = re.compile(r"[._]mask$", re.IGNORECASE)


def identify(head: bytes, name: str) -> Format | None:
    """The format that a file's first `SNIFF_BYTES` announce."""
    found = next((each for each in FORMATS if each.matches(head, name)), None)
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
