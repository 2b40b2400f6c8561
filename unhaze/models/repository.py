"""Reads a model repository in Triton's layout: NAME-field/VERSION/{model.onnx, card.json}."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from unhaze.errors import ModelError, UnknownModelError
from unhaze.models import bands

# A network of the second format leaves the verdict to its caller. An unhaze that knows only the first would
# dehaze every picture with it, and so must refuse it.
# One of the third does so too, and takes any bands, as `unhaze.models.bands` lays them out.
CARD_FORMAT, EVIDENCE_CARD_FORMAT, SPECTRAL_CARD_FORMAT = _FORMATS = 1, 2, 3
_SUFFIX = "-field"


@dataclass(frozen=True)
class Model:
    """One version of one model. `card` is its card.json."""

    name: str
    version: int
    folder: Path
    card: dict[str, Any] = field(compare=False, repr=False)

    @property
    def size(self) -> int:
        """The side of the square thumbnail that the network takes."""
        return self.card["size"]

    @property
    def gives_evidence(self) -> bool:
        """Whether the network gives the odds of haze beside its field, rather than deciding for itself."""
        return self.card.get("format") in (EVIDENCE_CARD_FORMAT, SPECTRAL_CARD_FORMAT)

    @property
    def is_spectral(self) -> bool:
        return self.card.get("format") == SPECTRAL_CARD_FORMAT

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """Without the batch."""
        side = self.size // bands.CELL
        return (bands.PLANES, side, side) if self.is_spectral else (3, self.size, self.size)

    @property
    def network(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def mixed_network(self) -> Path:
        """The same network with its body in FP16. A version need not have one."""
        return self.folder / "mixed.onnx"

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the network, in hex: it tells apart weights that were given the same version."""
        return hashlib.sha256(self.network.read_bytes()).hexdigest()

    def summary(self) -> dict[str, Any]:
        """What listings show, as plain JSON values."""
        defaults = {"parameters": 0, "size": self.size, "description": "", "scores": {}}
        facts = {key: self.card.get(key) or default for key, default in defaults.items()}
        return {"name": self.name, "version": self.version, **facts}


class ModelRepository:
    """The models under `root`: by default $UNHAZE_MODEL_REPOSITORY, or else the packaged ones."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(root or os.environ.get("UNHAZE_MODEL_REPOSITORY") or packaged_root())
        self._models: dict[tuple[str, int], Model] = {}

    def names(self) -> list[str]:
        folders = sorted(self.root.glob(f"*{_SUFFIX}"))
        return [folder.name.removesuffix(_SUFFIX) for folder in folders if _versions_in(folder)]

    def versions(self, name: str) -> list[int]:
        """In rising order; empty for an unknown name."""
        # A name may come from a request, so it is matched against the listing and never made into a path.
        folders = (folder for folder in self.root.glob(f"*{_SUFFIX}") if folder.name == name + _SUFFIX)
        return [version for folder in folders for version in _versions_in(folder)]

    def models(self) -> list[Model]:
        """The default version of each model."""
        return [self.resolve(name) for name in self.names()]

    def resolve(self, name: str, version: int | None = None) -> Model:
        """That version of a model, or its highest. Raises UnknownModelError, or ModelError for a bad card."""
        if version and (known := self._models.get((name, version))) and known.network.exists():
            return known
        versions = self.versions(name)
        if not versions:
            if names := self.names():
                raise UnknownModelError(f"there is no model {name!r}: choose from {', '.join(names)}")
            raise ModelError(f"{self.root} holds no models: expected NAME{_SUFFIX}/VERSION/model.onnx")
        if version is None:
            version = versions[-1]
        elif version not in versions:
            raise UnknownModelError(f"model {name} has no version {version}: it has {versions}")
        if (name, version) not in self._models:
            folder = self.root / f"{name}{_SUFFIX}" / str(version)
            self._models[name, version] = read_model(name, version, folder)
        return self._models[name, version]


def read_model(name: str, version: int, folder: Path) -> Model:
    """The version whose files are in `folder`. Raises ModelError for a bad card."""
    return Model(name, version, folder, _read_card(folder / "card.json"))


def packaged_root() -> Path:
    """The shipped models: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    inside = package / "model_repository"
    return inside if inside.is_dir() else package.parent / "model_repository"


def _versions_in(folder: Path) -> list[int]:
    names = (network.parent.name for network in folder.glob("*/model.onnx"))
    return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))


def _read_card(path: Path) -> dict[str, Any]:
    try:
        card = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"{path} cannot be read: {error}") from error
    if not isinstance(card, dict) or card.get("format") not in _FORMATS:
        raise ModelError(f"{path} is not a model card of a known format: it may need a newer unhaze")
    if not isinstance(card.get("size"), int) or card["size"] < 1:
        raise ModelError(f"{path} does not give the network's input size")
    return card
