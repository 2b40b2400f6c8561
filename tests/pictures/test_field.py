"""The compiled loops, against the same arithmetic done plainly."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.pictures import difference, hazy_picture
from unhaze.core.field import Field
from unhaze.pixels.kernels import correct, resize
from unhaze.pixels.levels import SAMPLE_TYPES as WHITE
from unhaze.pixels.raster import Raster

quick = settings(max_examples=80, deadline=None, derandomize=True, database=None)
sides, dtypes = st.integers(1, 150), st.sampled_from(list(WHITE))


def thumbnail(pixels, size, visible=None):
    return Raster(np.ascontiguousarray(pixels), mask=visible).survey(size).thumbnail(size)


def random_pixels(height, width, channels, dtype):
    return (np.random.default_rng(height).random((height, width, channels)) * WHITE[dtype]).astype(dtype)


@quick
@given(sides, sides, st.integers(1, 7), dtypes, st.integers(1, 40), st.integers(1, 40))
def test_apply_is_the_bilinear_field_and_touches_nothing_else(height, width, channels, dtype, rows, columns):
    rng, white = np.random.default_rng(rows), WHITE[dtype]
    field = Field(
        *(np.float32(rng.uniform(*span, (rows, columns, channels))) for span in ((0.5, 3), (-1, 0.2)))
    )
    original = random_pixels(height + 2, width, channels, dtype)
    pixels = original.copy()
    correct(pixels[1:-1], field)

    gain, offset = (
        cv2.resize(part, (width, height)).reshape(height, width, -1) for part in (field.gain, field.offset)
    )
    expected = np.clip(gain * original[1:-1] + offset * white, 0, white)
    rounding = 0 if dtype.kind == "f" else 0.5
    assert np.abs(pixels[1:-1] - expected).max() <= rounding + 5e-5 * white
    assert np.array_equal(pixels[[0, -1]], original[[0, -1]])


@quick
@given(sides, sides, st.integers(2, 4), dtypes, st.integers(1, 40))
def test_thumbnail_is_the_area_mean_or_a_bilinear_stretch(height, width, channels, dtype, size):
    pixels = random_pixels(height, width, channels, dtype)
    expected = np.float32(pixels / WHITE[dtype])
    for shape, side in (((width, size), height), ((size, size), width)):
        expected = cv2.resize(
            expected, shape, interpolation=cv2.INTER_AREA if side > size else cv2.INTER_LINEAR
        )
    assert np.abs(resize(pixels, size, size) / WHITE[dtype] - expected).max() < 1e-3


@pytest.mark.parametrize("period", [2, 4, 8])
def test_rows_of_crops_do_not_alias(period):
    stripes = np.uint8(np.arange(1024) % period == 0) * 200
    for pattern in (stripes[:, None, None], stripes[None, :, None]):
        small = resize(np.broadcast_to(pattern, (1024, 1024, 3)), 128, 128)
        assert np.abs(small - 200 / period).max() < 0.01


def test_hidden_pixels_do_not_reach_the_thumbnail():
    picture = hazy_picture()
    visible = np.add.outer(np.arange(240), np.arange(320)) > 270
    black, white = (np.where(visible[..., None], picture, np.uint8(fill)) for fill in (0, 255))
    small = thumbnail(black, 64, visible)
    assert np.array_equal(small, thumbnail(white, 64, visible))
    assert difference(small[40:, 40:], thumbnail(picture, 64)[40:, 40:]) < 1e-5
    # A flat patch would look like haze, so the collar must have the ground's texture.
    assert (
        np.abs(np.diff(small[:20, :20], axis=0)).mean()
        > 0.6 * np.abs(np.diff(small[40:, 40:], axis=0)).mean()
    )


def test_one_visible_pixel_fills_the_thumbnail():
    picture, visible = hazy_picture(), np.zeros((240, 320), bool)
    visible[100, 7] = True
    assert np.allclose(thumbnail(picture, 64, visible) * 255, picture[100, 7], atol=0.01)


def test_haze_level_is_the_veil():
    assert Field(np.full((2, 2, 3), 2, "f"), np.full((2, 2, 3), -0.8, "f")).haze_level == pytest.approx(0.4)
    assert str(Field.identity().haze_level) == "0.0"


def test_compiled_code_is_not_handed_pixels_that_it_would_misread():
    pixels = np.zeros((4, 10, 3), np.uint8)
    for wrong in (
        pixels[:, ::2],
        pixels[..., :2].copy(),
        pixels.astype(int),
        np.broadcast_to(pixels, (4, 10, 3)),
    ):
        with pytest.raises(ValueError, match="contiguous"):
            correct(wrong, Field.identity())


def test_a_huge_gain_saturates():
    pixels = np.full((4, 40, 3), 60_000, np.uint16)
    correct(pixels, Field(np.full((1, 1, 3), 1e30, "f"), np.zeros((1, 1, 3), "f")))
    assert (pixels == 65535).all()


def test_a_wide_picture_has_no_seam_where_the_field_is_widened_in_parts():
    gain = np.float32(np.random.default_rng(0).uniform(0.5, 2, (64, 64, 3)))
    pixels = np.full((300, 9000, 3), 100, np.uint8)
    correct(pixels, Field(gain, 0 * gain))
    assert np.abs(pixels - 100 * cv2.resize(gain, (9000, 300))).max() < 0.51


def test_the_loops_stay_in_bounds():
    """These tests and those of the planes again, with every index checked."""
    tests = [
        __file__,
        "tests/formats/test_ycbcr.py",
        "tests/video/test_smoothing.py",
        "tests/formats/test_jpeg.py",
    ]
    chosen = "bilinear or seam or jfif or as_their_rgb or blotches"
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-k", chosen, *tests]
    run = subprocess.run(command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
