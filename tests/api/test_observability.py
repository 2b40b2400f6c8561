import subprocess

from tests.support.gateway import Gateway, problem
from tests.support.pictures import hazy_jpeg
from tests.support.programs import require_program
from tests.support.servers import Postgres, wait_for

HAZY = hazy_jpeg(1000, 500)


def test_metrics_count_requests_and_job_files(fixed_repository):
    with Gateway(model_repository=fixed_repository) as gateway:
        gateway.http.post("/v1/dehaze", content=HAZY)
        gateway.http.post("/v1/dehaze", content=b"")
        gateway.http.get("/no/such/path")
        files = [("files", ("a.jpg", HAZY)), ("files", ("b.jpg", HAZY[:2000])), ("files", ("c.txt", b"c"))]
        gateway.client().wait(gateway.http.post("/v1/jobs", files=files).json()["id"])
        for name, labels, value in [
            ("requests_total", {"route": "POST /v1/dehaze", "status": "200"}, 1),
            ("requests_total", {"route": "other", "status": "404"}, 1),
            ("request_seconds_count", {"route": "POST /v1/dehaze"}, 2),
            (
                "pictures_total",
                {"source": "request", "outcome": "dehazed", "model": "fast", "version": "1"},
                1,
            ),
            ("pictures_total", {"source": "job", "outcome": "dehazed"}, 1),
            ("failures_total", {"source": "request", "code": "empty_file"}, 1),
            ("failures_total", {"source": "job", "code": "truncated_file"}, 1),
            ("megapixels_total", {}, 1.0),
            ("stage_seconds_count", {"stage": "encode"}, 2),
            ("haze_level_count", {}, 2),
            ("model_info", {"model": "fast", "version": "1"}, 1),
            ("queue_up", {"queue": "job_files"}, 1),
            ("queue_depth", {}, 0),
            ("pixels_in_use", {}, 0),
        ]:
            wait_for(lambda: gateway.metric(f"unhaze_{name}", **labels) == value, 5)  # noqa: B023
        text = gateway.http.get("/metrics").text
        assert "/no/such/path" not in text
        subprocess.run([require_program("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_a_request_id_joins_the_response_to_its_log_line(gateway):
    response = gateway.http.post("/v1/dehaze", content=b"", headers={"X-Request-ID": "flight-7"})
    assert response.json()["request_id"] == "flight-7"
    [line] = wait_for(lambda: [line for line in gateway.log() if line.get("request_id") == "flight-7"])
    assert (
        line.items() >= {"method": "POST", "path": "/v1/dehaze", "status": 422, "code": "empty_file"}.items()
    )


def test_a_callers_text_cannot_forge_a_log_line(gateway):
    response = gateway.http.get('/x%0A{"forged":1}', headers={"X-Request-ID": 'a", "level": "error'})
    request_id = response.headers["X-Request-ID"]
    assert request_id.isalnum()
    wait_for(lambda: request_id in gateway.output())
    assert not [line for line in gateway.log() if "forged" in line]


def test_while_the_database_is_away_pictures_and_metrics_are_served_and_jobs_say_when_to_retry():
    require_program("postgres")
    with Postgres() as postgres:
        url = postgres.new_database().replace("unhaze@", "unhaze:a-password@")
        postgres.stop()
        with Gateway(database_url=url, log_level="debug") as gateway:
            refused = gateway.http.get("/v1/jobs")
            assert problem(refused) == (503, "database_unavailable")
            assert "Retry-After" in refused.headers
            assert gateway.http.post("/v1/dehaze", content=HAZY).is_success
            assert gateway.metric("unhaze_queue_up") == 4
            postgres.start()
            assert list(gateway.client().jobs()) == []
            assert gateway.metric("unhaze_queue_up") == 5
            assert "a-password" not in gateway.output()
