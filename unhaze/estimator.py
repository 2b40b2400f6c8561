"""From a thumbnail to its field, and whether that field is worth applying."""

from dataclasses import dataclass

import numpy as np

from unhaze.core.field import Field
from unhaze.core.report import Reason
from unhaze.models.loaded import LoadedModels
from unhaze.models.repository import Model
from unhaze.models.runtime import predict

_LEVEL = 1 / 255


@dataclass(frozen=True, eq=False)
class Estimate:
    """A picture's field at full strength, and the thumbnail that it was found in."""

    field: Field
    thumbnail: np.ndarray


@dataclass(frozen=True)
class Estimator:
    """One model version. Thumbnails are `size` × `size` × 3 float32 RGB in 0..1."""

    loaded: LoadedModels
    model: Model

    @property
    def size(self) -> int:
        return self.model.size

    def field(self, thumbnail: np.ndarray, with_detail: bool = False) -> Field:
        """The field at full strength. `with_detail` is for a picture that the thumbnail holds in full."""
        if _is_flat(thumbnail):
            return Field.identity()
        gain, offset, evidence = predict(self.loaded.runtime(self.model), self.model, thumbnail, with_detail)
        return Field(gain, offset) if evidence is None or evidence > 0 else Field.identity()


def reason_to_copy(field: Field, thumbnail: np.ndarray, strength: float) -> Reason | None:
    """Why the picture that a thumbnail (of any size) stands for should be left as it is."""
    if strength == 0:
        return Reason.ZERO_STRENGTH
    if not field.scaled(strength).changes(thumbnail):
        return Reason.LITTLE_HAZE
    # Asked last, so that clear snow is reported as clear.
    return Reason.GREYSCALE if _is_grey(thumbnail) else None


def _is_flat(thumbnail: np.ndarray) -> bool:
    """One colour all over: there is no scene to recover, whatever a network might make of it."""
    return bool(
        np.ptp(thumbnail[0], axis=0).max() < _LEVEL and np.abs(thumbnail - thumbnail[:1]).max() < _LEVEL
    )


def _is_grey(thumbnail: np.ndarray) -> bool:
    """Grey stored as colour, as thermal and single-band cameras save it. Dense haze leaves more than this."""
    return bool(np.abs(thumbnail[..., 0] - thumbnail[..., 1]).max() < _LEVEL) and bool(
        np.abs(thumbnail[..., 2] - thumbnail[..., 1]).max() < _LEVEL
    )
