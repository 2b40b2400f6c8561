"""Tries a model on a runtime, for `unhaze models verify`."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from unhaze.errors import ModelError
from unhaze.models.repository import Model
from unhaze.models.runtime import Runtime, predict, trial_thumbnail, verify

_MOST_RUNS = 50
_MOST_SECONDS = 0.5


@dataclass(frozen=True)
class Trial:
    """`drift` is in levels of 255, and None without reference outputs. `milliseconds` is a median."""

    model: Model
    provider: str
    drift: float | None = None
    milliseconds: float | None = None
    refusal: str | None = None


def try_model(model: Model, provider: str, open_on: Callable[[Model, str], Runtime]) -> Trial:
    try:
        runtime = open_on(model, provider)
        drift = verify(runtime, model)
        thumbnail, seconds = trial_thumbnail(model), list[float]()
        while len(seconds) < _MOST_RUNS and sum(seconds) < _MOST_SECONDS:
            start = time.perf_counter()
            predict(runtime, model, thumbnail)
            seconds.append(time.perf_counter() - start)
    except ModelError as error:
        return Trial(model, provider, refusal=str(error))
    return Trial(model, runtime.provider, drift, 1000 * statistics.median(seconds))
