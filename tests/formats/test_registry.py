import pytest

from tests.support.pictures import encode, hazy_picture
from unhaze import Reason, formats

HAZY = hazy_picture(32, 32)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.gif", encode(HAZY, "GIF")),
        ("a.ppm", encode(HAZY, "PPM")),
        ("a.heic", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"),
        ("a.avif", b"\0\0\0\x1cftypavif\0\0\0\0avifmif1miaf"),
        ("a.jxl", b"\xff\x0a\xfa\x7f"),
        ("a.psd", b"8BPS\0\1\0\0"),
        ("a.exr", b"v/1\x01\x02\0\0\0"),
        ("a.ecw", b"e\x02\x01\x03"),
        ("a.sid", b"msid\x03\0"),
        ("a.IMG", b"EHFA_HEADER_TAG\0"),
        ("a.ntf", b"NITF02.1003BF01"),
        ("a.webm", b"\x1aE\xdf\xa3\x9fB\x82\x84webm"),
        ("a.mpg", b"\0\0\x01\xbaD\0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_pictures_that_are_not_dehazed_are_known_as_pictures(fixed_dehazer, name, data):
    result = fixed_dehazer.process(data, name)
    assert (result.data, result.report.reason) == (data, Reason.UNSUPPORTED_FORMAT)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("marks.txt", b"BM1,500000.12,5200000.34,412.5\nBM2,500100.00,5200010.00,413.1\n"),
        ("points.txt", b"P1 500000.12 5200000.34\n"),
        ("points.csv", (b"GCP1,".ljust(187, b"1") + b"\n") * 3),
        ("a.aux", b"EHFA_HEADER_TAG\0"),
        ("a.rrd", b"EHFA_HEADER_TAG\0"),
        ("app.ts", b"export const a = 1;\n"),
        ("sound.ogg", b"OggS\0\2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sidecars_that_start_like_pictures_are_none(name, data):
    assert formats.identify(data, name) is None
