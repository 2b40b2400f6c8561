"""Depth, scale, offset, sign, band names and gamma are understood before anything is estimated."""

import struct

import cv2
import numpy as np
import pytest
import rasterio
import tifffile

import unhaze
from tests.support.mosaics import read_tiff, write_tiff
from tests.support.pictures import clear_picture, difference, encode, hazy_picture
from unhaze import Reason
from unhaze.formats import png

CLEAR, HAZY = clear_picture(), hazy_picture()
STORAGE = {"plain": (1e-4, 0), "sentinel2": (1e-4, -0.1), "landsat": (2.75e-5, -0.2)}


def as_reflectance(path, reflectance, scale, offset):
    def declare(dataset):
        dataset.scales, dataset.offsets = [scale] * 3, [offset] * 3

    return write_tiff(path, np.rint((reflectance - offset) / scale).astype("u2"), finish=declare)


def dehazed(dehazer, source):
    output = source.with_name("out_" + source.name)
    return dehazer.process_file(source, output), read_tiff(output)


@pytest.mark.parametrize("storage", STORAGE)
def test_clear_reflectance_stays_as_it_is(dehazer, tmp_path, storage):
    source = as_reflectance(tmp_path / "a.tif", (CLEAR / 255) ** 2.2 * 0.35 + 0.02, *STORAGE[storage])
    assert dehazed(dehazer, source)[0].reason is Reason.LITTLE_HAZE


def test_hazy_reflectance_comes_out_the_same_however_it_is_stored_and_never_negative(dehazer, tmp_path):
    reflectance = HAZY / 255 * 0.4
    reflectance[:2, :2] = 0.001
    results = []
    for name, (scale, offset) in STORAGE.items():
        report, pixels = dehazed(
            dehazer, as_reflectance(tmp_path / f"{name}.tif", reflectance, scale, offset)
        )
        assert report.outcome == "dehazed"
        results.append(pixels * scale + offset)
    assert min(each.min() for each in results) >= -1e-9
    assert max(np.abs(each - results[0]).max() for each in results) < 1e-3


def test_a_sample_that_is_already_below_zero_reflectance_is_left(fixed_dehazer, tmp_path):
    reflectance = HAZY / 255 * 0.4
    reflectance[5, 5] = -0.02
    _, pixels = dehazed(fixed_dehazer, as_reflectance(tmp_path / "a.tif", reflectance, *STORAGE["sentinel2"]))
    assert pixels[5, 5].tolist() == [800] * 3


@pytest.mark.parametrize("pedestal", [1000, 5000])
def test_a_satellites_undeclared_offset_is_not_taken_for_haze(fixed_dehazer, tmp_path, pedestal):
    counts = CLEAR.astype("u2") * 12 + np.uint16(pedestal + 100)
    source = write_tiff(tmp_path / "a.tif", counts, transform=rasterio.Affine(30, 0, 5e5, 0, -30, 4e6))
    assert dehazed(fixed_dehazer, source)[1].min() == pedestal


def test_a_real_landsat_scene_keeps_its_zero_and_its_collar(dehazer, test_data, tmp_path):
    source = test_data / "camera/landsat_uint16_nodata.tif"
    dehazer.process_file(source, tmp_path / "a.tif", unhaze.Options(haze="always"))
    before, after = read_tiff(source), read_tiff(tmp_path / "a.tif")
    assert np.array_equal(before == 0, after == 0)
    assert after[before >= 5000].min() >= 5000


def test_twelve_bits_are_the_same_in_any_container(dehazer, tmp_path):
    deep = HAZY.astype("u2") * 16
    _, expected = dehazed(dehazer, write_tiff(tmp_path / "u2.tif", deep))
    assert difference(expected / 16, dehazer.process_array(HAZY)) < 1
    from_png = dehazer.process(cv2.imencode(".png", deep[..., ::-1])[1].tobytes(), "a.png").data
    others = [
        cv2.imdecode(np.frombuffer(from_png, "u1"), cv2.IMREAD_UNCHANGED)[..., ::-1],
        *(dehazer.process_array(deep.astype(dtype)) for dtype in ("u2", "i2")),
        *(
            dehazed(dehazer, write_tiff(tmp_path / f"{dtype}.tif", deep.astype(dtype)))[1]
            for dtype in ("i2", "f8")
        ),
    ]
    assert all(np.abs(other.astype(float) - expected).max() <= 1 for other in others)


def test_signed_samples_keep_their_nodata_and_their_negatives(fixed_dehazer, tmp_path):
    signed = HAZY.astype("i2") * 16
    signed[:40, :40], signed[100, 100] = -9999, -12
    _, pixels = dehazed(fixed_dehazer, write_tiff(tmp_path / "a.tif", signed, nodata=-9999, compress="lzw"))
    assert np.array_equal(pixels[signed < 0], signed[signed < 0])
    assert np.array_equal(pixels < 0, signed < 0)
    assert difference(pixels[50:] / 16, CLEAR[50:]) < 1


@pytest.mark.parametrize(
    "names",
    [
        ("B02", "B03", "B04"),
        ("SR_B2", "SR_B3", "SR_B4"),
        ("SR_B1", "SR_B2", "SR_B3"),
        ("Blue band", "green", "R"),
    ],
)
def test_known_band_names_give_the_order(dehazer, tmp_path, names):
    tinted = np.uint8(CLEAR * 0.5 + (80, 100, 125))
    _, expected = dehazed(dehazer, write_tiff(tmp_path / "rgb.tif", tinted))
    source = write_tiff(
        tmp_path / "a.tif", tinted[..., ::-1], finish=lambda file: setattr(file, "descriptions", names)
    )
    assert np.array_equal(dehazed(dehazer, source)[1][..., ::-1], expected)


def test_a_false_colour_composite_is_known_by_its_band_names(dehazer, tmp_path):
    names = "B08", "B04", "B03"
    source = write_tiff(tmp_path / "a.tif", HAZY, finish=lambda file: setattr(file, "descriptions", names))
    assert dehazed(dehazer, source)[0].reason is Reason.MULTISPECTRAL


def profile(curve):
    return bytes(128) + struct.pack(">I4sII", 1, b"gTRC", 144, len(curve)) + curve


LINEAR_CURVES = [
    b"curv" + bytes(8),
    b"curv" + struct.pack(">4xIH", 1, 256),
    b"curv" + struct.pack(">4xI3H", 3, 0, 32768, 65535),
    b"para" + struct.pack(">8xi", 65536),
]


@pytest.mark.parametrize("curve", [None, *LINEAR_CURVES])
def test_a_linear_picture_is_dehazed_as_it_would_be_shown(fixed_dehazer, tmp_path, curve):
    linear = np.rint((HAZY / 255) ** 2.2 * 65535).astype("u2")
    if curve:
        tifffile.imwrite(tmp_path / "a.tif", linear, iccprofile=profile(curve))
        fixed_dehazer.process_file(tmp_path / "a.tif", tmp_path / "b.tif")
        result = tifffile.imread(tmp_path / "b.tif")
    else:
        plain = cv2.imencode(".png", linear)[1].tobytes()
        data = plain[:33] + png.pack(b"gAMA", struct.pack(">I", 100_000)) + plain[33:]
        result = cv2.imdecode(
            np.frombuffer(fixed_dehazer.process(data, "a").data, "u1"), cv2.IMREAD_UNCHANGED
        )
    assert difference((result / 65535) ** (1 / 2.2) * 255, CLEAR) < 1


def test_a_profile_with_a_gamma_changes_nothing(fixed_dehazer):
    data = encode(HAZY, "PNG", icc_profile=profile(b"curv" + struct.pack(">4xIH", 1, 563)))
    result = cv2.imdecode(np.frombuffer(fixed_dehazer.process(data, "a").data, "u1"), cv2.IMREAD_COLOR_RGB)
    assert difference(result, CLEAR) < 1
