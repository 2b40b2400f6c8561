"""The shipped model, on real pictures from sites that it has not learnt from."""

import numpy as np
import pytest

import unhaze
from tests.support.mosaics import read_tiff
from tests.support.spectra import FIVE, ground, veiled
from unhaze import Options, Reason
from unhaze.core.spectrum import ndvi

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize(
    "site", ["naip_chico", "s2_indiana", "s2l2a_chile", "rededge_orchard", "landsat7_olinda"]
)
def test_clear_scenes_are_known_by_their_band_names_and_copied(dehazer, test_data, site):
    paths = sorted((test_data / "spectral/clear" / site).glob("*.tif"))
    reports = [dehazer.process(path.read_bytes(), path.name, Options(bands="all")).report for path in paths]
    assert {(report.model, report.reason) for report in reports} == {("spectral", Reason.LITTLE_HAZE)}


def test_real_cirrus_is_lifted_and_its_own_band_is_left(test_data, tmp_path):
    hazy, clear = (test_data / f"spectral/pairs/s2_italy/{kind}/20180106.tif" for kind in ("hazy", "clear"))
    unhaze.dehaze_file(hazy, tmp_path / "a.tif", bands="all")
    before, after, truth = (read_tiff(path).astype(float) for path in (hazy, tmp_path / "a.tif", clear))
    errors = [
        np.abs(ndvi(*each[..., [3, 7]].T) - ndvi(*truth[..., [3, 7]].T)).mean() for each in (before, after)
    ]
    assert errors[1] < 0.7 * errors[0]
    assert np.array_equal(after[..., 10], before[..., 10])
    assert after.min() > 0


def test_the_order_of_the_bands_does_not_matter():
    hazy, order = veiled(ground()), [3, 0, 4, 2, 1]
    result = unhaze.dehaze(hazy, bands="all", wavelengths=FIVE)
    shuffled = unhaze.dehaze(hazy[..., order], bands="all", wavelengths=[FIVE[n] for n in order])
    assert np.abs(result - ground()).mean() < 0.5 * np.abs(hazy - ground()).mean()
    assert np.abs(shuffled - result[..., order]).max() < 1e-5


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (40, 40)])
@pytest.mark.parametrize("wavelengths", [(660, 850), (1600, 2200), (1375, 1380, 450)])
def test_any_picture_gives_finite_values_that_are_not_negative(size, wavelengths):
    pixels = np.random.default_rng(0).random((*size, len(wavelengths)), np.float32) ** 4
    for scale in 1e-6, 1, 1e6:
        result = unhaze.dehaze(pixels * scale, bands="all", wavelengths=wavelengths, haze="always")
        assert 0 <= result.min() <= result.max() < np.inf
