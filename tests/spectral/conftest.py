import pytest

from tests.support.models import write_model
from tests.support.mosaics import read_tiff
from tests.support.spectra import write_spectral_model
from unhaze import Dehazer, Options


@pytest.fixture(scope="session")
def exact_repository(tmp_path_factory):
    """Its `spectral` exactly undoes `veiled`, and its `fast` undoes `add_haze`."""
    return write_spectral_model(write_model(tmp_path_factory.mktemp("models")))


@pytest.fixture(scope="session")
def exact(exact_repository):
    return Dehazer(exact_repository)


@pytest.fixture
def all_bands(exact):
    """Dehazes a file, and gives its pixels and its report."""

    def run(source, dehazer=exact, **options):
        target = source.with_name(f"clear-{source.name}")
        report = dehazer.process_file(source, target, Options(bands="all", **options), overwrite=True)
        return read_tiff(target), report

    return run
