"""What happens around every call: its key, its place in the queue, errors, one log line and its metrics."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode
from grpc.aio import ServicerContext
from tritonclient.grpc import service_pb2 as pb

from unhaze.errors import InputError, TemporaryError, UnhazeError
from unhaze_api.admission import Queue
from unhaze_api.errors import BadRequestError, StalledError
from unhaze_api.gateway import Gateway
from unhaze_api.grpc import methods
from unhaze_workers import logs

log = logging.getLogger("unhaze_api.requests")

SERVICE = "inference.GRPCInferenceService"
# gRPC shows no progress within a message, so a whole one gets this many of UNHAZE_STALL_SECONDS.
STALLS_PER_MESSAGE = 10
_MAX_DETAIL = 500  # it travels in a trailer, which clients limit to 8 KB

# Other codes go by their kind: bad input, a temporary failure, or otherwise INTERNAL.
_STATUSES = {
    "unauthorized": StatusCode.UNAUTHENTICATED,
    "unknown_model": StatusCode.NOT_FOUND,
    "too_large": StatusCode.RESOURCE_EXHAUSTED,
    "stalled": StatusCode.DEADLINE_EXCEEDED,
}


@dataclass
class _Outcome:
    status: StatusCode = StatusCode.OK
    code: str | None = None
    detail: str = ""
    caller: str | None = None


class Calls:
    """Every method is registered as a stream, which is the same on the wire.

    For a unary method gRPC would read the whole message, of up to a gigabyte, before its key was seen.
    """

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._streams = Queue("streams", len(gateway.keys.names), gateway.settings.queue_pictures)
        gateway.metrics.watch_queue("streams", self._streams.depth_and_age)

    def handler(self) -> grpc.GenericRpcHandler:
        handlers = {method: partial(self._unary, method) for method in methods.UNARY}
        handlers |= {method: partial(self._probe, method) for method in methods.PROBES}
        handlers["ModelStreamInfer"] = partial(self._stream, "ModelStreamInfer")
        return grpc.method_handlers_generic_handler(
            SERVICE, {method: grpc.stream_stream_rpc_method_handler(run) for method, run in handlers.items()}
        )

    async def _probe(self, method: str, _: object, context: ServicerContext) -> None:
        """Its message is empty, and is not read: a caller with no key could send a gigabyte, or nothing."""
        with self._answering(method, context):
            await self._promptly(context.write(methods.PROBES[method](self._gateway).SerializeToString()))

    async def _unary(self, method: str, _: object, context: ServicerContext) -> None:
        queue = self._gateway.pictures.queue
        with self._answering(method, context) as outcome, ExitStack() as held:
            outcome.caller = self._authenticate(context)
            place = held.enter_context(queue.admit(outcome.caller)) if method == "ModelInfer" else None
            data = await self._promptly(context.read())
            if data is grpc.aio.EOF:
                raise BadRequestError("the call has no whole message, or one over the limit of bytes")
            if place:
                queue.grow(place, len(data))
            request = _parse(f"{method}Request", data)
            del data
            response = await methods.UNARY[method](self._gateway, request)
            await self._promptly(context.write(response.SerializeToString()))

    async def _stream(self, method: str, _: object, context: ServicerContext) -> None:
        """Answers in order. As in Triton, a request that fails is told so, and the stream goes on."""
        with self._answering(method, context) as stream:
            stream.caller = self._authenticate(context)
            with self._streams.admit(stream.caller):
                while (data := await context.read()) is not grpc.aio.EOF:
                    await self._streamed(data, context, stream.caller)

    async def _streamed(self, data: bytes, context: ServicerContext, caller: str) -> None:
        reply, queue = pb.ModelStreamInferResponse(), self._gateway.pictures.queue
        with ExitStack() as held:
            with self._recording("ModelStreamInfer request") as outcome:
                outcome.caller = caller
                request = _parse("ModelInferRequest", data)
                reply.infer_response.id = request.id
                queue.grow(held.enter_context(queue.admit(caller)), len(data))
                reply.infer_response.CopyFrom(await methods.model_infer(self._gateway, request))
            reply.error_message = outcome.detail
            reply.infer_response.parameters["triton_final_response"].bool_param = True
            await self._promptly(context.write(reply.SerializeToString()))

    def _authenticate(self, context: ServicerContext) -> str:
        return self._gateway.keys.authenticate(_header(context, "authorization")).name

    async def _promptly(self, transfer: Awaitable[Any]) -> Any:
        seconds = self._gateway.settings.stall_seconds * STALLS_PER_MESSAGE
        try:
            return await asyncio.wait_for(transfer, seconds)
        except asyncio.TimeoutError:
            raise StalledError(f"a message took more than {seconds:g} s to transfer") from None
        except grpc.aio.InternalError:  # the caller left while it was being answered
            raise asyncio.CancelledError from None

    @contextmanager
    def _answering(self, method: str, context: ServicerContext) -> Iterator[_Outcome]:
        """Ends the call with the status of whatever the block raised."""
        request_id = logs.begin_request(_header(context, "x-request-id"))
        with self._recording(method) as outcome:
            yield outcome
        context.set_trailing_metadata([("x-request-id", request_id)])
        context.set_code(outcome.status)
        context.set_details(outcome.detail)

    @contextmanager
    def _recording(self, method: str) -> Iterator[_Outcome]:
        """The one place where an error becomes a status. The error goes no further."""
        began, outcome, metrics = time.perf_counter(), _Outcome(), self._gateway.metrics
        try:
            yield outcome
        except asyncio.CancelledError:
            outcome.status = StatusCode.CANCELLED
            raise
        except Exception as error:
            outcome.status, outcome.code, detail = _describe(error)
            outcome.detail = f"{outcome.code}: {detail[:_MAX_DETAIL]}"
            metrics.record_failure("request", outcome.code)
            if outcome.status == StatusCode.INTERNAL:
                log.error("%s", error, exc_info=not isinstance(error, UnhazeError))
        finally:
            seconds = time.perf_counter() - began
            metrics.record_request("grpc", method, outcome.status.name, seconds)
            facts = {"method": method, "status": outcome.status.name, "code": outcome.code}
            facts |= {"caller": outcome.caller}
            level = logging.DEBUG if method in methods.PROBES and not outcome.code else logging.INFO
            log.log(level, "request", extra=facts | {"seconds": round(seconds, 4)})


def _describe(error: Exception) -> tuple[StatusCode, str, str]:
    if not isinstance(error, UnhazeError):
        return StatusCode.INTERNAL, "internal_error", "the server failed: its log has the cause"
    usual = StatusCode.UNAVAILABLE if isinstance(error, TemporaryError) else StatusCode.INTERNAL
    usual = StatusCode.INVALID_ARGUMENT if isinstance(error, InputError) else usual
    return _STATUSES.get(error.code, usual), error.code, str(error)


def _header(context: ServicerContext, name: str) -> str | None:
    return next((str(value) for key, value in context.invocation_metadata() or () if key == name), None)


def _parse(kind: str, data: bytes) -> Any:
    try:
        return getattr(pb, kind).FromString(data)
    except DecodeError:
        raise BadRequestError(f"the message is not a {kind}") from None
