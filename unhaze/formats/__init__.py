"""File formats, known by content. Each has a module with `probe` and `decode`, imported when first needed."""

import re
from dataclasses import replace
from importlib import import_module
from pathlib import PurePath

from unhaze.core.report import Reason
from unhaze.errors import EmptyFileError, UnknownFormatError
from unhaze.formats.base import Header, Picture

SNIFF_BYTES = 16
"""How much of a file's start `sniff` needs."""

PICTURE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp"})
"""Lower-case endings that promise a picture which is decoded: if such a file is not one, it is damaged."""

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_RAW_MAGIC = (b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"FUJIFILMCCD-RAW")
# Most RAW formats are TIFF inside. Their first image is often an ordinary preview.
_RAW_SUFFIXES = frozenset({".dng", ".arw", ".cr2", ".nef", ".nrw", ".pef", ".srw", ".iiq", ".3fr", ".gpr"})
# How OpenDroneMap, Metashape and RealityCapture name the mask of a frame.
_MASK_STEM = re.compile(r"[._]mask$", re.IGNORECASE)


def sniff(head: bytes) -> str | None:
    """The format that a file's first bytes announce: jpeg, png, webp, tiff, raw, or None."""
    if head.startswith(b"\xff\xd8\xff"):
        return "jpeg"
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "png"
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
        return "webp"
    if head.startswith(_TIFF_MAGIC):
        return "tiff"
    if head.startswith(_RAW_MAGIC) or head[4:12] == b"ftypcrx ":
        return "raw"
    return None


def is_raw_name(name: str) -> bool:
    return PurePath(name).suffix.lower() in _RAW_SUFFIXES


def is_mask_name(name: str) -> bool:
    return _MASK_STEM.search(PurePath(name).stem) is not None


def probe(data: bytes, name: str) -> Header:
    """Read a file's header. A TIFF is only named here: `unhaze.streamed` opens it. Raises PictureError."""
    if not data:
        raise EmptyFileError("the file is empty")
    kind = sniff(data)
    if kind is None:
        raise UnknownFormatError("not a JPEG, PNG, WebP, TIFF or RAW file")
    if kind == "raw" or (kind == "tiff" and is_raw_name(name)):
        return Header("raw", "application/octet-stream", copy_reason=Reason.RAW)
    if kind == "tiff":
        return Header("tiff", "image/tiff")
    header = import_module(f"{__name__}.{kind}").probe(data)
    return replace(header, copy_reason=Reason.MASK) if is_mask_name(name) else header


def decode(data: bytes, header: Header) -> Picture | Reason:
    """Decode a file, or give the reason to copy it instead. Raises PictureError."""
    if header.copy_reason:
        return header.copy_reason
    return import_module(f"{__name__}.{header.format}").decode(data)
