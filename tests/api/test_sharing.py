"""No caller, with or without a key, takes the gateway from the others."""

import random
import socket
import threading
from contextlib import ExitStack, suppress

import grpc
import pytest
from tritonclient.grpc import InferenceServerClient, service_pb2

from tests.support.gateway import ANN, BOB, KEYS, Gateway, answer, problem
from tests.support.pictures import hazy_jpeg
from tests.support.programs import require_program
from tests.support.servers import wait_for
from tests.support.tensors import files
from unhaze.batch.budget import BusyError
from unhaze_api.admission import Queue

HAZY = hazy_jpeg()
FORM = {"Content-Type": "multipart/form-data; boundary=x"}


@pytest.fixture(scope="module")
def server():
    """Default limits, in a process that cannot have more than 1,024 open files."""
    with Gateway([require_program("prlimit"), "--nofile=1024:1024"], api_keys=KEYS) as running:
        yield running


def depth(server, queue):
    return server.metric("unhaze_queue_depth", BOB, queue=queue)


def assert_serves(server, key):
    assert server.http.post("/v1/dehaze", content=HAZY, headers=key).is_success
    assert server.http.post("/v1/jobs", files={"files": ("a.txt", b"x")}, headers=key).is_success
    with InferenceServerClient(server.grpc_address) as client:
        assert client.infer("fast", files(HAZY), headers=key)


def is_closed(connection):
    """Waits for the other end to close it, for up to its timeout."""
    with connection, suppress(ConnectionError):
        while connection.recv(4096):
            pass
    return True


def test_bytes_that_are_declared_but_not_sent_take_no_memory_from_anyone(server):
    with server.begin("POST", "/v1/dehaze", 1024**3, **ANN):
        wait_for(lambda: depth(server, "pictures") == 1)
        assert_serves(server, BOB)
        assert_serves(server, ANN)


@pytest.mark.parametrize(("path", "queue"), [("/v1/dehaze", "pictures"), ("/v1/jobs", "transfers")])
def test_idle_uploads_take_only_their_names_share(server, path, queue):
    wait_for(lambda: not depth(server, queue))
    with ExitStack() as held:
        for _ in range(32):
            held.enter_context(server.begin("POST", path, 1000, **ANN, **FORM))
        wait_for(lambda: depth(server, queue) >= 24)
        assert problem(answer(server.begin("POST", path, 1000, **ANN, **FORM))) == (503, "busy")
        assert_serves(server, BOB)


@pytest.mark.parametrize(("method", "queue"), [("ModelInfer", "pictures"), ("ModelStreamInfer", "streams")])
def test_idle_grpc_calls_take_only_their_names_share(server, method, queue):
    wait_for(lambda: not depth(server, queue))
    over = threading.Event()
    with grpc.insecure_channel(server.grpc_address) as channel, ExitStack() as held:
        held.callback(over.set)
        call = channel.stream_stream(f"/inference.GRPCInferenceService/{method}")
        idle = [call(iter(over.wait, True), metadata=list(ANN.items())) for _ in range(32)]
        wait_for(lambda: sum(each.done() for each in idle) == 8)
        assert {each.code() for each in idle if each.done()} == {grpc.StatusCode.UNAVAILABLE}
        assert_serves(server, BOB)
        tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": [HAZY]}}
        request = service_pb2.ModelInferRequest(model_name="fast", inputs=[tensor]).SerializeToString()
        (reply,) = call(iter([request]), metadata=list(BOB.items()))
        assert b"dehazed" in reply


def test_a_probe_with_no_key_is_answered_without_waiting_for_its_message(server):
    over = threading.Event()
    with grpc.insecure_channel(server.grpc_address) as channel, ExitStack() as held:
        held.callback(over.set)
        reply = channel.stream_unary("/inference.GRPCInferenceService/ServerLive")(iter(over.wait, True), 20)
        assert service_pb2.ServerLiveResponse.FromString(reply).live


@pytest.mark.parametrize("flooded", ["http", "grpc"])
def test_silent_connections_stop_neither_health_checks_nor_a_request_in_progress(server, flooded):
    port = server.port if flooded == "http" else server.settings["grpc_port"]
    wait_for(lambda: not depth(server, "pictures"))
    with ExitStack() as held:
        upload = server.begin("POST", "/v1/dehaze", len(HAZY), HAZY[:10], **BOB)
        wait_for(lambda: depth(server, "pictures"))
        for _ in range(1100):
            held.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))
        assert answer(server.begin("GET", "/healthz", 0)).is_success
        upload.sendall(HAZY[10:])
        assert answer(upload).is_success
        assert answer(server.begin("POST", "/v1/dehaze", len(HAZY), HAZY, **ANN)).is_success
    with InferenceServerClient(server.grpc_address) as client:
        wait_for(lambda: _is_live(client), interval=0.2)


def _is_live(client):
    with suppress(Exception):
        return client.is_server_live()


def test_a_connection_that_never_finishes_its_headers_is_closed():
    with Gateway(stall_seconds=1) as server:
        silent, begun, second, to_grpc = (
            socket.create_connection(("127.0.0.1", port), timeout=30)
            for port in [server.port] * 3 + [server.settings["grpc_port"]]
        )
        begun.sendall(b"GET /healthz HTTP/1.1\r\nHo")
        second.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert second.recv(12) == b"HTTP/1.1 200"
        second.sendall(b"GET /")
        assert all(map(is_closed, [silent, begun, second, to_grpc]))


def test_headers_without_end_are_refused(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nPadding: ")
        with pytest.raises(ConnectionError):
            for _ in range(500):
                connection.sendall(b"x" * 64 * 1024)


@pytest.mark.parametrize("names", [1, 2, 5, 40])
def test_whatever_the_others_hold_a_name_gets_in_and_the_queue_stays_bounded(names):
    chance, queue, held = random.Random(names), Queue("pictures", names, 32, 4000), []
    for _ in range(3000):
        name, size = (
            str(min(chance.randrange(names), chance.randrange(names))),
            chance.choice([1, 25, 300, 4000]),
        )
        is_modest = names > 1 and size <= 25 and all(place.name != name for place, _ in held)
        try:
            with ExitStack() as stack:
                place = stack.enter_context(queue.admit(name))
                queue.grow(place, size)
                held.append((place, stack.pop_all()))
        except BusyError:
            assert not is_modest
        assert len(held) <= (32 if names == 1 else 32 + max(8, names))
        assert sum(place.size for place, _ in held) <= (4000 if names == 1 else 4000 * 1.5)
        if held and chance.random() < 0.3:
            held.pop(chance.randrange(len(held)))[1].close()
