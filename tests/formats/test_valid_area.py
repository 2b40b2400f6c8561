"""Collars, bars, masks and nodata take no part in the estimate and stay as they were, in every format."""

import io

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.mosaics import footprint, read_masks, read_tiff, write_tiff
from tests.support.pictures import decode, difference, encode, hazy_picture
from unhaze.batch.folder import dehaze_folder
from unhaze.pixels.raster import Raster
from unhaze.pixels.samples import Samples

HAZY = hazy_picture(400, 300)
LOSSLESS = {"PNG": {}, "TIFF": {}, "WEBP": {"lossless": True}}
BARS = [((40, 40), (0, 0)), ((0, 0), (160, 0)), ((5, 20), (33, 33))]


@pytest.mark.parametrize("colour", [0, 114, 255])
@pytest.mark.parametrize("bars", BARS, ids=str)
@pytest.mark.parametrize("format", [*LOSSLESS, "JPEG"])
def test_a_picture_between_bars_comes_out_as_without_them(dehazer, format, bars, colour):
    barred, inside = (
        np.pad(HAZY, [*bars, (0, 0)], constant_values=colour),
        np.pad(np.ones((300, 400), bool), bars),
    )
    options = LOSSLESS.get(format, {"quality": 95})
    alone, result = (
        decode(dehazer.process(encode(each, format, **options), "a").data) for each in (HAZY, barred)
    )
    if format == "JPEG":
        assert difference(result[~inside], colour) < 1
        assert difference(cv2.blur(result[inside].reshape(HAZY.shape), (8, 8)), cv2.blur(alone, (8, 8))) < 2
    else:
        assert (result[~inside] == colour).all()
        assert difference(result[inside].reshape(HAZY.shape), alone) < 2


@pytest.mark.parametrize("colour", [0, 255])
@pytest.mark.parametrize("format", LOSSLESS)
def test_a_tilted_collar_is_known_without_georeferencing(dehazer, tmp_path, format, colour):
    ground = footprint(400, 300)
    collared = np.where(ground[..., None], HAZY, np.uint8(colour))
    dehazer.process_file(write_tiff(tmp_path / "a.tif", HAZY, mask=ground), tmp_path / "b.tif")
    result = decode(dehazer.process(encode(collared, format, **LOSSLESS[format]), "a").data)
    assert np.array_equal((result == colour).all(axis=2), ~ground)
    assert difference(result[ground], read_tiff(tmp_path / "b.tif")[ground]) < 0.5


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_a_blank_sky_is_not_a_bar(fixed_dehazer, format):
    skyline = 80 + 30 * np.sin(np.arange(400) / 40)
    picture = np.where((np.arange(300)[:, None] < skyline)[..., None], np.uint8(180), HAZY)
    assert difference(decode(fixed_dehazer.process(encode(picture, format), "a").data)[:40], 156) < 1


def test_a_burnt_out_sky_is_not_a_collar():
    sky = HAZY.copy()
    sky[:100] = (np.linspace(290, 200, 100)[:, None] + 20 * np.sin(np.arange(400) / 90)).clip(max=255)[
        ..., None
    ]
    assert [Raster(np.ascontiguousarray(np.rot90(sky, turns))).samples for turns in range(4)] == [
        Samples()
    ] * 4


@pytest.mark.parametrize("kind", ["nodata", "alpha"])
def test_the_valid_area_of_a_jpeg_compressed_tiff_is_exactly_what_it_was(fixed_dehazer, tmp_path, kind):
    if kind == "nodata":
        pixels, options = HAZY, {"nodata": 0, "photometric": "ycbcr", "tiled": True, "overviews": [2]}
    else:
        pixels = np.dstack([HAZY, np.full((300, 400), 255, "u1")]) * footprint(400, 300)[..., None]
        options = {"photometric": "rgb", "alpha": "yes"}
    source, output = write_tiff(tmp_path / "a.tif", pixels, compress="jpeg", **options), tmp_path / "b.tif"
    assert "Deflate" in fixed_dehazer.process_file(source, output).warnings[0]
    assert np.array_equal(read_masks(output), read_masks(source))
    assert np.array_equal(read_tiff(output)[..., 3:], read_tiff(source)[..., 3:])
    middle = np.s_[100:200, 150:250, :3]
    assert difference(read_tiff(output)[middle], np.clip(2.0 * read_tiff(source)[middle] - 204, 0, 255)) < 3


def test_gdals_mask_after_a_jpegs_end_still_works_and_hides_its_pixels(dehazer, tmp_path):
    ground, levels = footprint(400, 300), []
    for fill in (30, 220):
        masked = write_tiff(
            tmp_path / "a.tif", np.where(ground[..., None], HAZY, np.uint8(fill)), mask=ground
        )
        rasterio.shutil.copy(masked, tmp_path / "a.jpg", driver="JPEG", quality=95)
        levels.append(dehazer.process_file(tmp_path / "a.jpg", tmp_path / f"{fill}.jpg").haze_level)
        with pytest.warns(rasterio.errors.NotGeoreferencedWarning):
            assert np.array_equal(read_masks(tmp_path / f"{fill}.jpg")[..., 0], ground)
    assert levels[0] == pytest.approx(levels[1], abs=0.005) and levels[0] > 0.2


def stored(pixels, format):
    if format == "png":
        return cv2.imencode(".png", pixels[..., [2, 1, 0, 3][: pixels.shape[2]]])[1].tobytes()
    if format == "webp":
        return encode(pixels, "WEBP", lossless=True, exact=True)
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, photometric="rgb", extrasamples=["unassalpha"] * (pixels.shape[2] - 3))
    return file.getvalue()


def loaded(data, format):
    if format == "tif":
        return tifffile.imread(io.BytesIO(data))[..., :3]
    return cv2.imdecode(np.frombuffer(data, "u1"), cv2.IMREAD_UNCHANGED)[..., 2::-1]


RANGES = {"u1": [255], "u2": [1020, 4080, 65535], "i2": [4080, 16320], "f4": [1], "f8": [1]}
TYPES = {"png": ["u1", "u2"], "webp": ["u1"], "tif": list(RANGES)}


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_the_same_picture_is_the_same_in_any_format_depth_range_and_interface(
    dehazer, tmp_path_factory, data
):
    def choose(*choices):
        return data.draw(st.sampled_from(choices))

    format = choose(*TYPES)
    dtype = np.dtype(choose(*TYPES[format]))
    white = choose(*RANGES[dtype.str[1:]])
    area, interface = (
        choose("all", "black", "alpha", "bars"),
        choose("bytes", "file", "folder", "array", "bgr"),
    )
    ground = np.ones((300, 400), bool) if area == "all" else footprint(400, 300)
    if area == "bars":
        ground = np.pad(np.ones((240, 400), bool), ((30, 30), (0, 0)))
    expected = dehazer.process_array(np.dstack([HAZY, ground * np.uint8(255)]))[..., :3]

    picture = np.where(ground[..., None], HAZY, {"black": 0, "bars": 114}.get(area, 50)) * (white / 255)
    pixels = (picture if dtype.kind == "f" else np.rint(picture)).astype(dtype)
    if area == "alpha":
        pixels = np.dstack([pixels, ground * dtype.type(1 if dtype.kind == "f" else np.iinfo(dtype).max)])
    folder = tmp_path_factory.mktemp("crossed")
    source, output = folder / "in" / f"a.{format}", folder / "out" / f"a.{format}"
    source.parent.mkdir()
    source.write_bytes(stored(pixels, format))
    if interface == "array":
        result = dehazer.process_array(pixels)[..., :3]
    elif interface == "bgr":
        result = dehazer.process_pixels(pixels[..., [2, 1, 0, 3][: pixels.shape[2]]], channels="bgr")[0][
            ..., 2::-1
        ]
    elif interface == "bytes":
        result = loaded(dehazer.process(source.read_bytes(), "a").data, format)
    else:
        dehazer.process_file(source, output) if interface == "file" else dehaze_folder(
            source.parent, output.parent
        )
        result = loaded(output.read_bytes(), format)
    assert np.array_equal(result[~ground], pixels[..., :3][~ground])
    assert difference(result[ground] * (255 / white), expected[ground]) < 1
    assert difference(expected[ground], HAZY[ground]) > 20
