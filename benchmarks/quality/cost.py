"""What the network alone costs."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.quality.subject import Subject
from unhaze.models.onnx_runtime import OnnxRuntime
from unhaze.models.repository import ModelRepository
from unhaze.models.runtime import predict, trial_thumbnail

RUNS = 100


def cost(subject: Subject, data: Path, half: str) -> Iterator[str]:
    """The fastest run of each version in ONNX Runtime, on one core. They take turns, to share any noise."""
    repository, name = ModelRepository(subject.repository), subject.model.name
    models = [repository.resolve(name, version) for version in repository.versions(name)]
    runtimes, seconds = [OnnxRuntime(model) for model in models], [list[float]() for _ in models]
    for _ in range(RUNS):
        for model, runtime, times in zip(models, runtimes, seconds, strict=True):
            thumbnail, start = trial_thumbnail(model), time.perf_counter()
            predict(runtime, model, thumbnail)
            times.append(time.perf_counter() - start)
    for model, times in zip(models, seconds, strict=True):
        yield f"version {model.version}: {1000 * min(times):.2f} ms"
