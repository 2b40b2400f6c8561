"""Arrays as computer-vision code holds them."""

import numpy as np
import pytest
from PIL import Image

import unhaze
from tests.support.pictures import clear_picture, difference
from unhaze import errors

HAZY = np.uint8(clear_picture() * 0.5 + (80, 100, 125))


@pytest.fixture(scope="module")
def expected():
    result = unhaze.dehaze(HAZY)
    assert difference(result, HAZY) > 20
    return result


def test_opencvs_order(expected):
    assert np.array_equal(unhaze.dehaze(HAZY[..., ::-1], channels="bgr")[..., ::-1], expected)
    with pytest.raises(errors.InvalidOptionError, match="channels"):
        unhaze.dehaze(HAZY, channels="grb")


def test_alpha_is_kept_and_hides_its_pixels(expected):
    alpha = np.full(HAZY.shape[:2], 200, np.uint8)
    alpha[100:104, 100:104] = 0
    result = unhaze.dehaze(np.dstack([HAZY, alpha]))
    assert np.array_equal(result[..., 3], alpha)
    assert np.array_equal(result[alpha == 0, :3], HAZY[alpha == 0])
    assert difference(result[alpha > 0, :3], expected[alpha > 0]) < 1


def test_each_picture_of_a_batch_has_its_own_verdict(expected):
    result, reports = unhaze.dehaze(np.stack([HAZY, clear_picture()]), with_report=True)
    assert np.array_equal(result, [expected, clear_picture()])
    assert [report.reason for report in reports] == [None, "little_haze"]


def test_a_pillow_image_comes_back_as_one_with_its_metadata(expected):
    image = Image.fromarray(HAZY)
    image.info["dpi"] = (300, 300)
    result, report = unhaze.dehaze(image, with_report=True)
    assert (result.info, report.outcome) == (image.info, "dehazed")
    assert np.array_equal(result, expected) and np.array_equal(image, HAZY)
    with pytest.raises(errors.InvalidOptionError, match="CMYK"):
        unhaze.dehaze(image.convert("CMYK"))
