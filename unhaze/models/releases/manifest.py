"""The manifest, and every decision on whether to believe one. Nothing here touches a disk or a network."""

import base64
import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from unhaze.models.releases.errors import ManifestError, ReplayError, SignatureError
from unhaze.storage import InvalidNameError, check_portable_name

FORMAT = 1
MANIFEST_NAME = "manifest.json"
MAX_MANIFEST_BYTES = 8 * 1024**2
_CONTEXT = b"unhaze manifest\n"  # so that nothing else signed by the same key can pass for a manifest
_MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}(?<!-field)(?<!-resize)(?<!-apply)")


@dataclass(frozen=True)
class Blob:
    sha256: str
    size: int

    @property
    def name(self) -> str:
        """Its place in a published repository."""
        return f"blobs/{self.sha256}"


Files = dict[str, Blob]
Version = tuple[str, int]


@dataclass(frozen=True)
class Default:
    """A model's default version, with the files outside its folder that Triton needs to serve it."""

    version: int
    triton: Files


@dataclass(frozen=True)
class Manifest:
    """`versions` has the files of every version ever published, so that a job can always have its own.

    `releases` gives each model's default: the last is in force, and the others are there to roll back to.
    """

    sequence: int
    versions: dict[str, dict[int, Files]]
    releases: list[dict[str, Default]]

    def defaults(self, only: Collection[str] = ()) -> dict[str, int]:
        """Each model's default version; with `only`, of just those models."""
        return {name: d.version for name, d in self.releases[-1].items() if not only or name in only}

    def files(self, name: str, version: int) -> Files | None:
        return self.versions.get(name, {}).get(version)

    def all_versions(self) -> set[Version]:
        return {(name, version) for name, versions in self.versions.items() for version in versions}

    def check_follows(self, known: "Manifest") -> None:
        """Raises ReplayError unless this is `known` or was published after it. Clocks play no part."""
        if self.sequence < known.sequence:
            raise ReplayError(f"release {self.sequence} is older than release {known.sequence}, already here")
        rewritten = any(self.files(*version) != known.files(*version) for version in known.all_versions())
        if rewritten or (self.sequence == known.sequence and self != known):
            raise ReplayError(
                f"release {self.sequence} does not descend from release {known.sequence}, already here: "
                "to follow another repository, start from an empty local copy"
            )

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def from_json(cls, document: Any) -> "Manifest":
        """Raises ManifestError."""
        try:
            _require(document["format"] == FORMAT, f"its format is not {FORMAT}: it may need a newer unhaze")
            versions = {
                name: {_count(int(number)): _files(files) for number, files in numbers.items()}
                for name, numbers in document["versions"].items()
            }
            releases = [
                {name: Default(_count(d["version"]), _files(d["triton"])) for name, d in release.items()}
                for release in document["releases"]
            ]
            manifest = cls(_count(document["sequence"]), versions, releases)
        except (KeyError, TypeError, ValueError, AttributeError, InvalidNameError) as error:
            raise ManifestError(f"the manifest is malformed: {error!r}") from error
        _check_layout(manifest)
        return manifest


def is_triton_file(name: str, path: str) -> bool:
    """Whether a path in a model repository is one of a model's configurations, or part of its ensemble."""
    return bool(
        re.fullmatch(rf"{re.escape(name)}((-resize|-apply)?/.+|-field/(config|configs/[^/]+)\.pbtxt)", path)
    )


def sign(manifest: Manifest, key: Ed25519PrivateKey) -> bytes:
    """The content of manifest.json. The signed part is a string, so that it needs no canonical form."""
    text = json.dumps(manifest.to_json(), separators=(",", ":"))
    signature = base64.b64encode(key.sign(_CONTEXT + text.encode())).decode()
    return json.dumps({"signature": signature, "signed": text}).encode()


def verify(data: bytes, trusted: Iterable[Ed25519PublicKey]) -> Manifest:
    """What `sign` wrote, if one of the keys signed it. Raises SignatureError or ManifestError."""
    _require(len(data) <= MAX_MANIFEST_BYTES, f"it is over {MAX_MANIFEST_BYTES:,} bytes")
    try:
        envelope = json.loads(data)
        signature, text = base64.b64decode(envelope["signature"], validate=True), envelope["signed"].encode()
        for key in trusted:
            with suppress(InvalidSignature):
                key.verify(signature, _CONTEXT + text)
                return Manifest.from_json(json.loads(text))
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ManifestError(f"{MANIFEST_NAME} is cut short, or is not a signed manifest") from error
    raise SignatureError(f"{MANIFEST_NAME} was not signed by a trusted key, or has been changed since")


def _check_layout(manifest: Manifest) -> None:
    _require(bool(manifest.releases and manifest.releases[-1]), "it has no models")
    for name, versions in manifest.versions.items():
        _require(bool(_MODEL_NAME.fullmatch(name)), f"{name!r} cannot name a model")
        for files in versions.values():
            _require({"model.onnx", "card.json"} <= files.keys(), f"{name} lacks its network or its card")
    for release in manifest.releases:
        for name, default in release.items():
            _require(bool(manifest.files(name, default.version)), f"it lacks the default version of {name}")
            for path in default.triton:
                _require(is_triton_file(name, path), f"{path!r} is no part of {name}")


def _files(document: Any) -> Files:
    for blob in document.values():
        _require(bool(re.fullmatch("[0-9a-f]{64}", blob["sha256"])), "a hash is not SHA-256 in hex")
    return {check_portable_name(path): Blob(b["sha256"], _count(b["size"])) for path, b in document.items()}


def _count(value: Any) -> int:
    _require(type(value) is int and value >= 0, f"{value!r} is not a whole number")
    return value


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ManifestError(f"the manifest is refused: {fault}")
