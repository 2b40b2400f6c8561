"""What stops a gateway from starting, and what a broken model does to one that runs."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from tests.support.gateway import UNHAZE, Gateway, environment, problem
from tests.support.models import GAIN, OFFSET, write_model
from tests.support.pictures import hazy_jpeg
from unhaze.models.onnx_runtime import OnnxRuntime
from unhaze.pipeline import Dehazer
from unhaze_api.gateway import open_gateway
from unhaze_api.http.server import Server, listen, url_of
from unhaze_api.settings import Settings

HAZY = hazy_jpeg()


def write_broken_model(root, name, fault):
    write_model(root, name, gain={"nan": np.nan, "drift": GAIN * 1.05}[fault])
    gain, offset = (np.full((1, 3, 8, 8), value, np.float16) for value in (GAIN, OFFSET))
    thumbnail = np.zeros((1, 3, 64, 64), np.uint8)
    np.savez(root / f"{name}-field/1/reference.npz", thumbnail=thumbnail, gain=gain, offset=offset)
    return root


def refusal(folder, port=0, **settings):
    """What `unhaze serve` says as it declines to start."""
    command = [*UNHAZE, "serve", "--port", str(port)]
    options = {"capture_output": True, "text": True, "timeout": 60}
    result = subprocess.run(command, env=environment(**settings), cwd=folder, **options)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


@pytest.mark.parametrize(("fault", "message"), [("nan", "NaN"), ("drift", "from its reference")])
def test_a_default_model_that_gives_nan_or_drifts_stops_the_start(tmp_path, fault, message):
    assert message in refusal(
        tmp_path, model_repository=write_broken_model(tmp_path / "models", "fast", fault)
    )


def test_another_model_that_gives_nan_or_drifts_is_never_used(tmp_path):
    for fault in ("nan", "drift"):
        write_broken_model(tmp_path, fault, fault)
    with Gateway(model_repository=write_model(tmp_path)) as gateway:
        for model in ("nan", "drift"):
            for route, field in [("/v1/dehaze", "file"), ("/v1/jobs", "files")]:
                response = gateway.http.post(route, params={"model": model}, files={field: ("a.jpg", HAZY)})
                assert problem(response) == (500, "model_output_invalid")
        assert gateway.http.post("/v1/dehaze", content=HAZY).is_success
        shutil.rmtree(tmp_path / "fast-field")
        assert problem(gateway.http.get("/readyz")) == (503, "unavailable")
        assert gateway.http.get("/healthz").is_success


def test_nan_at_run_time_is_a_counted_error_and_never_a_black_picture(fixed_repository, tmp_path):
    """The gateway here has no jobs, as on a drone."""
    faults = []

    class Fickle(OnnxRuntime):
        def run(self, thumbnails):
            outputs = super().run(thumbnails)
            return faults.pop()(outputs) if faults else outputs

    dehazer = Dehazer(fixed_repository, open_runtime=Fickle)
    with (
        listen("127.0.0.1", 0) as listener,
        open_gateway(Settings(data_dir=tmp_path / "data"), dehazer, jobs=False) as gateway,
        httpx.Client(base_url=url_of(listener, gateway), trust_env=False, timeout=60) as http,
        ThreadPoolExecutor() as pool,
    ):
        server = Server(gateway)
        pool.submit(server.run, [listener])
        try:
            faults.append(lambda outputs: outputs | {"gain": outputs["gain"] * np.nan})
            assert problem(http.post("/v1/dehaze", content=HAZY)) == (500, "model_output_invalid")
            faults.append(lambda outputs: outputs["a secret of the server's"])
            crashed = http.post("/v1/dehaze", content=HAZY)
            assert problem(crashed) == (500, "internal_error")
            assert "secret" not in crashed.text
            assert http.post("/v1/dehaze", content=HAZY).content == dehazer.process(HAZY, "a.jpg").data
            assert (
                'unhaze_failures_total{code="model_output_invalid",source="request"} 1'
                in http.get("/metrics").text
            )
            assert http.get("/v1/models").json()["jobs"] is False
            assert problem(http.get("/v1/jobs")) == (404, "not_found")
        finally:
            server.should_exit = True
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workers": "many"}, "UNHAZE_WORKERS"),
        ({"webhook_hosts": "127.0.0.1:9"}, "UNHAZE_WEBHOOK_SECRET"),
        ({"provider": "tensorrt"}, "tensorrt was asked for"),
        ({"models": "published"}, "--trust"),
        ({"ray": "ray://127.0.0.1:10001"}, "http://HOST"),
        ({"ray": "http://127.0.0.1:9"}, "UNHAZE_RAY_TOKEN"),
        ({"ray": "http://replicas.invalid"}, "UNHAZE_STORAGE"),
        ({"storage": "gs://bucket"}, "UNHAZE_STORAGE"),
        ({"data_dir": "/dev/null/data"}, "/dev/null/data"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, settings, message):
    assert message in refusal(tmp_path, **settings)


def test_a_port_in_use_is_named_before_any_data_is_touched(gateway, tmp_path):
    assert f"port {gateway.port}" in refusal(tmp_path, gateway.port)
    assert "--grpc-port" in refusal(tmp_path, grpc_port=gateway.settings["grpc_port"])
    assert not list(tmp_path.iterdir())
