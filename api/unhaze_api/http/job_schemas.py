"""Jobs as they are written in requests and responses."""

from datetime import datetime
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from unhaze.core.options import DECLARED, Options
from unhaze_api.http.choices import Choices, option_fields
from unhaze_api.jobs.service import awaits_uploads
from unhaze_workers import jobs
from unhaze_workers.jobs.records import ItemStatus, Stage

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
    overwrite: bool = Field(False, description="Replace objects in `destination` that unhaze did not write.")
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
    progress: float = Field(description="From 0 to 1.")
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
            **{name: getattr(job, name) for name in ("id", "status", "stage", "total", "done", "failed")},
            **{name: getattr(request, name) for name in ("name", "source", "destination", "independent")},
            **vars(request.options),
            **{name: getattr(job, name) for name in ("created_at", "started_at", "finished_at")},
            to_survey=job.to_survey,
            awaiting_uploads=awaits_uploads(job),
            progress=(job.done + job.failed) / job.total if job.total else 0,
            code=code,
            message=message,
        )


class Upload(PlannedFile):
    url: str = Field(description="PUT the file here.")
    presigned: bool = Field(description="If so, the URL is the storage's own, and must not be sent your key.")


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

    @classmethod
    def of(cls, item: jobs.Item) -> "Item":
        known = cls(name=item.name, size=item.size, status=item.status)
        if result := item.result:
            known.code, known.message, known.haze_level = result.code, result.message, result.haze_level
            known.seconds, known.steadied = result.seconds.get("total"), result.steadied
        return known


class JobPage(BaseModel):
    jobs: list[Job]
    next: Next


class ItemPage(BaseModel):
    items: list[Item]
    next: Next


class Link(BaseModel):
    url: str = Field(description="The archive, for anyone who has this URL, for five minutes.")
    token: str = Field(description="The `token` in that URL.")
