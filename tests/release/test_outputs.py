"""With the model that 0.1.0 shipped, every interface gives the pictures that 0.1.0 gave."""

from pathlib import Path

import numpy as np
import pytest

from tests.release.interfaces import INTERFACES
from tests.support.gateway import Gateway


@pytest.fixture(scope="module")
def gateway(released_models):
    with Gateway(model_repository=released_models) as running:
        yield running


@pytest.mark.parametrize("interface", INTERFACES, ids=lambda interface: interface.__name__)
def test_outputs_are_within_one_level_of_the_release(interface, unpack, released_models, gateway):
    unpack("outputs")
    (out := Path("out").resolve()).mkdir()
    found = interface(Path("inputs").resolve(), out, released_models, gateway)
    with np.load(f"{interface.__name__}.npz") as released:
        assert found.keys() == set(released)
        drifts = {name: float(np.abs(found[name] - released[name]).max()) for name in found}
    assert {name: drift for name, drift in drifts.items() if drift > 1} == {}
