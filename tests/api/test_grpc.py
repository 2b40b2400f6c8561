"""An unmodified tritonclient against a real gateway."""

import queue
import random
import threading

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tests.support.gateway import Gateway, problem
from tests.support.models import write_model
from tests.support.pictures import encode, hazy_jpeg, hazy_picture
from tests.support.servers import wait_for
from tests.support.tensors import files, pixels
from unhaze.core.options import Options
from unhaze.errors import InputError
from unhaze_api.grpc import tensors

HAZY = hazy_jpeg()
SECRET = "a-secret-of-enough-length"
KEY = {"authorization": f"Bearer {SECRET}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = write_model(write_model(tmp_path_factory.mktemp("models"), gain=1.5), version=2)
    with Gateway(model_repository=write_model(repository, "broken", gain=np.nan)) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(server.grpc_address) as connected:
        yield connected


@pytest.fixture(scope="module")
def guarded(fixed_repository):
    limits = {"max_bytes": 1_000_000, "max_pixels": 100_000, "queue_pictures": 1, "stall_seconds": 0.2}
    with (
        Gateway(model_repository=fixed_repository, api_keys=f"ann:{SECRET}", **limits) as running,
        triton.InferenceServerClient(running.grpc_address) as connected,
    ):
        yield running, connected


def failure(call, *arguments, **keywords):
    """The status and our code."""
    with pytest.raises(InferenceServerException) as caught:
        call(*arguments, **keywords)
    return caught.value.status().removeprefix("StatusCode."), caught.value.message().partition(":")[0]


def open_call(channel, messages):
    """ModelInfer as a stream, so that a test can hold back its message or send any bytes."""
    method = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer")
    return method.future(messages, metadata=list(KEY.items()))


def test_the_server_describes_itself_and_its_models(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata().name == "unhaze"
    assert client.is_model_ready("fast") and client.is_model_ready("fast", "1")
    assert not any(client.is_model_ready(*model) for model in [("fast", "3"), ("slow",), ("broken",)])
    assert client.get_model_metadata("fast").versions == ["1", "2"]
    assert client.get_model_config("fast").config.output[0].dims == [-1, -1, 3]
    index = {(model.name, model.version) for model in client.get_model_repository_index().models}
    assert index == {("fast", "1"), ("fast", "2"), ("broken", "1")}
    assert failure(client.get_model_metadata, "slow") == ("NOT_FOUND", "unknown_model")
    assert failure(client.load_model, "fast")[0] == "UNIMPLEMENTED"


@pytest.mark.parametrize("strength", [0.5, "0.5", 0, 1])
def test_a_batch_of_pixels_gives_what_the_library_does(client, fixed_dehazer, strength):
    batch = [hazy_picture(seed=seed) for seed in range(3)]
    result = client.infer("fast", pixels(*batch), request_id="seven", parameters={"strength": strength})
    wanted = [fixed_dehazer.process_array(picture, Options(strength=float(strength))) for picture in batch]
    assert np.array_equal(result.as_numpy("dehazed"), wanted)
    assert (result.get_response().id, result.get_response().model_version) == ("seven", "2")


@pytest.mark.parametrize("strength", [1, 0])
def test_pixels_come_with_the_librarys_report(client, fixed_dehazer, strength):
    picture = hazy_picture()
    told = client.infer("fast", pixels(picture), parameters={"strength": strength}).get_response().parameters
    _, report = fixed_dehazer.process_pixels(picture, Options(strength=strength))
    assert told["outcome_0"].string_param == ("dehazed" if strength else "copied")
    assert told["reason_0"].string_param == ("" if strength else "zero_strength")
    assert told["haze_level_0"].double_param == (report.haze_level or 0)


def test_files_come_back_as_from_rest(server, client):
    grey = encode(hazy_picture()[..., 0], "PNG")
    result = client.infer("fast", files(HAZY, grey), model_version="1")
    rest = server.http.post("/v1/dehaze", params={"version": 1}, content=HAZY)
    assert result.as_numpy("dehazed").tolist() == [[rest.content], [grey]]
    told = result.get_response().parameters
    assert (told["outcome_0"].string_param, told["reason_1"].string_param) == ("dehazed", "greyscale")
    assert told["haze_level_0"].double_param == float(rest.headers["Unhaze-Haze-Level"])


def test_a_50_megapixel_frame_fits(client, fixed_dehazer):
    frame = np.tile(hazy_picture(512, 512), (12, 16, 1))
    result = client.infer("fast", pixels(frame)).as_numpy("dehazed")[0]
    assert np.array_equal(result, fixed_dehazer.process_array(frame))


def test_typed_contents_do_as_well_as_raw_ones(server, fixed_dehazer):
    picture = hazy_picture(40, 30)
    with grpc.insecure_channel(server.grpc_address) as channel:

        def infer(**tensor):
            request = service_pb2.ModelInferRequest(model_name="fast", inputs=[{"name": "image", **tensor}])
            return (
                service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request).raw_output_contents[0]
            )

        output = infer(datatype="UINT8", shape=[1, 30, 40, 3], contents={"uint_contents": picture.ravel()})
        assert output == fixed_dehazer.process_array(picture).tobytes()
        assert infer(datatype="BYTES", shape=[1], contents={"bytes_contents": [HAZY]})[4:6] == b"\xff\xd8"


@pytest.mark.parametrize(
    ("change", "wanted"),
    [
        ({"model_name": "slow" * 5000}, ("NOT_FOUND", "unknown_model")),
        ({"model_version": "latest"}, ("NOT_FOUND", "unknown_model")),
        ({"model_name": "broken"}, ("INTERNAL", "model_output_invalid")),
        ({"inputs": files(HAZY[:2000])}, ("INVALID_ARGUMENT", "truncated_file")),
        ({"inputs": files(*[HAZY] * 9)}, ("INVALID_ARGUMENT", "invalid_request")),
        ({"inputs": pixels(hazy_picture()[..., :2])}, ("INVALID_ARGUMENT", "invalid_request")),
        ({"outputs": [triton.InferRequestedOutput("gain")]}, ("INVALID_ARGUMENT", "invalid_request")),
        ({"parameters": {"strenght": 0.5}}, ("INVALID_ARGUMENT", "invalid_request")),
        ({"parameters": {"strength": 2}}, ("INVALID_ARGUMENT", "invalid_option")),
    ],
)
def test_a_fault_has_its_status_and_code(client, change, wanted):
    assert failure(client.infer, **{"model_name": "fast", "inputs": files(HAZY)} | change) == wanted


def test_a_stream_answers_in_order_and_outlives_a_bad_request(server):
    answers = queue.Queue()
    with triton.InferenceServerClient(server.grpc_address) as client:
        client.start_stream(lambda result, error: answers.put(error or result))
        for number, data in enumerate([HAZY, b"not a picture", HAZY]):
            client.async_stream_infer("fast", files(data), request_id=str(number))
        first, second, third = (answers.get(timeout=30) for _ in range(3))
    assert [answer.get_response().id for answer in (first, third)] == ["0", "2"]
    assert second.message().startswith("unknown_format")
    assert third.as_numpy("dehazed")[0, 0] == server.http.post("/v1/dehaze", content=HAZY).content


def test_only_the_probes_work_without_a_key(guarded):
    server, client = guarded
    assert client.is_server_live() and client.is_server_ready()
    refused = ("UNAUTHENTICATED", "unauthorized")
    assert failure(client.get_model_repository_index) == refused
    assert failure(client.infer, "fast", files(HAZY), headers={"authorization": "Bearer wrong"}) == refused
    answers = queue.Queue()
    client.start_stream(lambda result, error: answers.put(error))
    assert answers.get(timeout=30).status() == "StatusCode.UNAUTHENTICATED"
    client.stop_stream()
    client.infer("fast", files(HAZY), headers=KEY | {"x-request-id": "mine"})
    line = wait_for(lambda: [line for line in server.log() if line.get("request_id") == "mine"])[0]
    assert (line["method"], line["caller"]) == ("ModelInfer", "ann")
    assert server.metric("unhaze_requests_total", KEY, transport="grpc", status="UNAUTHENTICATED") == 3
    assert SECRET not in server.output()


def test_too_many_pixels_or_bytes_are_refused(guarded):
    _, client = guarded
    wide = hazy_picture(500, 240)
    for inputs in pixels(wide), files(encode(wide)):
        assert failure(client.infer, "fast", inputs, headers=KEY) == ("RESOURCE_EXHAUSTED", "too_large")
    assert failure(client.infer, "fast", files(bytes(2_000_000)), headers=KEY)[0] == "RESOURCE_EXHAUSTED"


@pytest.mark.parametrize("ending", ["stalls", "hangs up"])
def test_a_call_holds_a_place_in_rests_queue_until_it(guarded, ending):
    server, client = guarded
    over = threading.Event()
    with grpc.insecure_channel(server.grpc_address) as channel:
        call = open_call(channel, iter(over.wait, True))
        try:
            wait_for(lambda: server.metric("unhaze_queue_depth", KEY, queue="pictures"))
            assert failure(client.infer, "fast", files(HAZY), headers=KEY) == ("UNAVAILABLE", "busy")
            assert problem(server.http.post("/v1/dehaze", content=HAZY, headers=KEY)) == (503, "busy")
            assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED if ending == "stalls" else call.cancel()
        finally:
            over.set()
    wait_for(lambda: not server.metric("unhaze_queue_depth", KEY, queue="pictures"))
    assert client.infer("fast", files(HAZY), headers=KEY)


def test_bytes_that_are_no_message_are_the_callers_fault(guarded):
    with grpc.insecure_channel(guarded[0].grpc_address) as channel:
        assert open_call(channel, iter([b"\xff\xff"])).code() == grpc.StatusCode.INVALID_ARGUMENT


def test_any_tensor_is_read_whole_or_refused():
    chance, read = random.Random(0), 0
    for _ in range(5000):
        shape = chance.choices([-1, 0, 1, 1, 1, 2, 3, 3, 2**40], k=chance.choice([0, 1, 2, 4]))
        raw = bytes(chance.choices([0, 0, 0, 0, 1, 2], k=chance.choice([0, 3, 4, 5, 6, 9])))
        tensor = {"name": "image", "datatype": chance.choice(["UINT8", "BYTES", "FP32"]), "shape": shape}
        try:
            pictures = tensors.read_request(
                service_pb2.ModelInferRequest(inputs=[tensor], raw_input_contents=[raw])
            ).pictures
        except InputError:
            continue
        read += 1
        assert len(pictures) == shape[0]
        assert sum(len(p) + 4 if isinstance(p, bytes) else p.size for p in pictures) == len(raw)
    assert read > 10


def test_a_stop_lets_an_open_call_finish(fixed_repository):
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": [HAZY]}}
    messages = queue.Queue()
    with (
        Gateway(model_repository=fixed_repository) as server,
        grpc.insecure_channel(server.grpc_address) as channel,
    ):
        call = open_call(channel, iter(messages.get, None))
        wait_for(lambda: server.metric("unhaze_queue_depth", queue="pictures"))
        process = server.terminate()
        with (
            triton.InferenceServerClient(server.grpc_address) as late,
            pytest.raises(InferenceServerException),
        ):
            wait_for(lambda: not late.is_server_live())
        messages.put(service_pb2.ModelInferRequest(model_name="fast", inputs=[tensor]).SerializeToString())
        messages.put(None)
        assert service_pb2.ModelInferResponse.FromString(call.result(30)).model_version == "1"
        assert process.wait(30) == 0
