"""What became of one file of a batch."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from unhaze.core.report import Report
from unhaze.errors import UnhazeError

Status = Literal["dehazed", "copied", "skipped", "failed"]


@dataclass(frozen=True)
class FileResult:
    """`code` is a stable word for why a file was copied, skipped or failed; `message` says it for people.

    `resumed` means that the right output was already there. `size` is the output's, in bytes. `seconds` has
    the total and the stages that ran. The model's fields are None where no picture was read. `steadied`
    means that the frames around it changed its correction.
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

    @classmethod
    def of(cls, name: str, report: Report, size: int, steadied: bool = False) -> "FileResult":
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
        )

    @classmethod
    def failure(cls, name: str, error: UnhazeError) -> "FileResult":
        return cls(name, "failed", error.code, str(error).removeprefix(f"{name}: "))

    @property
    def has_output(self) -> bool:
        return self.status in ("dehazed", "copied")

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        return asdict(self)
