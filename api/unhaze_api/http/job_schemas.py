"""Jobs as they are written in requests and responses."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from unhaze import formats
from unhaze.batch.names import is_system_file
from unhaze.core.options import DECLARED, Options
from unhaze_api.http.choices import NO_CONTROLS, Choices, option_fields
from unhaze_api.jobs.service import awaits_uploads
from unhaze_workers import jobs
from unhaze_workers.jobs.records import ItemStatus, Stage
from unhaze_workers.jobs.store import MAX_NAME

_SURVEY_SHARE = 0.25  # of a job's progress

Next = Annotated[str | None, Field(description="Pass as `after` for the next page; null on the last.")]

_BatchChoices: Any = create_model("BatchChoices", __base__=Choices, **option_fields(batch_only=True))
_SHOWN: dict[str, Any] = {
    name: (get_type_hints(Options)[name], Field(description=option.help)) for name, option in DECLARED.items()
}
_ShownOptions: Any = create_model("ShownOptions", **_SHOWN)


class JobChoices(_BatchChoices):
    destination: str | None = Field(
        None, description="An s3:// prefix for the results. Without it, the server keeps them."
    )
    overwrite: bool = Field(
        False,
        description="Replace objects in `destination` that unhaze made from other content, or did not make. "
        "Its output of the same source with other settings is replaced without this.",
    )
    webhook: str | None = Field(None, description="Told when the job ends. The operator must allow its host.")
    independent: bool = Field(False, description="Dehaze each frame alone, without steadying its flight.")

    def request(self, source: str | None = None) -> jobs.JobRequest:
        return jobs.JobRequest(
            self.options(),
            self.name or None,
            source,
            self.destination,
            self.overwrite,
            self.webhook,
            self.independent,
        )


class PlannedFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(
        description="A relative path, with forward slashes.", examples=["100MEDIA/DJI_0001.JPG"]
    )
    size: int = Field(ge=0, description="In bytes.")


class JobPlan(JobChoices):
    """Give either `source` or `uploads`."""

    source: str | None = Field(None, description="An s3:// prefix to read.", examples=["s3://flights/north"])
    uploads: list[PlannedFile] | None = Field(
        None, min_length=1, description="Files that you will upload, before you start the job."
    )

    @model_validator(mode="after")
    def _has_one_input(self) -> "JobPlan":
        if (self.source is None) == (self.uploads is None):
            raise ValueError("give either `source` or `uploads`")
        return self


class Renaming(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1, max_length=MAX_NAME, pattern=NO_CONTROLS)


class Job(_ShownOptions):
    """It keeps its options, and its model's version, to its end."""

    id: str
    name: str | None
    status: jobs.Status
    stage: Stage = Field(description="Where an unfinished job is.")
    awaiting_uploads: bool = Field(description="It is queued, and will not run until it is started.")
    independent: bool
    source: str | None
    destination: str | None
    total: int = Field(description="Files known so far: it grows while a prefix is listed.")
    done: int = Field(description="Files that ended without failing.")
    failed: int
    to_survey: int = Field(description="Frames still to be estimated, which comes before any is written.")
    progress: float = Field(description="From 0 to 1. The survey is its first quarter.")
    verdict: str | None = Field(description="On the pictures so far.", examples=["412 frames: hazy"])
    doubtful: int = Field(description="Pictures whose verdict of haze or no haze may well be wrong.")
    captured: str | None = Field(description="When its first frame was taken, by the camera's clock.")
    cover: str | None = Field(description="The name of one of its pictures, to show it by.")
    code: str | None = Field(description="Why the job failed as a whole, or what it is waiting for.")
    message: str | None = Field(description="The same, for people.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, job: jobs.Job) -> "Job":
        request, code, message = job.request, job.error_code, job.error_message
        if job.unknown_options and not (job.finished or code):
            names = ", ".join(job.unknown_options)
            code, message = "unknown_option", f"only a newer gateway can run it, because of: {names}"
        return cls(
            **{name: getattr(job, name) for name in ("id", "name", "status", "stage", "total", "done")},
            **{name: getattr(job, name) for name in ("failed", "to_survey", "verdict", "doubtful", "cover")},
            **{name: getattr(request, name) for name in ("source", "destination", "independent")},
            **vars(request.options),
            **{name: getattr(job, name) for name in ("created_at", "started_at", "finished_at")},
            captured=camera_time(job.captured),
            awaiting_uploads=awaits_uploads(job),
            progress=_progress(job),
            code=code,
            message=message,
        )


class Upload(PlannedFile):
    url: str = Field(description="PUT the file here.")
    presigned: bool = Field(description="If so, the URL is the storage's own, and must not be sent your key.")


class MissingUploads(BaseModel):
    uploads: list[Upload] = Field(description="The files that the job still waits for.")


class NewJob(Job):
    uploads: list[Upload] = Field(description="The files that the job still waits for.")


class Item(BaseModel):
    name: str
    size: int = Field(description="Of the input, in bytes.")
    status: ItemStatus
    code: str | None = Field(default=None, description="Why it was copied, skipped or failed.")
    message: str | None = Field(default=None, description="The same, for people.")
    haze_level: float | None = Field(default=None, description="From 0 to 1.")
    steadied: bool = Field(default=False, description="Whether its correction was matched to its flight's.")
    seconds: float | None = None
    confidence: float | None = Field(
        default=None, description="The chance that the verdict of haze or no haze is right, from 0.5 to 1."
    )
    doubtful: bool = Field(default=False, description="Whether that is so low that someone should look.")
    may_be_hazy: bool = Field(default=False, description="A picture or video that was copied unjudged.")
    warnings: list[str] = Field(default=[], description="What was odd about it, or could not be kept.")
    ndvi: tuple[float, ...] | None = Field(
        default=None, description="The mean before and after, if it has one."
    )
    has_preview: bool = Field(description="Whether it is a picture or a video, as far as is known.")
    captured: str | None = Field(description="When it was taken, by the camera's clock.")
    latitude: float | None
    longitude: float | None

    @classmethod
    def of(cls, item: jobs.Item) -> "Item":
        format, capture = formats.named_as(item.name), item.capture
        known = cls(
            name=item.name,
            size=item.size,
            status=item.status,
            has_preview=bool(format and format.source) and not is_system_file(item.name),
            captured=camera_time(capture.time),
            latitude=capture.latitude,
            longitude=capture.longitude,
        )
        if result := item.result:
            known.code, known.message, known.haze_level = result.code, result.message, result.haze_level
            known.seconds, known.steadied = result.seconds.get("total"), result.steadied
            known.confidence, known.warnings = result.confidence, list(result.warnings)
            known.doubtful, known.may_be_hazy = result.is_doubtful, result.may_be_hazy
            known.ndvi = result.ndvi
            known.has_preview |= result.haze_level is not None
        return known


class JobPage(BaseModel):
    jobs: list[Job]
    next: Next


class ItemPage(BaseModel):
    items: list[Item]
    next: Next


class Link(BaseModel):
    url: str = Field(description="The download, for anyone who has this URL, for five minutes.")
    token: str = Field(description="The `token` in that URL.")


def camera_time(exif: str | None) -> str | None:
    """As ISO 8601, with no zone, since EXIF has none. None if it is no time."""
    with suppress(ValueError):
        return datetime.fromisoformat(exif[:19].replace(":", "-", 2)).isoformat() if exif else None
    return None


def _progress(job: jobs.Job) -> float:
    if not job.total or job.stage == "receiving":
        return 0
    surveyed, ended = job.total - job.to_survey, job.done + job.failed
    return (_SURVEY_SHARE * surveyed + (1 - _SURVEY_SHARE) * ended) / job.total
