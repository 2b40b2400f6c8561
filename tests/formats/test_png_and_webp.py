import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from tests.support.pictures import clear_picture, decode, difference, encode, hazy_picture
from unhaze.core.report import Reason
from unhaze.formats import png

ALPHA = np.broadcast_to(np.clip(np.arange(320) - 40, 0, 255).astype(np.uint8), (240, 320))
LOSSLESS = [("PNG", {}), ("WEBP", {"lossless": True, "exact": True})]


@pytest.fixture
def dehaze(fixed_dehazer):
    return lambda data: fixed_dehazer.process(data, "a").data


def opened(data):
    image = Image.open(io.BytesIO(data))
    image.load()
    return image


@pytest.mark.parametrize(("format", "options"), LOSSLESS)
def test_a_lossless_file_stays_lossless(dehaze, fixed_dehazer, format, options):
    output = opened(dehaze(encode(hazy_picture(), format, **options)))
    assert (output.format, output.mode) == (format, "RGB")
    assert np.array_equal(output, fixed_dehazer.process_array(hazy_picture()))


def test_a_lossy_webp_stays_lossy(dehaze):
    output = dehaze(encode(hazy_picture(), "WEBP", quality=95))
    assert output[30:34] == b"VP8 "
    assert difference(decode(output), clear_picture()) < 6


@pytest.mark.parametrize(("format", "options"), [*LOSSLESS, ("WEBP", {"quality": 95})])
def test_alpha_survives(dehaze, format, options):
    source = np.dstack([hazy_picture(), ALPHA])
    output = np.asarray(opened(dehaze(encode(source, format, **options))))
    assert np.array_equal(output[..., 3], ALPHA)
    assert difference(output[:, 48:, :3], clear_picture()[:, 48:]) < 6
    assert "quality" in options or np.array_equal(output[ALPHA == 0], source[ALPHA == 0])


@pytest.mark.parametrize("channels", [3, 4])
def test_sixteen_bits_survive(dehaze, channels):
    source = np.random.default_rng(0).integers(27_000, 58_000, (50, 70, channels), np.uint16)
    output = cv2.imdecode(np.frombuffer(dehaze(cv2.imencode(".png", source)[1].tobytes()), "u1"), -1)
    assert output.dtype == np.uint16
    assert np.abs(output[..., :3] - (2.0 * source[..., :3] - 0.8 * 65535)).max() <= 0.51
    assert np.array_equal(output[..., 3:], source[..., 3:])


@pytest.mark.parametrize(("options", "mode"), [({}, "RGB"), ({"transparency": bytes([0, 128])}, "RGBA")])
def test_a_palette_becomes_true_colour(dehaze, options, mode):
    source = encode(Image.fromarray(hazy_picture()).quantize(256), "PNG", **options)
    source = source[:-12] + png.pack(b"bKGD", b"\x05") + source[-12:]
    output = dehaze(source)
    assert opened(output).mode == mode
    assert np.array_equal(decode(output, "RGBA")[..., 3], decode(source, "RGBA")[..., 3])
    assert difference(decode(output), np.clip(2.0 * decode(source, "RGBA")[..., :3] - 204, 0, 255)) < 0.1
    assert png.pack(b"bKGD", struct.pack(">3H", *opened(source).getpalette()[15:18])) in output


def test_a_map_of_labels_is_a_mask(fixed_dehazer):
    labels = Image.fromarray(np.uint8(np.add.outer(np.arange(240) // 80, np.arange(320) // 80)))
    labels.putpalette(range(120, 240, 6)[:18])
    assert fixed_dehazer.process(encode(labels, "PNG"), "a.png").report.reason is Reason.MASK


def test_a_colour_key_marks_the_same_pixels_afterwards(dehaze):
    picture = hazy_picture()
    picture[:50], picture[50:60] = 0, 90  # the second band dehazes to black, which is the key
    source = encode(picture, "PNG", transparency=(0, 0, 0))
    output = dehaze(source)
    assert opened(output).mode == "RGB"
    assert np.array_equal(decode(output, "RGBA")[..., 3], decode(source, "RGBA")[..., 3])
    assert decode(output)[50:60].max() == 1


@pytest.mark.parametrize("format", ["PNG", "WEBP"])
def test_exif_xmp_and_profile_survive_and_nothing_is_rotated(dehaze, format):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112] = 6
    text.add_itxt("XML:com.adobe.xmp", "<odd/>é")
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    source = encode(hazy_picture(), format, exif=exif, icc_profile=profile, xmp=b"<odd/>!", pnginfo=text)
    output = dehaze(source)
    for key in ("exif", "xmp", "icc_profile"):
        assert opened(output).info[key] == opened(source).info[key]
    assert opened(output).size == (320, 240)
    assert b"unhaze model=fast version=1 strength=1" in output


def test_png_chunks_keep_their_side_of_the_pixels_unless_they_index_them(dehaze):
    plain = encode(hazy_picture(), "PNG")
    before = png.pack(b"gAMA", struct.pack(">I", 45455)) + png.pack(b"prVt", b"mine")
    after = png.pack(b"tEXt", b"Author\0me") + plain[-12:] + b"trailer"
    output = dehaze(plain[:33] + before + png.pack(b"iDOT", bytes(28)) + plain[33:-12] + after)
    assert output.startswith(plain[:33] + before)
    assert output.endswith(after)
    assert b"iDOT" not in output
    assert opened(output).text["unhaze"].endswith("strength=1")


@pytest.mark.parametrize("format", ["PNG", "WEBP"])
def test_an_animation_is_copied_whole(fixed_dehazer, format):
    source = encode(
        hazy_picture(), format, save_all=True, append_images=[Image.fromarray(hazy_picture(seed=1))]
    )
    result = fixed_dehazer.process(source, "a")
    assert (result.data, result.report.reason) == (source, Reason.ANIMATED)
