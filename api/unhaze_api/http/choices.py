"""The options that a request may carry, in its query, its form or its JSON."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    create_model,
)

from unhaze.core.options import DECLARED, Options
from unhaze_api.http.problems import invalid

NO_CONTROLS = r"^[^\x00-\x1f\x7f]*$"


def option_fields(batch_only: bool) -> dict[str, Any]:
    """Pydantic's fields for the options that only a batch takes, or for all the others."""
    return {
        name: (
            Annotated[Any, BeforeValidator(partial(_parse, name)), WithJsonSchema(dict(option.schema))],
            Field(getattr(Options, name), description=option.help),
        )
        for name, option in DECLARED.items()
        if option.batch_only == batch_only
    }


def _parse(name: str, value: Any) -> Any:
    try:
        return getattr(Options, name) if value is None else DECLARED[name].parse(value)
    except (ValueError, TypeError, OverflowError):
        raise ValueError(f"it must be {DECLARED[name].expected}") from None


_PictureOptions: Any = create_model("PictureOptions", **option_fields(batch_only=False))


class Choices(_PictureOptions):
    # A misspelt option must not quietly give a result made with the default.
    model_config = ConfigDict(extra="forbid")

    name: str | None = Field(
        None,
        max_length=255,
        pattern=NO_CONTROLS,
        description="A picture's file name, for messages and to tell masks apart; or a job's name.",
    )

    def options(self) -> Options:
        return Options.parse({name: value for name, value in self if name in DECLARED})


C = TypeVar("C", bound=BaseModel)


def with_fields(choices: C, fields: Mapping[str, Any]) -> C:
    """A copy in which the body's `fields` replace the query's. Raises InvalidRequestError."""
    try:
        return choices.model_validate({**dict(choices), **fields})
    except ValidationError as error:
        raise invalid(error) from error
