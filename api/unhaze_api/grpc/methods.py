"""What each method of the protocol answers. Requests and responses are tritonclient's."""

import asyncio
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from tritonclient.grpc import model_config_pb2
from tritonclient.grpc import service_pb2 as pb

from unhaze.core.options import Options
from unhaze.errors import TemporaryError, UnhazeError
from unhaze.pipeline import Model
from unhaze_api.gateway import Gateway
from unhaze_api.grpc.tensors import INPUT, MAX_BATCH, OUTPUT, read_request, version_of, write_response

_PLATFORM = "unhaze"
_DIMS = [-1, -1, 3]


def server_live(gateway: Gateway) -> Any:
    return pb.ServerLiveResponse(live=True)


def server_ready(gateway: Gateway) -> Any:
    try:
        gateway.check_ready()
    except TemporaryError:
        return pb.ServerReadyResponse(ready=False)
    return pb.ServerReadyResponse(ready=True)


async def server_metadata(gateway: Gateway, request: Any) -> Any:
    extensions = ["model_configuration", "parameters"]
    return pb.ServerMetadataResponse(name="unhaze", version=version("unhaze"), extensions=extensions)


async def model_ready(gateway: Gateway, request: Any) -> Any:
    try:
        await asyncio.to_thread(gateway.models.activate, _options(request))
    except UnhazeError:
        return pb.ModelReadyResponse(ready=False)
    return pb.ModelReadyResponse(ready=True)


async def model_metadata(gateway: Gateway, request: Any) -> Any:
    model = await _model(gateway, request)
    versions = [model.version] if request.version else gateway.models.versions(model.name)
    tensor = {"datatype": "UINT8", "shape": [-1, *_DIMS]}
    return pb.ModelMetadataResponse(
        name=model.name,
        versions=map(str, versions),
        platform=_PLATFORM,
        inputs=[{"name": INPUT, **tensor}],
        outputs=[{"name": OUTPUT, **tensor}],
    )


async def model_config(gateway: Gateway, request: Any) -> Any:
    tensor = {"data_type": model_config_pb2.TYPE_UINT8, "dims": _DIMS}
    config = model_config_pb2.ModelConfig(
        name=(await _model(gateway, request)).name,
        platform=_PLATFORM,
        max_batch_size=MAX_BATCH,
        input=[{"name": INPUT, **tensor}],
        output=[{"name": OUTPUT, **tensor}],
    )
    return pb.ModelConfigResponse(config=config)


async def repository_index(gateway: Gateway, request: Any) -> Any:
    models = [
        {"name": model.name, "version": str(number), "state": "READY"}
        for model in gateway.models.defaults()
        for number in gateway.models.versions(model.name)
    ]
    return pb.RepositoryIndexResponse(models=models)


async def model_infer(gateway: Gateway, request: Any) -> Any:
    """A batch's pictures go one after another: it has one place in the queue, and so takes one core."""
    inference = read_request(request)
    options, outputs, reports = inference.options, [], []
    for picture in inference.pictures:
        output, report = await gateway.pictures.dehaze(picture, inference.name, options)
        used: Any = {"version" if report.model == options.model else "spectral_version": report.version}
        options = replace(options, **used)  # even if another is published meanwhile
        outputs.append(output)
        reports.append(report)
    return write_response(request, outputs, reports)


def _options(request: Any) -> Options:
    return Options(request.name, version=version_of(request.name, request.version))


async def _model(gateway: Gateway, request: Any) -> Model:
    return await asyncio.to_thread(gateway.models.resolve, _options(request))


PROBES = {"ServerLive": server_live, "ServerReady": server_ready}
"""Like /healthz and /readyz, these need no key."""
UNARY = {
    "ServerMetadata": server_metadata,
    "ModelReady": model_ready,
    "ModelMetadata": model_metadata,
    "ModelConfig": model_config,
    "RepositoryIndex": repository_index,
    "ModelInfer": model_infer,
}
