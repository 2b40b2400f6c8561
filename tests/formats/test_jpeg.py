import io
import struct
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.support.pictures import clear_picture, decode, difference, encode, hazy_jpeg, hazy_picture
from tests.support.programs import require_program
from unhaze.core.field import Field
from unhaze.core.report import Reason
from unhaze.errors import CorruptFileError, PictureError, TruncatedFileError
from unhaze.formats.jpeg.segments import pack
from unhaze.pixels.kernels import correct

XMP = pack(
    0xE1,
    b"http://ns.adobe.com/xap/1.0/\0<x:xmpmeta xmlns:x='adobe:ns:meta/'>"
    b"<rdf:RDF xmlns:rdf='http://www.w3.org/1999/02/22-rdf-syntax-ns#'>"
    b"<rdf:Description xmlns:drone-dji='http://www.dji.com/drone-dji/1.0/' "
    b"drone-dji:GimbalYawDegree='+10.5' drone-dji:GimbalYawDegree='+10.6'/></rdf:RDF></x:xmpmeta>",
)
# A MakerNote that points outside itself, a tag of no known type, and a whole JPEG as the thumbnail.
EXIF = pack(
    0xE1,
    b"Exif\0\0II*\0"
    + struct.pack("<IHHHIIHHIII", 8, 2, 0x927C, 7, 14, 38, 0x0132, 99, 2**31, 2**32 - 1, 0)
    + struct.pack("<HHHII", 1, 1, 2, 8, 52)
    + b"outside\0"
    + hazy_jpeg(32, 24),
)


def with_segments(data, *segments):
    return data[:2] + b"".join(segments) + data[2:]


def opened(data):
    return Image.open(io.BytesIO(data))


def sampling(data):
    return [(across, down) for _, across, down, _ in opened(data).layer]


def assert_dehazed(data):
    assert difference(decode(data), clear_picture()) < 8


def cjpeg(*options):
    command = [require_program("cjpeg"), "-quality", "95", *options]
    return subprocess.run(
        command, input=encode(hazy_picture(), "PPM"), capture_output=True, check=True
    ).stdout


@pytest.fixture
def dehaze(fixed_dehazer):
    return lambda data: fixed_dehazer.process(data, "a.jpg").data


def test_metadata_survives_byte_for_byte_in_order_and_ahead_of_our_comment(dehaze):
    metadata = (
        EXIF + XMP + pack(0xE7, b"DJI-DBG\0\xff\xd9") + pack(0xED, b"Photoshop 3.0\0") + pack(0xFE, b"mine")
    )
    other = encode(hazy_picture() // 2 + 60)  # which the EXIF thumbnail is not a preview of
    bare = other[:2] + other[20:]  # cameras write no JFIF segment
    output = dehaze(with_segments(bare, metadata))
    assert output.startswith(b"\xff\xd8" + metadata + pack(0xFE, b"unhaze model=fast version=1 strength=1"))
    assert output[2 + len(metadata) :] == dehaze(bare)[2:]


def test_the_colour_profile_and_density_survive(dehaze):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + bytes(70_000)
    info = opened(dehaze(encode(hazy_picture(), icc_profile=profile, dpi=(300, 300)))).info
    assert (info["icc_profile"], info["dpi"]) == (profile, (300, 300))


@pytest.mark.parametrize("orientation", [6, 8])
def test_pixels_are_not_rotated_and_the_tag_is_kept(dehaze, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    output = dehaze(encode(hazy_picture(), exif=exif))
    assert opened(output).getexif()[0x0112] == orientation
    assert_dehazed(output)


@pytest.mark.parametrize(
    "options",
    [
        *(f"-sample {layout}" for layout in ("1x1", "2x1", "2x2", "1x2", "4x1")),
        *("-progressive", "-restart 1", "-restart 3B -progressive", "-arithmetic", "-optimize", "-rgb"),
    ],
)
def test_every_coding_is_dehazed_and_keeps_its_subsampling(dehaze, options):
    source = cjpeg(*options.split())
    output = dehaze(source)
    assert_dehazed(output)
    assert sampling(output) == sampling(source)
    assert opened(output).info.get("adobe_transform") == opened(source).info.get("adobe_transform")


@pytest.mark.parametrize(
    ("layout", "written"),
    [
        ("2x2,1x2,1x2", (2, 1)),
        ("3x1", (2, 1)),
        ("1x4", (1, 2)),
        ("2x2,2x1,1x1", (1, 2)),
        ("1x1,2x2,1x1", (1, 1)),
    ],
)
def test_a_rare_layout_is_written_with_no_less_chroma(dehaze, layout, written):
    output = dehaze(cjpeg("-sample", layout))
    assert_dehazed(output)
    assert sampling(output) == [written, (1, 1), (1, 1)]


@pytest.mark.parametrize("black_ink", [False, True])
def test_cmyk_stays_cmyk(dehaze, black_ink):
    hazy = hazy_picture()
    white = hazy.max(axis=2, keepdims=True) if black_ink else np.full((240, 320, 1), 255)
    inks = np.uint8(255 - np.rint(np.dstack([255.0 * hazy / white, white])))
    output = dehaze(encode(Image.frombytes("CMYK", (320, 240), inks.tobytes())))
    assert (opened(output).mode, output.count(b"Adobe")) == ("CMYK", 1)
    assert_dehazed(output)


@pytest.mark.parametrize(
    "options",
    [*({"quality": level} for level in (5, 75, 93, 100)), {"quality": -1, "qtables": [[3] * 64, [9] * 64]}],
)
def test_no_coefficient_is_quantised_more_coarsely(dehaze, options):
    source = encode(hazy_picture(), **options)
    before, after = (np.array(list(opened(data).quantization.values())) for data in (source, dehaze(source)))
    assert (after <= before).all()
    assert options["quality"] < 90 or (after == before).all()


def test_trailing_bytes_survive(dehaze):
    trailer = b"\0\0ftypmp42 a motion photo \xff\xd9 and more"
    assert dehaze(hazy_jpeg() + trailer) == dehaze(hazy_jpeg()) + trailer


def with_preview():
    preview = Image.fromarray(hazy_picture(64, 48))
    return encode(hazy_picture(), "MPO", quality=92, save_all=True, append_images=[preview])


def test_the_index_of_an_mpf_preview_is_brought_up_to_date(dehaze):
    source = with_preview()
    output = dehaze(source)
    before, after = opened(source), opened(output)
    first, second = (entry["Size"] for entry in after.mpinfo[0xB002])
    assert first + second == len(output) != len(source)
    before.seek(1)
    after.seek(1)
    assert difference(np.array(after), np.clip(2.0 * np.array(before) - 204, 0, 255)) < 0.3 * difference(
        np.array(after), np.array(before)
    )
    assert_dehazed(output)


def test_an_index_that_was_already_wrong_is_dropped(dehaze):
    source = with_preview()
    for broken in (
        source[: source.index(b"\xff\xd9") + 2],
        with_segments(hazy_jpeg(), pack(0xE2, b"MPF\0II")),
    ):
        output = dehaze(broken)
        assert b"MPF\0" not in output
        assert_dehazed(output)


@pytest.mark.parametrize(
    "quirk",
    [
        lambda data: data[:20] + b"stray\xff\xff" + data[20:],
        lambda data: data[:-2] + bytes(500) + data[-2:],
        lambda data: data.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00", 1),
        lambda data: data.replace(b"JFIF\0\x01", b"JFIF\0\x02", 1),
        lambda data: with_segments(data, pack(0xE2, b"ICC_PROFILE\0\x02\x01half")),
    ],
    ids=[
        "bytes between segments",
        "filler before the end",
        "zero scan parameters",
        "JFIF 2",
        "broken profile",
    ],
)
def test_a_harmless_quirk_gives_the_same_pixels(dehaze, quirk):
    source = quirk(hazy_jpeg())
    assert source != hazy_jpeg()
    assert np.array_equal(decode(dehaze(source)), decode(dehaze(hazy_jpeg())))
    with pytest.raises(PictureError):
        dehaze(source[:3000] + source[9000:])


def test_a_cut_is_not_hidden_by_a_later_end_marker(dehaze):
    cut = with_segments(hazy_jpeg(), EXIF)[:-4000]
    for data in (cut, cut + b"\xff\xd9", cut + bytes(4000)):
        with pytest.raises(TruncatedFileError, match=r"^a\.jpg: .*cut short"):
            dehaze(data)


def test_a_lost_restart_interval_is_damage(dehaze):
    source = cjpeg("-restart", "1")
    with pytest.raises(CorruptFileError):
        dehaze(source[: source.index(b"\xff\xd2")] + source[source.index(b"\xff\xd3") :])


@pytest.mark.parametrize(
    ("segments", "reason"),
    [
        ([pack(0xE3, b"\x10\x44" * 30_000), pack(0xE4, bytes(256)), pack(0xE5, bytes(999))], Reason.THERMAL),
        ([pack(0xE1, b"FLIR\0\x01\0\0FFF\0")], Reason.THERMAL),
        ([pack(0xE4, b"[ae_dbg_info:]"), pack(0xE5, b"ssuniqueid")], None),
        ([pack(0xE3, b"Meta\0\0II*\0")], None),
    ],
    ids=["DJI", "FLIR", "debug data", "Kodak"],
)
def test_radiometric_files_are_told_from_ordinary_ones(fixed_dehazer, segments, reason):
    assert fixed_dehazer.process(with_segments(hazy_jpeg(), *segments), "a.jpg").report.reason is reason


@pytest.mark.parametrize("sampling", ["3x1", "2x2,2x1,1x1"])
def test_a_rare_layout_that_is_cut_and_closed_is_not_padded_with_grey(dehaze, sampling):
    data = cjpeg("-sample", sampling)
    with pytest.raises(TruncatedFileError):
        dehaze(data[: len(data) // 2] + b"\xff\xd9")


@pytest.mark.parametrize(("width", "subsampling"), [(320, 2), (320, 1), (320, 0), (321, 2)])
def test_dense_haze_does_not_become_colour_blotches(fixed_dehazer, width, subsampling):
    clear = np.full((480, width, 3), 120, np.uint8)
    clear[:, 160:] = 200, 60, 40
    hazy = clear / 8 + 178.5 + np.random.default_rng(0).normal(0, 2, clear.shape)
    data = encode(np.rint(hazy).astype(np.uint8), quality=95, subsampling=subsampling)
    field = Field(np.full((1, 1, 3), 8, np.float32), np.full((1, 1, 3), -5.6, np.float32))
    plain = decode(data).copy()
    correct(plain, field)
    calmed = decode(fixed_dehazer.process(data, "a.jpg", field=field).data)

    def blotchiness(picture):
        return (picture[:, :150, 0] - picture[:, :150, 2].astype(float)).std()

    assert blotchiness(calmed) < 0.7 * blotchiness(plain)
    for beside_the_edge in (156, 163):
        assert difference(calmed[:, beside_the_edge].mean(axis=0), clear[0, beside_the_edge]) < 5
