"""What became of one file of a batch."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from unhaze.core.report import Report
from unhaze.errors import UnhazeError

Status = Literal["dehazed", "copied", "skipped", "failed"]

DOUBTFUL = 0.8
_UNJUDGED = (
    "unsupported_format",
    "video",
    "video_coding",
    "jpeg_coding",
    "tiff_coding",
    "raw",
    "multispectral",
    "lone_band",
    "layered",
    "animated",
)


@dataclass(frozen=True)
class FileResult:
    """`code` is a stable word for why a file was copied, skipped or failed; `message` says it for people.

    `resumed` means that the right output was already there. `size` is the output's, in bytes. `seconds` has
    the total and the stages that ran. The model's fields are None where no picture was read. `steadied`
    means that the frames around it changed its correction or its verdict. `confidence`, `warnings` and
    `ndvi` are as in a Report.
    """

    name: str
    status: Status
    code: str | None = None
    message: str | None = None
    resumed: bool = False
    size: int | None = None
    haze_level: float | None = None
    model: str | None = None
    version: int | None = None
    strength: float | None = None
    width: int | None = None
    height: int | None = None
    steadied: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
    confidence: float | None = None
    warnings: tuple[str, ...] = ()
    ndvi: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "warnings", tuple(self.warnings))  # JSON gives lists
        object.__setattr__(self, "ndvi", self.ndvi and tuple(self.ndvi))

    @classmethod
    def of(cls, name: str, report: Report, size: int | None, steadied: bool = False) -> "FileResult":
        return cls(
            name,
            report.outcome,
            code=report.reason.value if report.reason else None,
            message=report.reason.text if report.reason else None,
            size=size,
            haze_level=report.haze_level,
            model=report.model,
            version=report.version,
            strength=report.strength,
            width=report.width,
            height=report.height,
            steadied=steadied,
            seconds=report.seconds,
            confidence=report.confidence,
            warnings=report.warnings,
            ndvi=report.ndvi,
        )

    @classmethod
    def failure(cls, name: str, error: UnhazeError) -> "FileResult":
        return cls(name, "failed", error.code, str(error).removeprefix(f"{name}: "))

    @property
    def has_output(self) -> bool:
        return self.status in ("dehazed", "copied")

    @property
    def is_clear(self) -> bool:
        """Whether it was judged, and found to need nothing."""
        return self.code == "little_haze"

    @property
    def is_doubtful(self) -> bool:
        """Whether someone should look at it, as the verdict of haze or no haze may well be wrong."""
        return self.confidence is not None and self.confidence < DOUBTFUL

    @property
    def may_be_hazy(self) -> bool:
        """Whether it is a photograph or a video that was copied without being judged."""
        return self.status == "copied" and self.code in _UNJUDGED

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        return asdict(self)


def verdict_on(results: Iterable[FileResult]) -> str | None:
    """Words such as "412 frames: clear, nothing to do". None if no picture was judged."""
    kinds = Counter(result.is_clear for result in results if result.status == "dehazed" or result.is_clear)
    return verdict_in_words(hazy=kinds[False], clear=kinds[True])


def verdict_in_words(hazy: int, clear: int) -> str | None:
    """`verdict_on`, from the numbers of pictures."""
    if not hazy + clear:
        return None
    words = (
        f"{hazy:,} hazy, {clear:,} clear" if hazy and clear else "hazy" if hazy else "clear, nothing to do"
    )
    return f"{hazy + clear:,} frame{'s' * (hazy + clear > 1)}: {words}"
