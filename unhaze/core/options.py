"""What a caller chooses. Each option is declared once, as a field of `Options`.

The command, HTTP, gRPC, the client, jobs, the drone and the resume key all read `DECLARED`.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from unhaze.core.spectrum import MOST_BANDS
from unhaze.errors import InvalidOptionError

DEFAULT_MODEL, SPECTRAL_MODEL = "fast", "spectral"
_WITH_BANDS = ("tiff", "jp2", "j2k")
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


def _items(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _bands(value: Any) -> tuple[int, ...] | str:
    if isinstance(value, str) and value.strip().lower() == "all":
        return "all"
    bands = tuple(map(_whole, _items(value)))
    if not len(bands) == len(set(bands)) == 3 or 0 in bands:
        raise ValueError
    return bands


def _wavelengths(value: Any) -> tuple[float, ...]:
    centres = tuple(map(float, _items(value)))
    if not (any(centres) and len(centres) <= MOST_BANDS and all(c == 0 or 100 <= c < 1e5 for c in centres)):
        raise ValueError
    return centres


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
    bands: tuple[int, ...] | Literal["all"] | None = _option(
        None,
        "all corrects every reflective band of a multispectral file or capture. Three numbers from 1, such "
        "as 3,2,1, correct only those, as red, green and blue.",
        _bands,
        "all, or three different numbers from 1, such as 3,2,1",
        {"type": "string", "examples": ["all", "3,2,1"]},
        formats=_WITH_BANDS,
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
    wavelengths: tuple[float, ...] | None = _option(
        None,
        "With all bands: their centres in nm, where the file does not say. 0 leaves a band alone.",
        _wavelengths,
        "the centre of each band in nm, or 0, such as 475,560,668,842",
        {"type": "string", "examples": ["475,560,668,717,842"]},
        formats=_WITH_BANDS,
    )
    spectral_version: int | None = _option(
        None,
        "With all bands: a version of the spectral model other than its highest.",
        _whole,
        "a whole number",
        {"type": "integer", "minimum": 0},
        formats=_WITH_BANDS,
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
        if self.wavelengths and not self.every_band:
            raise InvalidOptionError("wavelengths are used only when bands is all")

    @property
    def every_band(self) -> bool:
        return self.bands == "all"

    @property
    def colours(self) -> tuple[int, ...] | None:
        """The bands that were named as red, green and blue."""
        return self.bands if isinstance(self.bands, tuple) else None

    def with_versions_of(self, other: "Options") -> "Options":
        return replace(self, version=other.version, spectral_version=other.spectral_version)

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
