"""What the gateway answers. docs/http.md says what each field means."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, make_dataclass
from datetime import datetime
from typing import Any

from unhaze.core.options import DECLARED, Options

_JobOptions: Any = make_dataclass("_JobOptions", DECLARED, frozen=True)


@dataclass(frozen=True)
class Dehazed:
    """An encoded picture. `outcome` is "dehazed", or "copied" with a `reason`."""

    data: bytes = field(repr=False)
    outcome: str
    reason: str | None
    haze_level: float
    model: str
    version: int
    confidence: float | None = None
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, data: bytes, headers: Mapping[str, str]) -> "Dehazed":
        return cls(
            data,
            headers["Unhaze-Outcome"],
            headers.get("Unhaze-Reason"),
            float(headers["Unhaze-Haze-Level"]),
            headers["Unhaze-Model"],
            int(headers["Unhaze-Model-Version"]),
            float(headers["Unhaze-Confidence"]) if "Unhaze-Confidence" in headers else None,
            tuple(json.loads(headers.get("Unhaze-Warnings", "[]"))),
        )


@dataclass(frozen=True)
class Job(_JobOptions):
    """It also has an attribute for each field of `Options`, such as `model`."""

    id: str
    name: str | None
    status: str
    stage: str
    awaiting_uploads: bool
    independent: bool
    source: str | None
    destination: str | None
    total: int
    done: int
    failed: int
    to_survey: int
    progress: float
    code: str | None
    message: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    verdict: str | None = None
    doubtful: int = 0
    captured: str | None = None

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> "Job":
        defaults = {name: getattr(Options, name) for name in DECLARED}  # for what an older server lacks
        return cls(**_known(cls, {**defaults, **document}))

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")


@dataclass(frozen=True)
class Item:
    """One file of a job."""

    name: str
    size: int
    status: str
    code: str | None
    message: str | None
    haze_level: float | None
    steadied: bool
    seconds: float | None
    confidence: float | None = None
    doubtful: bool = False
    may_be_hazy: bool = False
    warnings: list[str] = field(default_factory=list)
    ndvi: list[float] | None = None

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> "Item":
        return cls(**_known(cls, document))


def _known(record: Any, document: Mapping[str, Any]) -> dict[str, Any]:
    """The record's own fields, so that a newer server may send more, and an older one fewer."""
    values = {known.name: document[known.name] for known in fields(record) if known.name in document}
    for name, value in values.items():
        if name.endswith("_at") and value:  # Python 3.10 does not read the Z
            values[name] = datetime.fromisoformat(value.replace("Z", "+00:00"))
    return values
