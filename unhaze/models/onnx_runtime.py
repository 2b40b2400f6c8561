"""Runs a network in this process, with ONNX Runtime."""

import os
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import numpy as np

from unhaze.errors import ModelError
from unhaze.models.repository import Model

# Our name for each provider, and ONNX Runtime's, from the best down. Each leaves to those after it the
# nodes that it does not take.
PROVIDERS = {
    "tensorrt": "TensorrtExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
_BUILDS = ("onnxruntime", "onnxruntime_gpu")


class OnnxRuntime:
    """A network on one provider, unchecked. Raises ModelError where ONNX Runtime would use another.

    On the CPU it runs on the calling thread, since callers keep each core on a picture. `engines` is the
    folder in which TensorRT finds its engine, or else builds it. `network` is another graph of the model
    than its usual one.
    """

    def __init__(
        self, model: Model, provider: str = "cpu", engines: Path | None = None, network: Path | None = None
    ) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._model, self.provider = model, provider
        chain: list[tuple[str, dict[str, str]]] = [(PROVIDERS["cpu"], {})]
        if provider != "cpu":
            chain.insert(0, (PROVIDERS["cuda"], _cuda_options(onnxruntime.__version__)))
        if provider == "tensorrt":
            chain.insert(0, (PROVIDERS["tensorrt"], _tensorrt_options(model, engines)))
        try:
            self._session = onnxruntime.InferenceSession(
                str(network or model.network), options, providers=chain, enable_fallback=0
            )
        except Exception as error:  # its errors share no narrower base
            raise ModelError(f"{model.network} cannot be loaded on {provider}: {error}") from error
        # Older releases ignore `enable_fallback`, and all only log a provider whose libraries do not load.
        self._session.disable_fallback()
        if (used := self._session.get_providers()[0]) != PROVIDERS[provider]:
            raise ModelError(
                f"ONNX Runtime could not start {provider} and fell back to {used}: "
                "its own message, on standard error, names the library that it lacks"
            )
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, thumbnails: np.ndarray) -> dict[str, np.ndarray]:
        try:
            values = self._session.run(self._outputs, {"thumbnail": thumbnails})
        except Exception as error:
            raise ModelError(f"{self._model.network} failed to run: {error}") from error
        return dict(zip(self._outputs, values, strict=True))


def _cuda_options(release: str) -> dict[str, str]:
    # The default search times every algorithm for every convolution, which costs each start seconds.
    options = {"cudnn_conv_algo_search": "HEURISTIC"}
    if tuple(map(int, release.split(".")[:2])) >= (1, 18):  # earlier ones refuse the option
        options["use_tf32"] = "0"  # the default on Ampere and later, with 10 bits of mantissa
    return options


def _tensorrt_options(model: Model, engines: Path | None) -> dict[str, str]:
    # With every shape given, the engine is built as the session opens, and never again during a request.
    shape = "thumbnail:" + "x".join(map(str, (1, *model.input_shape)))
    options = {f"trt_profile_{bound}_shapes": shape for bound in ("min", "opt", "max")}
    if engines:
        options |= {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(engines)}
    return options


def import_onnxruntime() -> ModuleType:
    """The onnxruntime module, with telemetry off. Raises ModelError if it is absent or installed twice."""
    spec = find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        raise ModelError("ONNX Runtime is not installed: run `pip install onnxruntime`")
    check_single_build(Path(spec.origin).parents[1])
    # It is read during the import: the call that disables telemetry would come too late.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def check_single_build(site_packages: Path) -> None:
    """The CPU and GPU builds unpack into one folder, so with both it holds a mixture of their files."""
    if all(any(site_packages.glob(f"{build}-*.dist-info")) for build in _BUILDS):
        raise ModelError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files: "
            "run `pip uninstall -y onnxruntime onnxruntime-gpu`, then install only the one you want"
        )
