import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.pictures import encode, hazy_picture
from unhaze import errors

PICTURE = hazy_picture(40, 24)
FILES = {
    "jpeg": encode(PICTURE),
    "progressive": encode(PICTURE, progressive=True),
    "grey": encode(PICTURE[..., 0]),
    "png": encode(PICTURE, "PNG"),
    "palette": encode(Image.fromarray(PICTURE).quantize(16), "PNG", transparency=0),
    "webp": encode(np.dstack([PICTURE, PICTURE[..., 0]]), "WEBP"),
    "lossless": encode(PICTURE, "WEBP", lossless=True),
}


@pytest.mark.parametrize(
    ("data", "code"),
    [(b"", "empty_file"), (b"<html>404</html>", "unknown_format"), (bytes(999), "unknown_format")],
)
def test_the_error_names_the_file_and_the_cause(fixed_dehazer, data, code):
    with pytest.raises(errors.PictureError, match=r"^day 1/a\.jpg: \w+") as caught:
        fixed_dehazer.process(data, "day 1/a.jpg")
    assert caught.value.code == code


@pytest.mark.parametrize("kind", FILES)
def test_a_file_cut_anywhere_is_reported_as_cut(fixed_dehazer, kind):
    # A JPEG of one scan is whole without its end marker.
    for length in range(12, len(FILES[kind]) - 2 * (kind == "jpeg")):
        with pytest.raises(errors.TruncatedFileError):
            fixed_dehazer.process(FILES[kind][:length], "a")


def test_a_flipped_bit_in_a_png_is_damage(fixed_dehazer):
    data = bytearray(FILES["png"])
    data[200] ^= 1
    with pytest.raises(errors.CorruptFileError, match="checksum"):
        fixed_dehazer.process(bytes(data), "a")


@pytest.mark.parametrize("kind", FILES)
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(edits=st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=3))
def test_changed_bytes_give_a_readable_file_or_a_picture_error(fixed_dehazer, kind, edits):
    data = bytearray(FILES[kind])
    for place, value in edits:
        data[place % len(data)] = value
    try:
        result = fixed_dehazer.process(bytes(data), "a")
    except errors.PictureError as error:
        assert str(error).startswith("a: ")
    else:
        again = fixed_dehazer.process(result.data, "a").report
        assert (again.width, again.height) == (result.report.width, result.report.height)
