"""With the model that 0.1.0 shipped, every interface gives the pictures that 0.1.0 gave."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.release.interfaces import INTERFACES, VIDEO
from tests.support.gateway import Gateway


@pytest.fixture(scope="module")
def gateway(released_models):
    with Gateway(model_repository=released_models) as running:
        yield running


def drift(name, change):
    """x264's own noise differs between processors by several levels, so a video is held in large cells."""
    if name == VIDEO:
        change = cv2.resize(change, (3, 2), interpolation=cv2.INTER_AREA)
    return float(np.abs(change).max())


@pytest.mark.parametrize("interface", INTERFACES, ids=lambda interface: interface.__name__)
def test_outputs_are_within_one_level_of_the_release(interface, unpack, released_models, gateway):
    unpack("outputs")
    (out := Path("out").resolve()).mkdir()
    found = interface(Path("inputs").resolve(), out, released_models, gateway)
    with np.load(f"{interface.__name__}.npz") as released:
        assert found.keys() == set(released)
        drifts = {name: drift(name, found[name] - released[name]) for name in found}
    assert {name: each for name, each in drifts.items() if each > 1} == {}
