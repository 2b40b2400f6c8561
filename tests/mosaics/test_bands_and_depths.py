import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.enums import ColorInterp

from tests.support.models import write_model
from tests.support.mosaics import footprint, read_tiff, write_tiff
from tests.support.pictures import clear_picture, difference, hazy_picture
from unhaze import Dehazer, Options, Reason
from unhaze.errors import InvalidOptionError

HAZY, CLEAR = hazy_picture(), clear_picture()
INFRARED = clear_picture(seed=5)[..., 1]


@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize(
    ("dtype", "white", "options"),
    [
        ("uint16", 65535, {}),
        ("uint16", 4095, {}),
        ("uint16", 4095, {"nbits": 12}),
        ("float32", 1, {}),
        ("float32", 255, {}),
        ("float32", 65535, {}),
    ],
)
def test_three_bands_keep_their_type_and_every_level(tmp_path, dehaze, photometric, dtype, white, options):
    fine = (HAZY + np.random.default_rng(0).random(HAZY.shape)) / 255
    pixels = (fine * white).astype(dtype)
    result = read_tiff(dehaze(write_tiff(tmp_path / "a.tif", pixels, photometric=photometric, **options)))
    assert result.dtype == dtype
    exact = np.clip(2.0 * pixels - 0.8 * white, 0, white)
    assert np.abs(result - exact).max() <= (0.51 if dtype == "uint16" else 1e-6 * white)


def test_every_depth_of_a_picture_gets_the_correction_that_its_array_does(tmp_path, dehaze, dehazer):
    expected = dehazer.process_array(HAZY)
    for dtype, white in (("uint8", 255), ("uint16", 4095), ("uint16", 65535), ("float32", 1)):
        source = write_tiff(tmp_path / "a.tif", (HAZY * (white / 255)).astype(dtype))
        assert difference(read_tiff(dehaze(source, dehazer)) * (255 / white), expected) < 0.6


def test_glints_beyond_the_usual_range_are_neither_clipped_nor_taken_for_white(tmp_path, dehaze):
    pixels = HAZY.astype(np.uint16) * 16
    pixels[:4, :4] = 20_000
    result = read_tiff(dehaze(write_tiff(tmp_path / "a.tif", pixels)))
    assert result[0, 0, 0] == 2 * 20_000 - round(0.8 * 4095)
    assert difference(result[4:] / 16, CLEAR[4:]) < 1


def test_negative_reflectance_and_infinity_are_left(tmp_path, dehaze):
    pixels = HAZY / np.float32(255)
    pixels[0, :3, 0] = -0.02, np.inf, np.nan
    result = read_tiff(dehaze(write_tiff(tmp_path / "a.tif", pixels)))
    np.testing.assert_array_equal(result[0, :3, 0], pixels[0, :3, 0])
    assert difference(result[1:] * 255, CLEAR[1:]) < 1


@pytest.mark.parametrize(
    ("extra", "options"),
    [(1, {"alpha": "yes"}), (1, {"photometric": "rgb"}), (1, {"photometric": "minisblack"}), (4, {})],
)
def test_more_bands_are_copied_unless_three_are_named(tmp_path, dehaze, reason_for, extra, options):
    infrared = INFRARED.copy()
    infrared[:40] = 0  # water, which must not pass for a hole
    pixels = np.dstack([HAZY[..., ::-1], *[infrared] * extra])
    source = write_tiff(tmp_path / "a.tif", pixels, **options)
    assert reason_for(source) is Reason.MULTISPECTRAL
    result = read_tiff(dehaze(source, bands=(3, 2, 1)))
    assert difference(result[..., 2::-1], CLEAR) < 1
    assert (result[..., 3:] == pixels[..., 3:]).all()


def test_the_true_alpha_of_a_multispectral_mosaic_is_heeded(tmp_path, dehaze):
    inside = footprint()
    pixels = np.dstack([INFRARED, HAZY, inside * np.uint8(255)])
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="minisblack", extrasamples=[0, 0, 0, 2])
    result = tifffile.imread(dehaze(tmp_path / "a.tif", bands=(2, 3, 4)))
    assert (result[~inside] == pixels[~inside]).all()
    assert difference(result[inside, 1:4], CLEAR[inside]) < 1


def test_bands_that_say_what_they_are_are_believed(tmp_path, dehaze, reason_for):
    def blue_first(dataset):
        dataset.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red]

    def false_colour(dataset):
        dataset.descriptions = ("NIR", "Red", "Green")

    red_only = Dehazer(write_model(tmp_path / "models", gain=1, offset=np.reshape([-0.2, 0, 0], (3, 1, 1))))
    result = read_tiff(dehaze(write_tiff(tmp_path / "a.tif", HAZY, finish=blue_first), red_only))
    assert (result == HAZY - np.uint8([0, 0, 51])).all()
    assert reason_for(write_tiff(tmp_path / "b.tif", HAZY, finish=false_colour)) is Reason.MULTISPECTRAL


def test_a_band_that_is_not_there_is_an_error(tmp_path, dehaze):
    with pytest.raises(InvalidOptionError, match=r"band 5 .* 3 bands"):
        dehaze(write_tiff(tmp_path / "a.tif", HAZY), bands=(5, 2, 1))


@pytest.mark.parametrize("text", ["1,2", "1,2,2", "0,1,2", "r,g,b", "", "1,2,3,4"])
def test_bands_are_three_different_numbers(text):
    with pytest.raises(InvalidOptionError):
        Options(bands=text)


@pytest.mark.parametrize(
    ("name", "pixels", "options", "reason"),
    [
        ("a.tif", HAZY[..., :1].astype(np.uint16) * 200, {}, Reason.GREYSCALE),
        ("a.tif", HAZY[..., [1, 1, 1]], {}, Reason.GREYSCALE),
        ("a.tif", HAZY.astype(np.int32), {}, Reason.TIFF_CODING),
        ("a.tif", np.dstack([HAZY, INFRARED]), {"photometric": "cmyk"}, Reason.TIFF_CODING),
        ("crops_mask.tif", HAZY // 64 * 64, {}, Reason.MASK),
    ],
)
def test_what_is_not_a_colour_photograph_is_copied(tmp_path, reason_for, name, pixels, options, reason):
    assert reason_for(write_tiff(tmp_path / name, pixels, **options)) is reason


def test_pages_and_dng_are_copied(tmp_path, reason_for):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([HAZY, HAZY]), photometric="rgb")
    tifffile.imwrite(tmp_path / "b.tif", HAZY, extratags=[(50706, "B", 4, b"\1\4\0\0", True)])
    assert (reason_for(tmp_path / "a.tif"), reason_for(tmp_path / "b.tif")) == (Reason.LAYERED, Reason.RAW)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("ortho_rgba_pix4d.tif", None),
        ("landsat_uint16_nodata.tif", None),
        ("ycbcr_jpeg_mask.tif", None),
        ("naip_rgbn.tif", Reason.MULTISPECTRAL),
        ("micasense_rededge_band1.tif", Reason.MULTISPECTRAL),
    ],
)
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_real_files(test_data, tmp_path, fixed_dehazer, name, reason):
    source, target = test_data / "camera" / name, tmp_path / name
    assert fixed_dehazer.process_file(source, target).reason is reason
    assert (target.read_bytes() == source.read_bytes()) == bool(reason)
    with rasterio.open(source) as before, rasterio.open(target) as after:
        assert (after.profile, after.overviews(1)) == (before.profile, before.overviews(1))
        assert (after.read_masks() == before.read_masks()).all()
