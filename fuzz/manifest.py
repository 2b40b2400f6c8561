"""The manifest reader: the envelope as anyone could send it, and the content as the key's holder could.

Any input must give a manifest or be refused, and one that is believed must name no path outside its folder.
"""

import base64
import json
import random
import re
from contextlib import suppress

import atheris
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from unhaze.models.releases.errors import ManifestError, SignatureError
from unhaze.models.releases.manifest import _CONTEXT, Blob, Default, Manifest, sign, verify

_KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))  # fixed, so that a failing input fails again
_TRUSTED = [_KEY.public_key()]
_BLOB = Blob("ab" * 32, 10)
_GENUINE = Manifest(
    2,
    {"fast": {number: {"model.onnx": _BLOB, "card.json": _BLOB} for number in (1, 2)}},
    [{"fast": Default(1, {})}, {"fast": Default(2, {"fast-field/config.pbtxt": _BLOB, "fast/2/a": _BLOB})}],
)
_TOKENS = (rb'"[^"]*"|-?\d+', rb"\{[^{}]*\}", rb"\[[^][]*\]")
_ODD_VALUES = [None, True, -1, 0, 1.5, 10**30, float("inf"), [], {}, [[]], "", "..", "a/../b", "/a", "\ud800"]


def seeds() -> list[bytes]:
    return [sign(_GENUINE, _KEY), json.dumps(_GENUINE.to_json()).encode()]


def mutate(data: bytes, longest: int, seed: int) -> bytes:
    """Mostly changes one token, since few changes to raw bytes leave JSON that parses."""
    chance, tokens = random.Random(seed), [token for kind in _TOKENS for token in re.finditer(kind, data)]
    if not tokens or chance.random() < 0.25:
        return atheris.Mutate(data, longest)
    token = chance.choice(tokens)
    text = atheris.Mutate(token[0][1:-1] or b"a", 300).decode("latin-1")
    fresh = chance.choice([json.dumps(chance.choice(_ODD_VALUES)), json.dumps(text)]).encode()
    fresh = chance.choice(tokens)[0] if chance.random() < 0.2 else fresh
    return (data[: token.start()] + fresh + data[token.end() :])[:longest]


def check(data: bytes) -> None:
    with suppress(ManifestError, SignatureError):
        assert verify(data, _TRUSTED) == _GENUINE, "a forgery was believed"
    # No mutation passes the signature, so the reader behind it is reached by signing each input.
    text = data.decode(errors="replace")
    signature = base64.b64encode(_KEY.sign(_CONTEXT + text.encode())).decode()
    try:
        manifest = verify(json.dumps({"signature": signature, "signed": text}).encode(), _TRUSTED)
    except ManifestError:
        return
    assert verify(sign(manifest, _KEY), _TRUSTED) == manifest
    manifest.check_follows(manifest)
    assert all(manifest.files(*default) for default in manifest.defaults().items())
    folders = [files for versions in manifest.versions.values() for files in versions.values()]
    folders += [default.triton for release in manifest.releases for default in release.values()]
    for path in [*manifest.versions, *(path for files in folders for path in files)]:
        assert not {"", ".", ".."} & set(path.split("/")) and not {"\\", "\0"} & set(path), path
