"""What a caller chooses. Each option is declared once, as a field of `Options`.

The command, HTTP, gRPC, the client, jobs, the drone and the resume key all read `DECLARED`.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from unhaze.errors import InvalidOptionError

DEFAULT_MODEL = "fast"
_HAZE = ("auto", "always")


@dataclass(frozen=True)
class Option:
    """`parse` takes the option's text or its JSON value, and raises ValueError or TypeError for a wrong one.

    `expected` says what it takes, and `schema` says the same as JSON Schema. `formats` names the formats
    whose output it can change, where that is not all of them. `batch_only` marks an option that means
    nothing for a single picture.
    """

    help: str
    parse: Callable[[Any], Any]
    expected: str
    schema: Mapping[str, Any]
    formats: tuple[str, ...] = ()
    batch_only: bool = False


def _model(value: Any) -> str:
    if not (isinstance(value, str) and len(value) <= 100):
        raise ValueError
    return value


def _share(value: Any) -> float:
    if isinstance(value, bool) or not 0 <= float(value) <= 1:  # written this way round, it refuses NaN too
        raise ValueError
    return float(value)


def _whole(value: Any) -> int:
    if isinstance(value, bool | float) or int(value) < 0:
        raise ValueError
    return int(value)


def _bands(value: Any) -> tuple[int, ...]:
    bands = tuple(map(_whole, value.replace(",", " ").split() if isinstance(value, str) else value))
    if not len(bands) == len(set(bands)) == 3 or 0 in bands:
        raise ValueError
    return bands


def _switch(value: Any) -> bool:
    return bool(("false", "true", "0", "1").index(str(value).lower()) % 2)


def _option(default: Any, *declaration: Any, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(*declaration, **more)})


@dataclass(frozen=True)
class Options:
    """How to dehaze. A value may also be given as its text. Raises InvalidOptionError."""

    model: str = _option(
        DEFAULT_MODEL, "The model to use.", _model, "a model's name", {"type": "string", "maxLength": 100}
    )
    strength: float = _option(
        1.0,
        "0 changes nothing, and 1 removes all the haze that is found.",
        _share,
        "from 0 to 1",
        {"type": "number", "minimum": 0, "maximum": 1},
    )
    version: int | None = _option(
        None,
        "A version of the model other than its highest.",
        _whole,
        "a whole number",
        {"type": "integer", "minimum": 0},
    )
    bands: tuple[int, ...] | None = _option(
        None,
        "The red, green and blue bands of a multispectral TIFF, counted from 1, such as 3,2,1.",
        _bands,
        "three different numbers from 1, such as 3,2,1",
        {"type": "string", "examples": ["3,2,1"]},
        formats=("tiff",),
    )
    video: bool = _option(
        False,
        "Dehaze the videos in a folder, which are otherwise copied.",
        _switch,
        "true or false",
        {"type": "boolean"},
        formats=("video",),
        batch_only=True,
    )
    haze: str = _option(
        _HAZE[0],
        "auto leaves clear pictures as they are. always skips that test, when you know there is haze.",
        lambda value: _HAZE[_HAZE.index(value)],
        "auto or always",
        {"type": "string", "enum": list(_HAZE)},
    )

    def __post_init__(self) -> None:
        for name, option in DECLARED.items():
            value = getattr(self, name)
            if value is None and getattr(Options, name) is None:
                continue
            try:
                object.__setattr__(self, name, option.parse(value))
            except (ValueError, TypeError, OverflowError):
                raise InvalidOptionError(f"{name} must be {option.expected}, not {value!r:.100}") from None

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Options":
        """From text or JSON values, where None means the default. An unknown name is refused."""
        if unknown := sorted(set(values) - set(DECLARED)):
            raise InvalidOptionError(f"there is no option {unknown[0]!r:.100} in this release of unhaze")
        return cls(**{name: value for name, value in values.items() if value is not None})

    def chosen(self) -> dict[str, Any]:
        """The options that differ from their defaults, which is all that needs to be sent or stored."""
        return {name: value for name in DECLARED if (value := getattr(self, name)) != getattr(Options, name)}

    def key(self, format: str) -> str:
        """Text that differs whenever the output of a file of this format could."""
        chosen = self.chosen().items()
        return json.dumps(
            {name: value for name, value in chosen if format in (DECLARED[name].formats or [format])}
        )


DECLARED: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Options)}
"""Each option by its name. Its default is the class attribute of `Options`."""
