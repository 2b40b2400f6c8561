import os
from pathlib import Path

import pytest

from tests.support.models import write_model
from tests.support.programs import skip_unless_ci
from unhaze.pipeline import Dehazer

pytest_plugins = ["tests.support.servers"]

# Without credentials, boto3 and GDAL would ask the cloud's metadata address for some.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Some tests import onnxruntime before unhaze has had the chance to set this.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def test_data():
    """The folder of real pictures, which are other people's and so are not in the repository."""
    folder = os.environ.get("UNHAZE_TEST_DATA")
    if not folder:
        skip_unless_ci("UNHAZE_TEST_DATA does not name a folder of real pictures")
    return Path(folder)


@pytest.fixture(scope="session")
def dehazer():
    """A dehazer with the shipped models."""
    return Dehazer()


@pytest.fixture(scope="session")
def fixed_repository(tmp_path_factory):
    """A repository whose `fast` exactly undoes `add_haze`, on any picture."""
    return write_model(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def fixed_dehazer(fixed_repository):
    return Dehazer(fixed_repository)
