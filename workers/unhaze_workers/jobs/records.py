"""Jobs and their files as plain values. Times are seconds since 1970, by the database's clock."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

from unhaze.core.file_result import FileResult, verdict_in_words
from unhaze.core.options import Options
from unhaze.errors import InvalidOptionError
from unhaze.formats.exif import Capture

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

    @property
    def copies(self) -> int:
        """How many times the server's storage holds each file: as an upload, and as a result."""
        return (self.source is None) + (self.destination is None)

    def to_stored(self) -> dict[str, Any]:
        """Only the chosen options, so that a release which lacks one of the others can run the job too."""
        # A version means nothing without its model, and the default model may change.
        return vars(self) | {"options": {"model": self.options.model} | self.options.chosen()}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> tuple["JobRequest", tuple[str, ...]]:
        """The request as far as this release understands it, and the options that it does not."""
        try:
            options, unknown = Options.parse(stored["options"]), []
        except InvalidOptionError:
            known = {name: value for name, value in stored["options"].items() if _is_option(name, value)}
            options, unknown = Options.parse(known), [*stored["options"].keys() - known]
        unknown += [name for name, value in stored.items() if value and name not in cls.__dataclass_fields__]
        return cls(**_fields_of(cls, {**stored, "options": options})), tuple(sorted(unknown))


@dataclass(frozen=True)
class Job:
    """`total` grows while `stage` is receiving or listing. `done` counts files that ended without failing.

    `error_code` and `error_message` say why a job failed as a whole or, if it is unfinished, what it is
    waiting for. `to_survey` counts the frames still to be estimated, which comes before any is written.
    A job with `unknown_options` was made by a newer release, and is left for such a one to run.

    `hazy`, `clear` and `doubtful` count its pictures so far. `captured` is the earliest of their EXIF times,
    and `cover` is the name of one of them. `uploads_of` is the job whose uploads a rerun reads.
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
    claimed_bytes: int
    unknown_options: tuple[str, ...]
    renamed: str | None = None
    uploads_of: str | None = None
    hazy: int = 0
    clear: int = 0
    doubtful: int = 0
    captured: str | None = None
    cover: str | None = None

    @classmethod
    def from_row(cls, row: Any) -> "Job":
        request, unknown = JobRequest.from_stored(row.request)
        return cls(**_fields_of(cls, {**row._mapping, "request": request, "unknown_options": unknown}))

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def name(self) -> str | None:
        return self.renamed or self.request.name

    @property
    def verdict(self) -> str | None:
        return verdict_in_words(self.hazy, self.clear)

    @property
    def uploads_id(self) -> str:
        """The job in whose folder its uploads lie."""
        return self.uploads_of or self.id


@dataclass(frozen=True)
class Item:
    """One file of a job. `size` is the input's; `result` is None until the file has ended."""

    name: str
    size: int
    status: ItemStatus
    result: FileResult | None
    capture: Capture = Capture()  # noqa: RUF009 (it is frozen)

    @classmethod
    def from_row(cls, row: Any) -> "Item":
        status: ItemStatus = "queued" if row.status == ESTIMATED else row.status
        result = FileResult(**_fields_of(FileResult, row.result)) if row.result else None
        return cls(row.name, row.size, status, result, Capture(**_fields_of(Capture, row.capture or {})))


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


def _fields_of(kind: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: stored[name] for name in kind.__dataclass_fields__ if name in stored}


def _is_option(name: str, value: Any) -> bool:
    try:
        Options.parse({name: value})
    except InvalidOptionError:
        return False
    return True
