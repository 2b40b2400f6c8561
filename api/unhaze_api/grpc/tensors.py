"""Reads an inference request, and writes its response. Every fault of a request is an InputError."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tritonclient.grpc import service_pb2 as pb

from unhaze.core.options import DECLARED, Options
from unhaze.core.report import Report
from unhaze.errors import UnknownModelError
from unhaze_api.errors import InvalidRequestError

INPUT, OUTPUT = "image", "dehazed"
MAX_BATCH = 8  # as in the model repository

_LENGTH_BYTES = 4
# tritonclient sends these for arguments of its own. They change no result.
_IGNORED = {"priority", "timeout", "triton_enable_empty_final_response"}
# The protocol has fields of its own for the model and its version.
_OPTIONS = [
    name for name, option in DECLARED.items() if not option.batch_only and name not in ("model", "version")
]


@dataclass(frozen=True)
class Inference:
    """`pictures` are encoded files, or H × W × 3 arrays of uint8."""

    options: Options
    name: str
    pictures: list[Any]


def version_of(name: str, version: str) -> int | None:
    """Raises UnknownModelError."""
    if len(name) > DECLARED["model"].schema["maxLength"]:
        raise UnknownModelError(f"there is no model {name!r:.100}")
    if version and not (version.isdecimal() and len(version) < 20):
        raise UnknownModelError(f"model {name} has no version {version!r}: a version is a whole number")
    return int(version) if version else None


def read_request(request: Any) -> Inference:
    if [tensor.name for tensor in request.inputs] != [INPUT] or len(request.raw_input_contents) > 1:
        raise InvalidRequestError(f"a model takes one input, named {INPUT!r}")
    if any(output.name != OUTPUT or output.parameters for output in request.outputs):
        raise InvalidRequestError(f"a model gives one output, named {OUTPUT!r}, which takes no parameters")
    options, name = _parameters(request)
    tensor = request.inputs[0]
    raw = request.raw_input_contents[0] if request.raw_input_contents else None
    if not (tensor.shape and 1 <= tensor.shape[0] <= MAX_BATCH):
        raise InvalidRequestError(f"the shape must begin with the batch's size, from 1 to {MAX_BATCH}")
    if tensor.datatype == "UINT8":
        return Inference(options, name, _arrays(tensor, raw))
    if tensor.datatype == "BYTES":
        return Inference(options, name, _files(tensor, raw))
    raise InvalidRequestError(f"{INPUT!r} must be UINT8 pixels or BYTES files, not {tensor.datatype!r}")


def _parameters(request: Any) -> tuple[Options, str]:
    given = {key: value for key, entry in request.parameters.items() for _, value in entry.ListFields()}
    name = str(given.pop("name", "the picture"))[:255]
    # A misspelt option must not quietly give a result made with the default.
    if unknown := given.keys() - _IGNORED - {*_OPTIONS}:
        raise InvalidRequestError(
            f"there is no parameter {min(unknown)!r}: use {', '.join(_OPTIONS)} or name"
        )
    model = {"model": request.model_name, "version": version_of(request.model_name, request.model_version)}
    return Options.parse({option: given.get(option) for option in _OPTIONS} | model), name


def _arrays(tensor: Any, raw: bytes | None) -> list[np.ndarray]:
    shape = list(tensor.shape)
    if len(shape) != 4 or shape[3] != 3 or min(shape) < 1:
        raise InvalidRequestError(f"UINT8 pixels must have the shape batch × H × W × 3, not {shape[:8]}")
    if raw is None:
        try:
            raw = bytes(tensor.contents.uint_contents)
        except ValueError:
            raise InvalidRequestError("UINT8 pixels must be from 0 to 255") from None
    if len(raw) != math.prod(shape):
        raise InvalidRequestError(f"the shape {shape} needs {math.prod(shape):,} bytes, not {len(raw):,}")
    return list(np.frombuffer(raw, np.uint8).reshape(shape))


def _files(tensor: Any, raw: bytes | None) -> list[bytes]:
    count, *rest = tensor.shape
    if rest not in ([], [1]):
        raise InvalidRequestError("BYTES files must have the shape batch × 1")
    files, start = list(tensor.contents.bytes_contents) if raw is None else [], 0
    while raw and start < len(raw) and len(files) < count:
        body = start + _LENGTH_BYTES
        start = body + int.from_bytes(raw[start:body], "little")
        files.append(raw[body:start])
    if len(files) != count or start != len(raw or b""):
        raise InvalidRequestError(
            f"expected {count} of BYTES, each after its length in 4 little-endian bytes"
        )
    return files


def write_response(request: Any, outputs: Sequence[bytes | np.ndarray], reports: Sequence[Report]) -> Any:
    """The output has the input's type and shape. A report's keys end in its picture's place in the batch."""
    given = request.inputs[0]
    response = pb.ModelInferResponse(
        model_name=request.model_name,
        model_version=str(reports[0].version),
        id=request.id,
        outputs=[{"name": OUTPUT, "datatype": given.datatype, "shape": given.shape}],
    )
    pieces: list[bytes | memoryview] = []
    for place, (output, report) in enumerate(zip(outputs, reports, strict=True)):
        if isinstance(output, np.ndarray):
            pieces.append(np.ascontiguousarray(output).data)
        else:
            pieces += [len(output).to_bytes(_LENGTH_BYTES, "little"), output]
        response.parameters[f"outcome_{place}"].string_param = report.outcome
        response.parameters[f"haze_level_{place}"].double_param = report.haze_level or 0
        if report.reason:
            response.parameters[f"reason_{place}"].string_param = report.reason.value
        if report.confidence is not None:
            response.parameters[f"confidence_{place}"].double_param = report.confidence
        if report.warnings:
            response.parameters[f"warnings_{place}"].string_param = json.dumps(report.warnings)
    response.raw_output_contents.append(b"".join(pieces))
    return response
