"""The options that a request may carry, in its query, its form or its JSON."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from unhaze.core.options import DEFAULT_MODEL, Options
from unhaze_api.http.problems import invalid


class Choices(BaseModel):
    # A misspelt option must not quietly give a result made with the default.
    model_config = ConfigDict(extra="forbid")

    model: str = Field(DEFAULT_MODEL, max_length=100, description="One of `/v1/models`.")
    strength: float = Field(1.0, ge=0, le=1, description="0 changes nothing; 1 removes the haze found.")
    version: int | None = Field(None, ge=0, description="The model's version; by default its highest.")
    bands: str | None = Field(
        None,
        pattern=r"^[1-9][0-9]{0,4}(, ?[1-9][0-9]{0,4}){2}$",
        description="The red, green and blue bands of a multispectral TIFF, from 1.",
        examples=["3,2,1"],
    )
    name: str | None = Field(
        None,
        max_length=255,
        pattern=r"^[^\x00-\x1f\x7f]*$",
        description="A picture's file name, for messages and to tell masks apart; or a job's name.",
    )

    @field_validator("bands", mode="before")
    @classmethod
    def _as_text(cls, bands: Any) -> Any:
        """A job shows its bands as a list, so JSON may give one back."""
        return ",".join(map(str, bands)) if isinstance(bands, list) else bands

    def options(self) -> Options:
        return Options.parse(self.model_dump(include={"model", "strength", "version", "bands"}))


C = TypeVar("C", bound=Choices)


def with_fields(choices: C, fields: Mapping[str, Any]) -> C:
    """A copy in which the body's `fields` replace the query's. Raises InvalidRequestError."""
    try:
        return choices.model_validate({**dict(choices), **fields})
    except ValidationError as error:
        raise invalid(error) from error
