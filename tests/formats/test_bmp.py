import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support.pictures import decode, encode, hazy_picture
from unhaze import Reason, errors

HAZY = hazy_picture(101, 60)


def by_hand(rows, height, masks=()):
    """With the latest header, and something after the pixels where a colour profile would be."""
    padded = b"".join(row.tobytes().ljust(-(-row.nbytes // 4) * 4, b"\0") for row in rows)
    header = struct.pack("<IiiHHI20x", 124, rows.shape[1], height, 1, 8 * rows.shape[2], 3 if masks else 0)
    header = (header + struct.pack(f"<{len(masks)}I", *masks)).ljust(124, b"\0")
    return b"BM" + struct.pack("<I4xI", 145 + len(padded), 138) + header + padded + b"profile"


@pytest.mark.parametrize(
    "source", [encode(HAZY, "BMP"), by_hand(HAZY[..., ::-1], -60)], ids=["upward", "downward"]
)
def test_only_the_pixels_change_and_they_are_those_of_a_png(dehazer, source):
    result = dehazer.process(source, "a.bmp")
    assert (result.report.outcome, result.report.media_type) == ("dehazed", "image/bmp")
    assert np.array_equal(decode(result.data), decode(dehazer.process(encode(HAZY, "PNG"), "a").data))
    assert cv2.imdecode(np.frombuffer(result.data, np.uint8), cv2.IMREAD_COLOR).shape == HAZY.shape
    assert result.data[6:54] == source[6:54]
    assert (b"profile" in result.data) == (b"profile" in source)
    assert dehazer.process(result.data, "b.bmp").report.reason is Reason.ALREADY_DEHAZED


def test_alpha_and_what_it_hides_stay(dehazer):
    pixels = np.dstack([HAZY, np.pad(np.full((40, 81), 255, np.uint8), 10)])
    source = by_hand(pixels[::-1, :, ::-1], 60, (0xFF000000, 0xFF0000, 0xFF00, 0xFF))
    expected = decode(dehazer.process(encode(pixels, "PNG"), "a").data, "RGBA")
    assert np.array_equal(decode(dehazer.process(source, "a.bmp").data, "RGBA"), expected)


@pytest.mark.parametrize(
    ("mode", "reason"), [("L", Reason.GREYSCALE), ("1", Reason.GREYSCALE), ("P", Reason.UNSUPPORTED_FORMAT)]
)
def test_palettes_are_copied(dehazer, mode, reason):
    assert dehazer.process(encode(Image.fromarray(HAZY).convert(mode), "BMP"), "a").report.reason is reason


def test_cut_and_damaged_files_give_only_picture_errors(fixed_dehazer):
    data, rng, refused = encode(HAZY, "BMP"), np.random.default_rng(0), 0
    for cut in (18, 31, 54, len(data) - 9):
        with pytest.raises(errors.TruncatedFileError):
            fixed_dehazer.process(data[:cut], "a")
    for _ in range(200):
        damaged = bytearray(data)
        damaged[rng.integers(10, 34)] = rng.integers(256)
        try:
            fixed_dehazer.process(bytes(damaged), "a")
        except errors.PictureError:
            refused += 1
    assert refused > 10
