import json
from contextlib import suppress
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from unhaze.models.releases.errors import ManifestError, ReplayError, RepositoryError, SignatureError
from unhaze.models.releases.manifest import Blob, Default, Manifest, sign, verify
from unhaze.models.releases.origins import read_manifest

KEY, OTHER = (Ed25519PrivateKey.from_private_bytes(bytes([seed] * 32)) for seed in (1, 2))
TRUSTED = [KEY.public_key()]
BLOB = Blob("a" * 64, 5)
FILES = {"model.onnx": BLOB, "card.json": BLOB}


def manifest(name="fast", files=FILES, triton=()):
    return Manifest(3, {name: {1: files}}, [{name: Default(1, dict.fromkeys(triton, BLOB))}])


def test_any_of_the_trusted_keys_may_sign_and_no_other():
    data = sign(manifest(), KEY)
    assert verify(data, [OTHER.public_key(), *TRUSTED]) == manifest()
    for trusted in ([OTHER.public_key()], []):
        with pytest.raises(SignatureError):
            verify(data, trusted)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data())
def test_no_changed_byte_gives_another_manifest(data):
    signed = bytearray(sign(manifest(), KEY))
    signed[data.draw(st.integers(0, len(signed) - 1))] ^= data.draw(st.integers(1, 255))
    with suppress(RepositoryError):
        assert verify(bytes(signed), TRUSTED) == manifest()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["fast", "1", "version"]), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sampled_from(["format", "sequence", "versions", "releases"]), JSON)
def test_a_malformed_manifest_is_refused_in_our_own_words(key, value):
    with suppress(ManifestError):
        assert Manifest.from_json(manifest().to_json() | {key: value}).defaults() == {"fast": 1}


@pytest.mark.parametrize(
    "hostile",
    [
        manifest(files=FILES | {"../../../outside": BLOB}),
        manifest(files=FILES | {"/outside": BLOB}),
        manifest(files=FILES | {"..\\outside": BLOB}),
        manifest(files=FILES | {"x": Blob("../manifest.json", 1)}),
        manifest(name="../outside"),
        manifest(triton=["fast/../../outside"]),
        manifest(triton=["fast-field/1/model.onnx"]),
        manifest(triton=["dunet/config.pbtxt"]),
    ],
)
def test_a_path_that_leaves_its_place_is_refused_even_if_signed(hostile):
    with pytest.raises(ManifestError):
        verify(sign(hostile, KEY), TRUSTED)


def test_a_newer_format_asks_for_a_newer_program():
    with pytest.raises(ManifestError, match="newer unhaze"):
        Manifest.from_json(manifest().to_json() | {"format": 2})


def test_the_first_format_is_still_read():
    blob = json.dumps({"sha256": "a" * 64, "size": 5})
    text = f"""{{"format": 1, "sequence": 3, "releases": [{{"fast": {{"version": 1, "triton": {{}}}}}}],
        "versions": {{"fast": {{"1": {{"model.onnx": {blob}, "card.json": {blob}}}}}}}}}"""
    assert Manifest.from_json(json.loads(text)) == manifest()


def test_only_a_later_release_of_the_same_repository_follows():
    known = manifest()
    known.check_follows(known)
    replace(known, sequence=4).check_follows(known)
    other_weights = replace(manifest(files=FILES | {"model.onnx": Blob("b" * 64, 5)}), sequence=9)
    for stranger in (replace(known, sequence=2), manifest(triton=["fast/config.pbtxt"]), other_weights):
        with pytest.raises(ReplayError):
            stranger.check_follows(known)


def test_an_endless_manifest_is_cut_off():
    class Endless:
        def read(self, name, start=0):
            while True:
                yield bytes(65536)

    with pytest.raises(ManifestError, match="it is over"):
        read_manifest(Endless(), TRUSTED)
