"""The cache of TensorRT engines.

An engine is built by a child process, since ONNX Runtime can hold the GIL while a session opens and a build
takes minutes. It is built beside its place and renamed, so that a power cut leaves no half engine.
"""

import atexit
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from unhaze.errors import ModelError
from unhaze.models import gpu
from unhaze.models.onnx_runtime import OnnxRuntime, import_onnxruntime
from unhaze.models.repository import Model, ModelRepository

_building = threading.Lock()  # one at a time: a build takes gigabytes, which a small board shares with us


class EngineCache:
    """`root` is by default $UNHAZE_ENGINE_CACHE, or else unhaze/engines in the user's cache folder."""

    def __init__(self, root: Path | None = None) -> None:
        if not (chosen := root or os.environ.get("UNHAZE_ENGINE_CACHE")):
            chosen = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "unhaze", "engines")
        self.root = Path(chosen)

    def folder(self, model: Model) -> Path:
        """Named after all that an engine depends on. ONNX Runtime's own key leaves out the weights."""
        release = import_onnxruntime().__version__
        precision = "mixed" if _has_mixed_precision(model) else "fp32"
        return self.root / _plain(
            f"{_weights(model)}{precision} {gpu.gpu_name()} trt{gpu.tensorrt_version()} ort{release}"
        )

    def prune(self, repositories: Iterable[ModelRepository]) -> None:
        """Remove the engines of models that none of these holds, and builds that were cut off."""
        held = [
            each.resolve(name, n)
            for each in repositories
            for name in each.names()
            for n in each.versions(name)
        ]
        for folder in self.root.iterdir():
            alike = (model for model in held if folder.name.startswith(_plain(f"{model.name} ")))
            if not any(folder.name.startswith(_weights(model)) for model in alike):  # hashing is slow
                shutil.rmtree(folder, ignore_errors=True)

    def open(self, model: Model) -> OnnxRuntime:
        """The model on TensorRT, unchecked, after a build if no engine loads. Raises ModelError."""
        folder = self.folder(model)
        if folder.is_dir():
            try:
                return _on_tensorrt(model, folder)
            except ModelError:
                shutil.rmtree(folder, ignore_errors=True)
        try:
            with _building:
                self._build(model, folder)
        except OSError as error:
            raise ModelError(f"no engine can be kept in {self.root}: {error}") from error
        return _on_tensorrt(model, folder)

    def _build(self, model: Model, folder: Path) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".building-", dir=self.root) as scratch:
            staged = Path(scratch, "engine")
            staged.mkdir()
            arguments = (model.folder.parents[1], model.name, model.version, staged)
            _run_child([sys.executable, "-m", __name__, *map(str, arguments)])
            # TensorRT that takes no node is still listed as the session's provider.
            if not any(staged.glob("*.engine")):
                raise ModelError(f"TensorRT built no engine for {model.network}")
            for path in staged.iterdir():
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
            if not folder.is_dir():  # unless another process was quicker
                staged.rename(folder)


def _has_mixed_precision(model: Model) -> bool:
    """Before TensorRT 11, FP16 is a switch that lets the builder round any layer. It then stays off."""
    majors = [int(version) // 10_000 for version in (gpu.tensorrt_version() or "0").split("+")]
    return min(majors) >= 11 and model.mixed_network.exists()


def _on_tensorrt(model: Model, folder: Path) -> OnnxRuntime:
    return OnnxRuntime(
        model, "tensorrt", folder, model.mixed_network if _has_mixed_precision(model) else None
    )


def _weights(model: Model) -> str:
    return _plain(f"{model.name} {model.digest[:16]} ")


def _plain(text: str) -> str:
    return re.sub(r"[^\w.+]+", "-", text)


def _run_child(command: list[str]) -> None:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        atexit.register(child.kill)
        output, _ = child.communicate()
        atexit.unregister(child.kill)
    if child.returncode:
        last_words = " ".join(output.decode(errors="replace").split())[-1000:]
        raise ModelError(f"building a TensorRT engine failed with status {child.returncode}: {last_words}")


def _build_here(root: str, name: str, version: str, folder: str) -> None:
    gpu.load_cuda()
    gpu.tensorrt_version()  # which loads it
    try:
        model = ModelRepository(root).resolve(name, int(version))
        # Its outputs are judged by the parent, so that an engine which drifts is not built at every start.
        _on_tensorrt(model, Path(folder)).run(np.zeros((1, 3, model.size, model.size), np.float32))
    except ModelError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _build_here(*sys.argv[1:])
    # On a Jetson, ONNX Runtime can crash as the process ends, which would condemn a good engine:
    # github.com/microsoft/onnxruntime/issues/28301
    os._exit(0)
