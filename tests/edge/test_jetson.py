"""What goes wrong on a Jetson, with its driver and its build of ONNX Runtime pretended."""

import os
import subprocess
import sys
from types import SimpleNamespace

import onnxruntime
import pytest

from tests.support.edge import edge
from tests.support.publishing import write_version
from tests.support.servers import wait_for
from unhaze.models import gpu
from unhaze.models.engines import EngineCache
from unhaze.models.onnx_runtime import PROVIDERS
from unhaze.models.repository import ModelRepository
from unhaze_api.settings import load_settings
from unhaze_edge.agent import open_agent
from unhaze_edge.settings import AgentSettings

CRASHES_AT_EXIT = """
import atexit, os, pathlib, onnxruntime

class Session(onnxruntime.InferenceSession):
    def __init__(self, path, options, providers, **more):
        super().__init__(path, options, providers=["CPUExecutionProvider"], **more)
        pathlib.Path(providers[0][1]["trt_engine_cache_path"], "a.engine").touch()
        self.get_providers = lambda: [providers[0][0]]

onnxruntime.InferenceSession = Session
atexit.register(os._exit, 134)
"""


def test_an_engine_outlasts_a_crash_as_its_builder_exits(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(CRASHES_AT_EXIT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    model = ModelRepository(write_version(tmp_path / "models", 1)).resolve("fast")
    monkeypatch.setattr("unhaze.models.engines.OnnxRuntime", lambda *_: None)  # this process has no TensorRT
    cache = EngineCache(tmp_path / "engines")
    cache.open(model)
    assert (cache.folder(model) / "a.engine").exists()


@pytest.mark.parametrize(
    ("result", "is_jetson", "is_told"), [(801, False, True), (100, True, True), (100, False, False)]
)
def test_a_gpu_that_does_not_start_is_logged_counted_and_shown(
    tmp_path, monkeypatch, caplog, result, is_jetson, is_told
):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: list(PROVIDERS.values()))
    monkeypatch.setattr(gpu, "_start_driver", lambda: (SimpleNamespace(), result))
    monkeypatch.setattr(gpu, "gpu_name", gpu.gpu_name.__wrapped__)
    monkeypatch.setattr(gpu, "_JETSON_DEVICE", tmp_path if is_jetson else tmp_path / "none")
    data, models = tmp_path / "data", write_version(tmp_path / "models", 1)
    with open_agent(load_settings(data_dir=data, model_repository=models), AgentSettings()) as agent:
        shown = wait_for(lambda: "on cpu" in (text := edge("status", "--data-dir", data).output) and text)
        labels = {"model": "fast", "cause": "cuda"}
        count = agent.gateway.metrics.registry.get_sample_value("unhaze_model_refusals_total", labels)
    assert ("render groups" in shown, "render groups" in caplog.text, count == 1) == (is_told,) * 3


@pytest.mark.parametrize("works", [True, False])
def test_the_install_fails_unless_a_picture_is_dehazed(tmp_path, request, works):
    """Its environment is this one, with a pip that does nothing."""
    programs = tmp_path / "opt/bin"
    programs.mkdir(parents=True)
    (programs / "pip").symlink_to("/bin/true")
    (programs / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (programs / "python").chmod(0o755)
    variables = os.environ | {"PYTHON": "true"}
    if not works:
        (tmp_path / "onnxruntime.py").write_text("raise ImportError('compiled using NumPy 1.x')")
        variables["PYTHONPATH"] = os.pathsep.join([str(tmp_path), variables.get("PYTHONPATH", "")])
    script = request.config.rootpath / "edge/install.sh"
    ended = subprocess.run(["sh", script, programs.parent], env=variables, capture_output=True, text=True)
    assert (ended.returncode == 0, "NumPy 1" in ended.stderr) == (works, not works), ended.stderr
