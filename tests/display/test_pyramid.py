import io
import random
import tracemalloc
from contextlib import contextmanager, suppress

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support.mosaics import footprint, write_tiff
from tests.support.pictures import add_haze, clear_picture, decode, difference, encode
from unhaze.display import TILE, Pyramid, pyramid
from unhaze.display.layers import NoPreviewError
from unhaze.errors import InvalidOptionError, PictureError
from unhaze.pipeline import Options

SCENE = cv2.GaussianBlur(clear_picture(1500, 1100), (0, 0), 2)
SMALL = cv2.resize(SCENE, (320, 240), interpolation=cv2.INTER_AREA)


@pytest.fixture
def opened(dehazer):
    @contextmanager
    def open_(file, options=Options(), **how):  # noqa: B008 (it is frozen)
        stream = io.BytesIO(file) if isinstance(file, bytes) else file.open("rb")
        with stream, dehazer.open(stream, "a", options, **how) as (source, _):
            yield Pyramid(source)

    return open_


@pytest.mark.parametrize(
    "layout",
    [{"tiled": True}, {"tiled": True, "overviews": (2, 4)}, {"overviews": (3,)}, {"blockysize": 7}, "PNG"],
    ids=str,
)
def test_each_levels_tiles_join_up_to_the_picture(opened, tmp_path, monkeypatch, layout):
    monkeypatch.setattr(pyramid, "_KEPT_PIXELS", 400**2)
    file = encode(SCENE, "PNG") if layout == "PNG" else write_tiff(tmp_path / "a.tif", SCENE, **layout)
    with opened(file) as picture:
        for level in range(4):
            width, height = (-(-side >> level) for side in (1500, 1100))
            columns, rows = (range(-(-side // TILE)) for side in (width, height))
            joined = np.vstack(
                [np.hstack([decode(picture.tile(level, x, y).data) for x in columns]) for y in rows]
            )
            assert difference(joined, cv2.resize(SCENE, (width, height), interpolation=cv2.INTER_AREA)) < 4.5
        assert decode(picture.tile(20, 0, 0).data).shape == (1, 1, 3)
        with pytest.raises(InvalidOptionError, match="no such tile"):
            picture.tile(0, 3, 0)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_frame_is_shown_upright(opened, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(SCENE[:1024, :1280], exif=exif.tobytes())
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    with opened(data, least_side=128) as picture:
        shown = picture.preview(128)
    assert (shown.height, shown.width) == upright.shape[:2]
    small = decode(shown.data)
    assert difference(small, cv2.resize(upright, small.shape[1::-1], interpolation=cv2.INTER_AREA)) < 6


@pytest.mark.parametrize(("dtype", "white"), [("u2", 65535), ("u2", 1500), ("i2", 3000), ("f4", 0.3)])
def test_a_result_is_shown_on_the_scale_of_its_original(opened, tmp_path, dtype, white):
    hazy = add_haze(SMALL) / 255 * white
    paths = [write_tiff(tmp_path / f"{n}.tif", (hazy * n / 2).astype(dtype)) for n in (2, 1)]
    with opened(paths[0]) as before, opened(paths[1]) as after:
        after.share_scale(before)
        bright, dark = (decode(each.preview(320).data).mean() for each in (before, after))
    assert 100 < bright < 220
    assert dark == pytest.approx(bright / 2, abs=2)


@pytest.mark.parametrize("kind", ["alpha", "deep alpha", "mask", "nodata", "nan"])
def test_what_is_empty_is_transparent_and_nothing_else(opened, tmp_path, kind):
    inside, pixels = footprint(), SMALL.clip(min=1)
    pixels[100:140, 140:180, 2] = 0  # a shadow, which has nodata's value in one band
    with_alpha = np.dstack([pixels, inside * np.uint8(255)])
    content, options = {
        "alpha": (with_alpha, {"alpha": "YES", "photometric": "RGB"}),
        "deep alpha": (with_alpha * np.uint16(257), {"alpha": "YES", "photometric": "RGB"}),
        "mask": (pixels, {"mask": inside}),
        "nodata": (pixels * inside[..., None], {"nodata": 0}),
        "nan": (np.where(inside[..., None], pixels / np.float32(255), np.float32("nan")), {}),
    }[kind]
    with opened(write_tiff(tmp_path / "a.tif", content, **options)) as picture:
        assert (decode(picture.preview(320).data, "RGBA")[..., 3] == 255 * inside).all()


def test_pictures_that_are_only_copied_are_shown_too(opened, tmp_path):
    grey, five = SMALL[..., 1], np.dstack([SMALL, SMALL[..., :2]])
    for file in (encode(grey), encode(grey, "PNG"), write_tiff(tmp_path / "grey.tif", grey[..., None])):
        with opened(file) as picture:
            assert difference(decode(picture.preview(999).data, "L"), grey) < 4
    for bands, expected in ((None, SMALL), ("3,2,1", SMALL[..., ::-1])):
        with opened(write_tiff(tmp_path / "five.tif", five), Options(bands=bands)) as picture:
            assert difference(decode(picture.preview(999).data), expected) < 4
    with pytest.raises(PictureError, match="cannot be shown"), opened(encode(SMALL, "GIF")):
        pass


def test_transparency_is_not_taken_for_a_colour(dehazer, tmp_path):
    pixels = np.dstack([SMALL, footprint() * np.uint8(255)])
    path = write_tiff(tmp_path / "a.tif", pixels, alpha="YES", photometric="RGB")
    with pytest.raises(InvalidOptionError, match="band 4 of the TIFF is its transparency"):
        dehazer.process(path.read_bytes(), "a.tif", Options(bands="4,2,1"))


def test_a_mosaic_without_overviews_is_never_held_whole(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(pyramid, "_KEPT_PIXELS", 1000**2)
    pixels = np.tile(SCENE, (6, 5, 1))
    with opened(write_tiff(tmp_path / "a.tif", pixels, tiled=True)) as picture:
        tracemalloc.start()
        shown = [picture.preview(256), *(picture.tile(level, 0, 0) for level in range(5))]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < pixels.nbytes / 4
    assert difference(decode(shown[1].data), SCENE[:TILE, :TILE]) < 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "JPEG2000", "TIFF"])
def test_any_size_and_mode_is_shown_at_any_width_and_damage_is_a_picture_error(opened, format):
    rng = random.Random(format)
    for _ in range(25):
        size, width = (rng.randint(1, 700), rng.randint(1, 300)), rng.choice([1, 7, 64, 256, 999])
        picture = (
            Image.fromarray(SMALL).resize(size).convert(rng.choice(["RGB", "RGB", "RGBA", "L", "P", "CMYK"]))
        )
        try:
            picture.save(file := io.BytesIO(), format)
        except OSError:  # the format lacks that mode
            continue
        data = bytearray(file.getvalue())
        try:
            with opened(bytes(data), least_side=width) as whole:
                shown = whole.preview(width)
            assert (shown.width, shown.height) == size
            assert decode(shown.data).shape[1] == min(width, size[0])
        except NoPreviewError:
            assert picture.mode in ("P", "CMYK")
        data[rng.randrange(min(len(data), 200))] = rng.randrange(256)
        with suppress(PictureError), opened(bytes(data), least_side=width) as damaged:
            damaged.preview(width)
