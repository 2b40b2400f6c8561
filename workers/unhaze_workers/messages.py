"""Values as they pass between processes: a line of JSON, then the raw bytes of any pictures and arrays.

The encoding follows from the values' type annotations, so a new field needs no change here. Decoding builds
only the type that the receiver asks for, and nothing in a message names code.
"""

import dataclasses
import inspect
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar, cast

import numpy as np
from pydantic import ConfigDict, TypeAdapter
from pydantic_core import to_jsonable_python

from unhaze import errors
from unhaze.storage import LocalStorage, Storage, is_s3, open_storage

T = TypeVar("T")
Buffers = list[bytes | memoryview]

_ALIGNMENT = 16  # so that arrays can be used where they lie
_NUMBER_TYPE = re.compile(r"[<>|][biuf][1248]")
_FOLDER_KEYWORDS = inspect.getfullargspec(LocalStorage).kwonlyargs
_ERRORS = {
    each.code: each
    for each in vars(errors).values()
    if isinstance(each, type) and issubclass(each, errors.UnhazeError)
}


class MessageError(errors.TemporaryError):
    """Temporary, because that is how it looks while one side is being upgraded."""

    code = "bad_message"


@dataclass(frozen=True)
class Failure:
    """An error. `codes` has its own code and then those of its bases, of which a receiver knows some."""

    codes: tuple[str, ...]
    message: str
    retry_after: float = 0

    @classmethod
    def of(cls, error: errors.UnhazeError) -> "Failure":
        bases = (base.code for base in type(error).__mro__ if issubclass(base, errors.UnhazeError))
        return cls((error.code, *bases), str(error), getattr(error, "retry_after", 0))

    def error(self) -> errors.UnhazeError:
        kind = next((_ERRORS[code] for code in self.codes if code in _ERRORS), errors.UnhazeError)
        error = kind(self.message)
        vars(error).update(code=self.codes[0], retry_after=self.retry_after)
        return error


def encode(value: object) -> Buffers:
    """A dataclass, as buffers to send one after another. Its pictures and arrays are not copied."""
    parts: Buffers = []

    def attach(data: bytes | memoryview) -> list[int]:
        start = sum(map(len, parts))
        parts.extend([data, bytes(-len(data) % _ALIGNMENT)])
        return [start, start + len(data)]

    def describe(leaf: object) -> object:
        if dataclasses.is_dataclass(leaf):
            # Defaults are left out, so that a release which lacks a field refuses only messages that use it.
            given = ((each, getattr(leaf, each.name)) for each in dataclasses.fields(leaf))
            return {each.name: part for each, part in given if not _is_default(part, each.default)}
        if isinstance(leaf, bytes):
            return {"$bytes": attach(leaf)}
        if isinstance(leaf, np.ndarray):
            data = np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data
            return {"$array": attach(data), "dtype": leaf.dtype.str, "shape": leaf.shape}
        if isinstance(leaf, Storage):
            keywords = _FOLDER_KEYWORDS if isinstance(leaf, LocalStorage) else []
            return {"$storage": leaf.location} | {name: getattr(leaf, name) for name in keywords}
        if isinstance(leaf, np.generic):
            return leaf.item()
        return to_jsonable_python(leaf)

    line = json.dumps({"kind": type(value).__name__, "fields": value}, default=describe).encode()
    return [line + b" " * (-(len(line) + 1) % _ALIGNMENT) + b"\n", *filter(len, parts)]


def decode(
    message: bytes,
    *kinds: type[T],
    check_location: Callable[[str], None] = lambda _: None,
    unknown_fields: Literal["forbid", "ignore"] = "forbid",
) -> T:
    """The value in a message, which must be one of `kinds`. Its arrays are read-only views of `message`.

    `check_location` sees the true location of each storage, and may refuse it. Raises MessageError.
    """
    start = message.find(b"\n") + 1
    parts = memoryview(message)[start:]

    def part(span: list[int]) -> memoryview:
        first, end = span
        if not 0 <= first <= end <= len(parts):
            raise ValueError("a part lies outside the message")
        return parts[first:end]

    def revive(fields: dict[str, Any]) -> object:
        if "$bytes" in fields:
            return bytes(part(fields["$bytes"]))
        if "$array" in fields and _NUMBER_TYPE.fullmatch(fields["dtype"]):
            return np.frombuffer(part(fields["$array"]), fields["dtype"]).reshape(fields["shape"])
        if "$storage" in fields:
            location = fields.pop("$storage")
            storage = open_storage(location) if is_s3(location) else LocalStorage(location, **fields)
            check_location(storage.location)
            return storage
        return fields

    try:
        found = json.loads(message[:start], object_hook=revive)
        kind: Any = {each.__name__: each for each in kinds}[found["kind"]]
        return _adapter(kind, unknown_fields).validate_python([found["fields"]])[0]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise MessageError("a message cannot be read: run the same release of unhaze everywhere") from error


def decode_result(message: bytes, *kinds: type[T]) -> T:
    """As `decode`, for an answer: a Failure is raised, and what a later release has added is left out."""
    result = decode(message, Failure, *kinds, unknown_fields="ignore")
    if isinstance(result, Failure):
        raise result.error()
    return cast(T, result)


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


@cache
def _adapter(kind: Any, unknown_fields: Literal["forbid", "ignore"]) -> TypeAdapter[list[Any]]:
    # In a list, since pydantic takes no configuration for a bare dataclass.
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True, extra=unknown_fields))
