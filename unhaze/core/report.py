"""What became of a picture."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from enum import Enum
from typing import Any, Literal


class Reason(str, Enum):
    """Why a file was copied unchanged. The value is a stable code; `text` is for people."""

    text: str

    LITTLE_HAZE = "little_haze", "little haze was found"
    ZERO_STRENGTH = "zero_strength", "strength is 0"
    ALREADY_DEHAZED = "already_dehazed", "unhaze has dehazed it before: start from the original"
    GREYSCALE = "greyscale", "not a colour photograph: greyscale"
    THERMAL = "thermal", "not a colour photograph: radiometric thermal data"
    MASK = "mask", "not a colour photograph: a mask"
    TRANSPARENT = "transparent", "wholly transparent"
    ANIMATED = "animated", "animations are not dehazed"
    RAW = "raw", "RAW and DNG files hold sensor data: develop them first"
    MULTISPECTRAL = "multispectral", "multispectral: dehaze it with --bands all"
    LONE_BAND = (
        "lone_band",
        "one band of a capture: dehaze the folder that has them all, without --independent",
    )
    NOT_GROUND = "not_ground", "a quality band, or one in which the air hides the ground"
    LAYERED = "layered", "TIFFs of several pages or layers are not dehazed"
    TIFF_CODING = "tiff_coding", "this TIFF's sample type, colour model or compression is not dehazed"
    VIDEO_CODING = "video_coding", "this video's codec or pixel format is not dehazed"
    JPEG_CODING = "jpeg_coding", "lossless, hierarchical and 12-bit JPEGs are not dehazed"
    UNSUPPORTED_FORMAT = (
        "unsupported_format",
        "this format is not dehazed: save a picture as JPEG, PNG or TIFF, and a video as MP4",
    )

    def __new__(cls, code: str, text: str = "") -> "Reason":
        member = str.__new__(cls, code)
        member._value_ = code
        member.text = text
        return member

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Report:
    """`haze_level` is the mean veil from 0 to 1, before strength; None if the model was not asked.

    `width` and `height` are as stored, before any EXIF orientation, and 0 for RAW files.
    `seconds` has the stages that ran, of decode, estimate, apply and encode. `warnings` say what was odd
    about the file, and what of it could not be kept. `confidence` is the chance that the verdict of haze
    or no haze is right; None if the model gives no evidence. `ndvi` is the mean before and after, where all
    bands were corrected and they include red and near infrared.
    """

    outcome: Literal["dehazed", "copied"]
    reason: Reason | None
    haze_level: float | None
    model: str
    version: int
    strength: float
    format: str
    media_type: str
    width: int
    height: int
    seconds: dict[str, float]
    warnings: tuple[str, ...] = ()
    confidence: float | None = None
    ndvi: tuple[float, ...] | None = None

    def to_dict(self) -> dict[str, Any]:
        """The report as plain JSON values."""
        return asdict(self) | {"reason": self.reason and self.reason.value}


@dataclass(frozen=True)
class Result:
    """An encoded file and its report. When the outcome is "copied", `data` is the input itself."""

    data: bytes
    report: Report


@contextmanager
def timing(seconds: dict[str, float], stage: str) -> Iterator[None]:
    """Add the time that the block takes to that stage of a report."""
    start = time.perf_counter()
    yield
    seconds[stage] = round(seconds.get(stage, 0) + time.perf_counter() - start, 6)
