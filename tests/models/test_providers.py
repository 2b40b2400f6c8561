"""The choice of provider. The GPU is pretended, on the real CPU provider: TensorRT itself is not run."""

import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

from tests.support.publishing import serving, write_version
from tests.support.servers import wait_for
from unhaze.deployment import ModelSettings, ServiceDehazer
from unhaze.errors import ModelError, ModelOutputError
from unhaze.models import engines, gpu
from unhaze.models.onnx_runtime import PROVIDERS, OnnxRuntime
from unhaze.models.repository import ModelRepository
from unhaze.pipeline import Dehazer
from unhaze_cli.main import main

cpu_build_only = pytest.mark.skipif(
    PROVIDERS["cuda"] in onnxruntime.get_available_providers(), reason="it needs a provider that is absent"
)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("UNHAZE_ENGINE_CACHE", str(tmp_path / "engines"))
    monkeypatch.delenv("UNHAZE_PROVIDER", raising=False)
    return write_version(tmp_path / "models", 1)


@pytest.fixture
def machine(monkeypatch):
    """`errors` adds to a provider's offsets; one in `broken` falls back in silence; `go` holds up builds."""
    machine = SimpleNamespace(
        gpu="Orin sm87", tensorrt="100300", errors={}, broken=set(), builds=0, options={}
    )
    machine.go = threading.Event()
    machine.go.set()
    names = {theirs: ours for ours, theirs in PROVIDERS.items()}

    class Session(onnxruntime.InferenceSession):
        def __init__(self, path, options, providers, **more):
            super().__init__(path, options, providers=[PROVIDERS["cpu"]], **more)
            machine.opened = Path(path).name
            self.chain = [name for name, _ in providers if names[name] not in machine.broken]
            machine.options |= {names[name]: given for name, given in providers}
            if names[self.chain[0]] == "tensorrt":
                engine = Path(providers[0][1]["trt_engine_cache_path"], "a.engine")
                if not engine.exists():
                    assert machine.go.wait(30)
                    machine.builds += 1
                    engine.write_text("whole")
                if engine.read_text() != "whole":
                    raise RuntimeError("could not deserialize the engine")

        def get_providers(self):
            return self.chain

        def run(self, outputs, inputs):
            gain, offset = super().run(outputs, inputs)
            return gain, offset + machine.errors.get(names[self.chain[0]], 0)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: list(names))
    monkeypatch.setattr(gpu, "gpu_name", lambda: machine.gpu)
    monkeypatch.setattr(gpu, "tensorrt_version", lambda: machine.tensorrt)
    monkeypatch.setattr(engines, "_run_child", lambda command: engines._build_here(*command[3:]))
    return machine


def start(repository, provider=None):
    dehazer = ServiceDehazer(ModelSettings(repository, provider=provider))
    dehazer.warm_up()
    return dehazer


def provider_of(dehazer):
    [provider] = dehazer.loaded.providers().values()
    return provider


def test_cuda_serves_while_the_engine_builds(repository, machine):
    machine.go.clear()
    dehazer = start(repository)
    assert (serving(dehazer), provider_of(dehazer)) == (1, "cuda")
    machine.go.set()
    wait_for(lambda: provider_of(dehazer) == "tensorrt")
    assert serving(dehazer) == 1


@pytest.mark.parametrize(
    ("tensorrt", "has_mixed", "opened"),
    [
        ("8502", True, "model.onnx"),
        ("100300", True, "model.onnx"),
        ("100300+110100", True, "model.onnx"),
        ("110100", False, "model.onnx"),
        ("110100", True, "mixed.onnx"),
    ],
)
def test_half_precision_is_used_only_as_a_graph_states_it(repository, machine, tensorrt, has_mixed, opened):
    model, machine.tensorrt = ModelRepository(repository).resolve("fast"), tensorrt
    if has_mixed:
        model.mixed_network.write_bytes(model.network.read_bytes())
    assert provider_of(start(repository, "tensorrt")) == "tensorrt"
    assert (machine.opened, "trt_fp16_enable" in machine.options["tensorrt"]) == (opened, False)


def test_an_engine_is_reused_only_for_the_same_weights_gpu_and_tensorrt(repository, machine, tmp_path):
    def builds(root=repository):
        before = machine.builds
        assert provider_of(start(root, "tensorrt")) == "tensorrt"
        return machine.builds - before

    assert (builds(), builds()) == (1, 0)
    assert builds(write_version(tmp_path / "retrained", 1, levels=11)) == 1
    machine.gpu = "Thor sm110"
    assert builds() == 1
    machine.tensorrt = "101600"
    assert builds() == 1
    for engine in tmp_path.glob("engines/*/*.engine"):
        engine.write_text("half")
    assert (builds(), builds()) == (1, 0)


@pytest.mark.parametrize("error", [np.nan, 5 / 255])
def test_a_provider_that_drifts_is_passed_over_or_if_named_is_an_error(repository, machine, error):
    machine.errors = {"tensorrt": error, "cuda": error}
    dehazer = start(repository)
    wait_for(lambda: dehazer.loaded.refusals() == {("fast", "cuda"): 1, ("fast", "tensorrt"): 1})
    assert (serving(dehazer), provider_of(dehazer)) == (1, "cpu")
    for provider in machine.errors:
        with pytest.raises(ModelOutputError):
            start(repository, provider)


def test_the_library_too_checks_a_gpu_before_using_it(repository, machine):
    machine.tensorrt, machine.errors = None, {"cuda": 0.2}
    assert serving(Dehazer(repository)) == 1


def test_a_provider_whose_libraries_do_not_load_is_not_claimed(repository, machine):
    machine.tensorrt, machine.broken = None, {"cuda"}
    assert provider_of(start(repository)) == "cpu"
    with pytest.raises(ModelError, match="fell back to CPU"):
        start(repository, "cuda")
    with pytest.raises(ModelError, match="libnvinfer"):
        start(repository, "tensorrt")


def test_verify_reports_each_provider_and_fails_if_one_is_refused(repository, machine):
    machine.errors = {"tensorrt": np.nan, "cuda": 1 / 255}
    result = CliRunner().invoke(main, ["models", "verify", "--model-repository", str(repository)])
    rows = {row[2]: row[3:] for row in map(str.split, result.output.splitlines()[1:4])}
    assert result.exit_code == 1
    assert "NaN" in rows["tensorrt"]
    assert (float(rows["cuda"][0]), rows["cuda"][2]) == (pytest.approx(1, abs=0.02), "ok")
    assert (float(rows["cpu"][0]), rows["cpu"][2]) == (pytest.approx(0, abs=0.02), "ok")


@cpu_build_only
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_the_real_onnx_runtime_cannot_fall_back_unseen(repository, monkeypatch, tmp_path):
    model = ModelRepository(repository).resolve("fast")
    with pytest.raises(ModelError, match="fell back"):
        OnnxRuntime(model, "cuda")
    with pytest.raises(ModelError, match=r"building a TensorRT engine failed.*fell back"):
        engines.EngineCache().open(model)
    assert not [*(tmp_path / "engines").iterdir()]
    monkeypatch.setenv("UNHAZE_PROVIDER", "cuda")
    with pytest.raises(ModelError, match="cuda was asked for"):
        serving(Dehazer(repository))


def test_verify_needs_only_numpy_click_and_onnxruntime(repository):
    absent = ["cv2", "PIL", "llvmlite", "simplejpeg", "cryptography", "filelock", "grpc", "xxhash"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import unhaze_cli.__main__"
    command = [sys.executable, "-c", code, "models", "verify", "--model-repository", repository]
    assert subprocess.check_output(command, text=True).splitlines()[1].endswith("ok")
