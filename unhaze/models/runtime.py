"""What the pipeline asks of anything that runs a network, and the checks on what comes back."""

from typing import NamedTuple, Protocol
from zipfile import BadZipFile

import numpy as np

from unhaze.errors import ModelError, ModelOutputError
from unhaze.models.bands import ASKED
from unhaze.models.repository import Model

# The reference is stored in half precision, which alone is worth a level under dense haze.
MAX_DRIFT_LEVELS = 3
# In log-odds. Only a picture that was doubtful anyway could get another verdict within it.
MAX_EVIDENCE_DRIFT = 0.5


class Runtime(Protocol):
    """One version of one network, loaded. It is called from many threads at once."""

    @property
    def provider(self) -> str:
        """What runs it at this moment: cpu, cuda, tensorrt or triton."""

    def run(self, thumbnails: np.ndarray) -> dict[str, np.ndarray]:
        """N × 3 × S × S float32 in; `gain`, `offset` and perhaps `detail` out, each N × 3 × h × w.

        Some networks also give `evidence`, N × 1. A spectral one has other planes, in and out.
        """


class Prediction(NamedTuple):
    """Gain and offset, each h × w × 3, and the log-odds that the picture has haze.

    A network that gives no `evidence` decides for itself, and answers a clear picture with the identity.
    """

    gain: np.ndarray
    offset: np.ndarray
    evidence: float | None = None


def predict(runtime: Runtime, model: Model, thumbnail: np.ndarray, with_detail: bool = False) -> Prediction:
    """What a network makes of an S × S × 3 thumbnail. Raises ModelOutputError rather than spoil it.

    `with_detail` adds what a restoring network drew beyond its gain and offset, which is only true to a
    picture that the thumbnail holds in full.
    """
    outputs = runtime.run(np.ascontiguousarray(thumbnail.transpose(2, 0, 1)[None]))
    bands = ASKED if model.is_spectral else 3

    def refuse(fault: str) -> ModelOutputError:
        return ModelOutputError(f"model {model.name} version {model.version} gave {fault}")

    def take(name: str) -> np.ndarray:
        output = outputs.get(name)
        if output is None or output.ndim != 4 or output.shape[:2] != (1, bands) or output.size == 0:
            raise refuse(f"no {name} of shape 1 × {bands} × h × w")
        if output.shape != outputs["gain"].shape:
            raise refuse(f"its {name} and its gain in different shapes")
        if not np.isfinite(output).all():
            raise refuse(f"NaN or infinity in its {name}")
        return np.ascontiguousarray(output[0].transpose(1, 2, 0), np.float32)

    gain, offset = take("gain"), take("offset")
    if gain.max() <= 0:  # as from an output buffer that was never filled
        raise refuse("no gain above zero")
    if with_detail and "detail" in outputs:
        offset = offset + take("detail")
    evidence = outputs.get("evidence")
    if evidence is None and not model.gives_evidence:
        return Prediction(gain, offset)
    if evidence is None or evidence.size != 1:
        raise refuse("no evidence of shape 1 × 1")
    if not np.isfinite(evidence).all():
        raise refuse("NaN or infinity in its evidence")
    return Prediction(gain, offset, float(evidence.item()))


def verify(runtime: Runtime, model: Model) -> float | None:
    """The most, in levels of 255, that a runtime strays from the fields stored with the model.

    Raises ModelError past MAX_DRIFT_LEVELS, or if the evidence strays by over MAX_EVIDENCE_DRIFT. A model
    that came without them is only checked to give a usable field, and the result is None.
    """
    path = model.folder / "reference.npz"
    if not path.exists():
        predict(runtime, model, trial_thumbnail(model))
        return None
    try:
        with np.load(path) as stored:
            cases = [stored[key].transpose(0, 2, 3, 1) for key in ("thumbnail", "gain", "offset")]
            evidences = stored["evidence"].ravel() if model.gives_evidence else [None] * len(cases[0])
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise ModelError(f"{path} cannot be read: {error}") from error
    worst = 0.0
    for thumbnail, right_gain, right_offset, right_evidence in zip(*cases, evidences, strict=True):
        gain, offset, evidence = predict(runtime, model, thumbnail.astype(np.float32) / 255)
        if right_evidence is not None and abs(evidence - right_evidence) > MAX_EVIDENCE_DRIFT:
            fault = f"evidence of {evidence:.1f}, where its reference outputs have {right_evidence:.1f}"
            raise ModelOutputError(f"{model.network} gave {fault}")
        if gain.shape != right_gain.shape:
            raise ModelOutputError(f"{model.network} gave a field of another shape than its reference")
        # The error is linear in the pixel's value, so it is largest at black or at white.
        at_black = offset - right_offset
        drift = 255 * float(np.abs([at_black, at_black + gain - right_gain]).max())
        if not drift <= MAX_DRIFT_LEVELS:
            raise ModelOutputError(f"{model.network} is {drift:.1f} levels of 255 from its reference outputs")
        worst = max(worst, drift)
    return worst


def trial_thumbnail(model: Model) -> np.ndarray:
    """A ramp of the shape that `predict` takes, for a run whose answer is not known."""
    planes, side, _ = model.input_shape
    return np.linspace(0.2, 0.9, planes * side**2, dtype=np.float32).reshape(side, side, planes)
