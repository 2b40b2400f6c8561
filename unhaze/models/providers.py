"""Chooses where in this machine a network runs: TensorRT, CUDA or the CPU."""

import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np

from unhaze.errors import ModelError
from unhaze.models import gpu
from unhaze.models.onnx_runtime import PROVIDERS, OnnxRuntime, import_onnxruntime
from unhaze.models.repository import Model
from unhaze.models.runtime import Runtime, verify

log = logging.getLogger(__name__)

CHOICES = ("auto", *PROVIDERS)


def _is_built_with(provider: str) -> bool:
    return PROVIDERS[provider] in import_onnxruntime().get_available_providers()


def why_absent(provider: str) -> str | None:
    """What this machine lacks for a provider, or None if it is worth trying."""
    if provider == "cpu":
        return None
    if not _is_built_with(provider):
        return "this build of ONNX Runtime lacks it (onnxruntime-gpu has it)"
    if not gpu.gpu_name():
        return gpu.why_unusable() or "no NVIDIA GPU and driver were found"
    gpu.load_cuda()
    if provider == "tensorrt" and not gpu.tensorrt_version():
        return "TensorRT's library, libnvinfer, was not found"
    return None


def verify_on_cpu(model: Model) -> None:
    """Check a model itself, apart from any accelerator. Raises ModelError."""
    verify(OnnxRuntime(model), model)


class Providers:
    """Opens models on `choice`: by default $UNHAZE_PROVIDER, or else auto, the best that works.

    No GPU provider serves before it has reproduced the model's reference outputs. One that was asked for by
    name is used or raises ModelError; under auto it is passed over, and `on_refusal` is told.
    """

    def __init__(
        self,
        choice: str | None = None,
        engine_cache: Path | None = None,
        on_refusal: Callable[[Model, str], None] = lambda model, provider: None,
    ) -> None:
        self.choice = (choice or os.environ.get("UNHAZE_PROVIDER") or "auto").lower()
        if self.choice not in CHOICES:
            raise ModelError(f"there is no provider {self.choice!r}: choose from {', '.join(CHOICES)}")
        self._engine_cache = engine_cache
        self._on_refusal = on_refusal
        self.refusals: dict[str, str] = {}
        """Why each provider was passed over, unless it has opened a model since."""

    def candidates(self) -> list[str]:
        """The providers to try, best first. Raises ModelError if the one asked for is absent."""
        if self.choice == "auto":
            return [name for name in PROVIDERS if not why_absent(name)]
        if reason := why_absent(self.choice):
            raise ModelError(f"the provider {self.choice} was asked for, but {reason}")
        return [self.choice]

    def open(self, model: Model) -> Runtime:
        *better, last = self.candidates()
        if self.choice == "auto" and not better and _is_built_with("cuda") and (cause := gpu.why_unusable()):
            self._refuse(model, "cuda", cause)
        runtime = self._try(model, "cuda") if "cuda" in better else None
        runtime = runtime or self._open_checked(model, last)
        if "tensorrt" in better:
            return Upgrading(runtime, lambda: self._try(model, "tensorrt"))
        return runtime

    def open_on(self, model: Model, provider: str) -> Runtime:
        """The model on one of the candidates, unchecked. It waits for TensorRT's build."""
        if provider != "tensorrt":
            return OnnxRuntime(model, provider)
        from unhaze.models.engines import EngineCache  # a start on the CPU need not import it

        return EngineCache(self._engine_cache).open(model)

    def _open_checked(self, model: Model, provider: str) -> Runtime:
        runtime = self.open_on(model, provider)
        if provider != "cpu":  # the reference comes from the CPU, and a command should not wait for it
            verify(runtime, model)
        return runtime

    def _try(self, model: Model, provider: str) -> Runtime | None:
        try:
            runtime = self._open_checked(model, provider)
        except ModelError as error:
            self._refuse(model, provider, str(error))
            return None
        self.refusals.pop(provider, None)
        return runtime

    def _refuse(self, model: Model, provider: str, cause: str) -> None:
        self.refusals[provider] = f"{provider} is refused for {model.name} version {model.version}: {cause}"
        log.warning("%s", self.refusals[provider])
        self._on_refusal(model, provider)


class Upgrading:
    """Serves on one runtime while a thread prepares a better one, and then on that, if there is one."""

    def __init__(self, runtime: Runtime, prepare: Callable[[], Runtime | None]) -> None:
        self._runtime = runtime
        threading.Thread(target=self._upgrade, args=[prepare], name="unhaze-engine", daemon=True).start()

    @property
    def provider(self) -> str:
        return self._runtime.provider

    def run(self, thumbnails: np.ndarray) -> dict[str, np.ndarray]:
        return self._runtime.run(thumbnails)

    def _upgrade(self, prepare: Callable[[], Runtime | None]) -> None:
        self._runtime = prepare() or self._runtime
