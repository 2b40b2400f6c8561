import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.gateway import Gateway, answer, problem
from tests.support.pictures import hazy_jpeg
from tests.support.servers import wait_for

SMALL = hazy_jpeg()
PLACES = 4


@pytest.fixture(scope="module")
def small_gateway():
    limits = {"max_bytes": 5_000_000, "max_pixels": 7_000_000, "queue_bytes": 8_000_000}
    with Gateway(workers=1, queue_pictures=PLACES, stall_seconds=2, max_transfers=1, **limits) as running:
        yield running


def wait_for_depth(gateway, depth):
    wait_for(lambda: gateway.metric("unhaze_queue_depth", queue="pictures") == depth)


def test_ten_times_capacity_with_some_clients_hanging_up(small_gateway):
    gateway, picture = small_gateway, hazy_jpeg(3000, 2000)
    expected = gateway.http.post("/v1/dehaze", content=picture).content

    def call(number):
        if number % 4 == 0:  # these leave, half of them in mid-upload and half while they wait
            sent = picture if number % 8 else picture[:1000]
            return gateway.begin("POST", "/v1/dehaze", len(picture), sent).close()
        return gateway.http.post("/v1/dehaze", content=picture)

    with ThreadPoolExecutor(10 * PLACES) as pool:
        calls = [pool.submit(call, number) for number in range(30 * PLACES)]
        while not all(call.done() for call in calls):
            assert gateway.http.get("/healthz").is_success
            assert gateway.http.get("/readyz").is_success
    responses = [call.result() for call in calls if call.result()]
    served = [response for response in responses if response.is_success]
    refused = [response for response in responses if not response.is_success]
    assert {response.content for response in served} == {expected}
    assert {(*problem(response), response.headers["Retry-After"]) for response in refused} == {
        (503, "busy", "1")
    }
    wait_for_depth(gateway, 0)
    assert gateway.http.post("/v1/dehaze", content=picture).content == expected
    assert not [line for line in gateway.log() if "exception" in line]


def test_a_full_queue_refuses_before_any_of_the_body_is_sent(small_gateway):
    held = [small_gateway.begin("POST", "/v1/dehaze", len(SMALL)) for _ in range(PLACES)]
    wait_for_depth(small_gateway, PLACES)
    assert small_gateway.metric("unhaze_queue_age_seconds", queue="pictures") > 0
    assert problem(answer(small_gateway.begin("POST", "/v1/dehaze", len(SMALL)))) == (503, "busy")
    for connection in held:
        connection.sendall(SMALL)
        assert answer(connection).is_success
    wait_for_depth(small_gateway, 0)


def test_bodies_are_counted_against_the_queues_memory(small_gateway):
    with small_gateway.begin("POST", "/v1/dehaze", 5_000_000, bytes(4_900_000)):
        wait_for(lambda: small_gateway.http.post("/v1/dehaze", content=bytes(4_000_000)).status_code == 503)
        assert problem(answer(small_gateway.begin("POST", "/v1/dehaze", 4_000_000))) == (503, "busy")
        undeclared = small_gateway.http.post("/v1/dehaze", content=[bytes(1_000_000)] * 4)
        assert problem(undeclared) == (503, "busy")
        assert small_gateway.http.post("/v1/dehaze", content=SMALL).is_success
    wait_for_depth(small_gateway, 0)


def test_too_many_bytes_are_refused_before_they_are_read(small_gateway):
    assert problem(answer(small_gateway.begin("POST", "/v1/dehaze", 10**12))) == (413, "too_large")
    undeclared = small_gateway.http.post("/v1/dehaze", content=[bytes(1_000_000)] * 6)
    assert problem(undeclared) == (413, "too_large")


def test_too_many_pixels_are_refused(small_gateway):
    assert problem(small_gateway.http.post("/v1/dehaze", content=hazy_jpeg(4000, 1800))) == (413, "too_large")


def test_a_stalled_upload_loses_its_place(small_gateway):
    stalled = small_gateway.begin("POST", "/v1/dehaze", len(SMALL), SMALL[:100])
    assert problem(answer(stalled)) == (408, "stalled")
    wait_for_depth(small_gateway, 0)


@pytest.mark.parametrize("reader", ["hangs up", "stalls"])
def test_a_download_that_is_not_read_loses_its_place(small_gateway, reader):
    gateway = small_gateway
    job_id = gateway.http.post("/v1/jobs", files={"files": ("a.obs", bytes(60_000_000))}).json()["id"]
    gateway.client().wait(job_id)
    with gateway.begin("GET", f"/v1/jobs/{job_id}/archive", 0) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        assert problem(gateway.http.get(f"/v1/jobs/{job_id}/files/a.obs")) == (503, "busy")
        if reader == "hangs up":
            connection.close()
        wait_for(lambda: gateway.metric("unhaze_queue_depth", queue="transfers") == 0)
    assert len(gateway.http.get(f"/v1/jobs/{job_id}/files/a.obs").content) == 60_000_000


def test_an_upload_past_the_limits_of_a_job_is_refused(small_gateway):
    http = small_gateway.http
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    assert problem(answer(small_gateway.begin("POST", "/v1/jobs", 10**12, **form))) == (413, "too_large")
    assert problem(http.post("/v1/jobs", json={"uploads": [{"name": "a", "size": 10**30}]})) == (
        413,
        "too_large",
    )
    crowd = [{"name": str(number), "size": 0} for number in range(50_001)]
    assert problem(http.post("/v1/jobs", json={"uploads": crowd})) == (413, "too_many_files")


def test_an_upload_that_outlasts_a_stop_is_told_to_retry():
    head = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a.obs"\r\n\r\n'
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    with (
        Gateway(stop_seconds=1) as gateway,
        gateway.begin("POST", "/v1/jobs", 10**6, head + bytes(10**5), **form) as upload,
    ):
        wait_for(lambda: list(gateway.client().jobs()))
        assert gateway.terminate().wait(20) == 0
        assert problem(answer(upload)) == (503, "unavailable")


def test_a_graceful_stop_finishes_open_requests_and_takes_no_more():
    def refuses():
        try:
            gateway.http.get("/healthz")
        except httpx.TransportError:
            return True
        return False

    with Gateway() as gateway:
        connection = gateway.begin("POST", "/v1/dehaze", len(SMALL), SMALL[:100])
        wait_for_depth(gateway, 1)
        process = gateway.terminate()
        wait_for(refuses)
        time.sleep(0.3)
        connection.sendall(SMALL[100:])
        assert answer(connection).headers["Unhaze-Outcome"] == "dehazed"
        assert process.wait(30) == 0
