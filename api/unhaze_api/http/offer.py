"""GET /v1/models: the models, options, formats and limits that this server offers."""

from importlib.util import find_spec
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from unhaze.core.options import DECLARED, DEFAULT_MODEL, Options
from unhaze.formats import FORMATS, Format
from unhaze_api.gateway import Gateway
from unhaze_api.http.context import ACCESS_PROBLEMS, Core, authenticated

router = APIRouter(tags=["Pictures"], dependencies=[authenticated], responses=ACCESS_PROBLEMS)

_MODULES_OF_EXTRAS = {"video": "av"}


class ModelSummary(BaseModel):
    name: str
    version: int = Field(description="The version used unless another is asked for.")
    description: str | None
    parameters: int | None
    size: int = Field(description="The side of the thumbnail that the network sees.")
    scores: dict[str, Any] | None
    provider: str | None = Field(description="cpu, cuda, tensorrt or triton; null until it is first used.")


class OptionSummary(BaseModel):
    name: str
    help: str
    default: Any
    json_schema: dict[str, Any] = Field(serialization_alias="schema")
    formats: list[str] = Field(description="The formats whose results it can change, if that is not all.")
    batch_only: bool = Field(description="Only a job takes it.")


class FormatSummary(BaseModel):
    name: str
    suffixes: list[str]
    streamed: bool = Field(description="In a job, such a file may be larger than `/v1/dehaze` takes.")
    copied_because: str | None = Field(description="Why such files are never dehazed here, if they are not.")


class Models(BaseModel):
    models: list[ModelSummary]
    default: str
    jobs: bool = Field(description="Whether this server takes jobs.")
    options: list[OptionSummary]
    formats: list[FormatSummary]
    max_bytes: int = Field(description="The largest file that `/v1/dehaze` takes.")


@router.get("/v1/models", summary="List the models")
def list_models(gateway: Core) -> Models:
    providers = gateway.backend.providers()
    models = [
        ModelSummary(**model.summary(), provider=providers.get((model.name, model.version)))
        for model in gateway.models.defaults()
    ]
    options = [
        OptionSummary(
            name=name,
            help=option.help,
            default=getattr(Options, name),
            json_schema=dict(option.schema),
            formats=list(option.formats),
            batch_only=option.batch_only,
        )
        for name, option in DECLARED.items()
    ]
    formats = [
        FormatSummary(
            name=each.name,
            suffixes=each.suffixes.split(),
            streamed=each.streamed,
            copied_because=_why_copied(each, gateway),
        )
        for each in FORMATS
    ]
    return Models(
        models=models,
        default=DEFAULT_MODEL,
        jobs=gateway.jobs is not None,
        options=options,
        formats=formats,
        max_bytes=gateway.settings.max_bytes,
    )


def _why_copied(format: Format, gateway: Gateway) -> str | None:
    if not format.source:
        return format.copy_reason.text
    # A cluster's replicas have an installation of their own, which cannot be seen from here.
    runs_here = gateway.settings.ray in (None, "local")
    if format.extra and runs_here and not find_spec(_MODULES_OF_EXTRAS[format.extra]):
        return f"this server lacks unhaze's {format.extra} extra"
    return None
