"""What the first pass reads, against other readers and on damaged input."""

from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.flights import exif, terrain
from tests.support.pictures import add_haze, encode
from unhaze import Dehazer
from unhaze.errors import PictureError
from unhaze.formats.exif import Capture

PICTURE = terrain(203, 131)
SAMPLE = encode(PICTURE, exif=exif(7), restart_marker_rows=2)
DAMAGE = st.lists(st.tuples(st.integers(3, 1200), st.integers(0, 255)), min_size=1, max_size=6)


def read_capture(data):
    with Dehazer().open(data, "a") as (source, _):
        return source.capture()


def damaged(changes):
    data = bytearray(SAMPLE)
    for place, octet in changes:
        data[place] = octet
    return bytes(data)


def test_frames_large_enough_to_be_read_at_an_eighth_are_steadied_as_small_ones_are(dehaze):
    scene = add_haze(terrain(400, 256))
    small = [np.ascontiguousarray(scene[:, x : x + 256]) for x in (0, 72, 144)]
    levels = []
    for side in (2040, 2048):
        _, results = dehaze(
            {f"{n}.jpg": encode(cv2.resize(each, (side, side))) for n, each in enumerate(small)}
        )
        assert all(result.steadied for result in results.values())
        levels.append([result.haze_level for result in results.values()])
    assert levels[0] == pytest.approx(levels[1], abs=0.01)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_capture_is_read_from_each_format(format):
    capture = read_capture(encode(PICTURE, format, exif=exif(67, -33.5, 151.25)))
    assert (capture.camera, capture.time) == ("DJI FC300S", "2026:06:23 16:01:07")
    assert (capture.latitude, capture.longitude) == pytest.approx((-33.5, 151.25))
    assert capture.exposure == pytest.approx(100 / 400 / 2.8**2)
    assert read_capture(encode(PICTURE, format)) == Capture()


def test_a_position_of_zero_means_that_there_was_no_fix():
    assert read_capture(encode(PICTURE, exif=exif(1, 0, 0))).latitude is None


def test_a_dji_frame_is_read_as_exiftool_reads_it(test_data):
    capture = read_capture((test_data / "camera/flight/DJI_0022.JPG").read_bytes())
    assert (capture.camera, capture.time) == ("DJI FC300S", "2016:06:23 16:32:27")
    assert (capture.latitude, capture.longitude) == pytest.approx((46.8429516, -91.9940517), abs=1e-7)


@given(DAMAGE)
@settings(max_examples=300, deadline=None, derandomize=True)
def test_damage_gives_nothing_or_something_usable(changes):
    data = damaged(changes)
    with suppress(PictureError):
        capture = read_capture(data)
        assert capture.latitude is None or abs(capture.latitude) <= 90
        assert capture.exposure is None or 0 < capture.exposure < np.inf
