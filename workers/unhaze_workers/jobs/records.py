"""Jobs and their files as plain values. Times are seconds since 1970, by the database's clock."""

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

from unhaze.core.file_result import FileResult
from unhaze.core.options import Options

Status = Literal["queued", "running", "succeeded", "completed_with_errors", "failed", "cancelled"]
Stage = Literal["receiving", "listing", "surveying", "steadying", "processing", "deleting"]
ItemStatus = Literal["queued", "running", "dehazed", "copied", "skipped", "failed"]

ESTIMATED = "surveyed"
"""An item's status while it waits for the rest of its flight. Its owner sees it as queued."""

UNFINISHED = ("queued", "running")
ITEM_STATUSES: tuple[str, ...] = get_args(ItemStatus)

T = TypeVar("T")


@dataclass(frozen=True)
class JobRequest:
    """What to do. `options` must name a version (`Dehazer.pin`), which the job then keeps.

    `source` and `destination` are s3:// prefixes. Without a source, the job waits for uploads. Without a
    destination, its results go in the store's own storage. `independent` turns steadying off.
    """

    options: Options
    name: str | None = None
    source: str | None = None
    destination: str | None = None
    overwrite: bool = False
    webhook: str | None = None
    independent: bool = False


@dataclass(frozen=True)
class Job:
    """`total` grows while `stage` is receiving or listing. `done` counts files that ended without failing.

    `error_code` and `error_message` say why a job failed as a whole or, if it is unfinished, what it is
    waiting for. `to_survey` counts the frames still to be estimated, which comes before any is written.
    """

    id: str
    owner: str
    request: JobRequest
    status: Status
    stage: Stage
    total: int
    done: int
    failed: int
    to_survey: int
    created_at: float
    started_at: float | None
    finished_at: float | None
    error_code: str | None
    error_message: str | None

    @classmethod
    def from_row(cls, row: Any) -> "Job":
        request = JobRequest(**row.request | {"options": Options(**row.request["options"])})
        columns = {name: getattr(row, name) for name in cls.__dataclass_fields__}
        columns["request"] = request
        return cls(**columns)

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED


@dataclass(frozen=True)
class Item:
    """One file of a job. `size` is the input's; `result` is None until the file has ended."""

    name: str
    size: int
    status: ItemStatus
    result: FileResult | None

    @classmethod
    def from_row(cls, row: Any) -> "Item":
        status: ItemStatus = "queued" if row.status == ESTIMATED else row.status
        return cls(row.name, row.size, status, FileResult(**row.result) if row.result else None)


@dataclass(frozen=True)
class Page(Generic[T]):
    """`next_cursor` fetches what follows, and is None on the last page."""

    items: list[T]
    next_cursor: str | None


@dataclass(frozen=True)
class QueueStats:
    """Unfinished jobs; the files left in those that were started; how long the oldest of these has waited."""

    jobs: int
    files: int
    oldest_seconds: float
