"""Large mosaics, in small: the windows and chunks are shrunk instead."""

import cv2
import numpy as np
import pytest

from tests.support.mosaics import footprint, read_tiff, write_tiff
from tests.support.pictures import clear_picture, difference, difference_in_equal_light, hazy_picture
from unhaze import Dehazer
from unhaze.core.field import Field
from unhaze.formats.tiff import image
from unhaze.pixels import survey
from unhaze.pixels.kernels import Placement, correct, resize_part

TILED = {"tiled": True, "blockxsize": 128, "blockysize": 128}


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(survey, "LARGEST_FRAME", 1024)
    monkeypatch.setattr(survey, "WINDOW", 512)
    monkeypatch.setattr(image, "CHUNK_BYTES", 300_000)


def under_a_gradient(clear):
    transmission = np.linspace(0.85, 0.4, clear.shape[1])[:, None]
    return np.rint(clear * transmission + 204 * (1 - transmission)).astype(np.uint8)


def test_a_gradient_of_haze_is_followed(tmp_path, dehaze, dehazer):
    clear = np.hstack([clear_picture(512, 700, seed) for seed in range(5)])
    hazy = under_a_gradient(clear)
    result = read_tiff(dehaze(write_tiff(tmp_path / "a.tif", hazy, **TILED), dehazer))
    for part in (np.s_[:, 600:1100], np.s_[:, -500:]):
        for measure, share in (difference, 2 / 3), (difference_in_equal_light, 1 / 3):
            assert measure(result[part], clear[part]) < share * measure(hazy[part], clear[part])


class Disagreeing:
    """A network at its worst: neighbouring windows get offsets up to 25 levels apart."""

    provider = "cpu"

    def run(self, thumbnails):
        offset = -0.1 - float(thumbnails.sum() * 1e3) % 1 / 10
        return {"gain": np.ones((1, 3, 8, 8), "f4"), "offset": np.full((1, 3, 8, 8), offset, "f4")}


def test_no_edge_of_a_window_or_a_chunk_shows(tmp_path, dehaze, fixed_repository):
    hazy = under_a_gradient(np.tile(hazy_picture(430, 370), (3, 4, 1))) / np.float32(255)
    dehazer = Dehazer(fixed_repository, open_runtime=lambda _: Disagreeing())
    change = 255 * (read_tiff(dehaze(write_tiff(tmp_path / "a.tif", hazy, **TILED), dehazer)) - hazy)
    assert np.ptp(change) > 10
    assert max(np.abs(np.diff(change, axis=axis)).max() for axis in (0, 1)) < 0.25


def test_the_result_depends_on_neither_threads_nor_layout_nor_interface(tmp_path, dehazer):
    hazy = hazy_picture(1500, 1100) * footprint(1500, 1100)[..., None]
    tiled = write_tiff(tmp_path / "tiled.tif", hazy, **TILED)
    for threads in (1, 3):
        dehazer.process_path(tiled, tmp_path / f"{threads}.tif", "a.tif", threads=threads)
    dehazer.process_file(write_tiff(tmp_path / "striped.tif", hazy, blockysize=7), tmp_path / "b.tif")
    in_memory = dehazer.process(tiled.read_bytes(), "a.tif")
    assert (tmp_path / "1.tif").read_bytes() == (tmp_path / "3.tif").read_bytes() == in_memory.data
    assert (in_memory.report.media_type, in_memory.report.width) == ("image/tiff", 1500)
    assert difference(read_tiff(tmp_path / "b.tif"), read_tiff(tmp_path / "1.tif")) < 0.01


def test_an_overview_gives_the_estimate_that_the_picture_would(tmp_path, dehazer, monkeypatch):
    monkeypatch.setattr(survey, "LARGEST_FRAME", 4096)
    hazy = hazy_picture(2400, 1800)
    files = [
        write_tiff(tmp_path / f"{len(levels)}.tif", hazy, overviews=levels) for levels in ([], [2, 4, 8])
    ]
    plain, quick = (dehazer.estimate(file.read_bytes(), "a.tif") for file in files)
    assert difference(plain.thumbnail, quick.thumbnail) < 1 / 255


def test_a_field_that_is_given_is_the_one_applied(tmp_path, dehazer):
    source = write_tiff(tmp_path / "a.tif", hazy_picture().astype(np.uint16) * 16)
    field = Field(np.ones((2, 2, 3), "f4"), np.full((2, 2, 3), -0.2, "f4"))
    (tmp_path / "b.tif").write_bytes(dehazer.process(source.read_bytes(), "a.tif", field=field).data)
    assert (read_tiff(source) - read_tiff(tmp_path / "b.tif") == 819).all()


@pytest.mark.parametrize(("width", "height"), [(1, 1), (17, 4001), (4001, 3), (1025, 513)])
def test_any_shape(tmp_path, dehaze, fixed_dehazer, width, height):
    pixels = np.random.default_rng(0).integers(110, 220, (height, width, 3), np.uint8)
    source = write_tiff(tmp_path / "a.tif", pixels)
    fixed_dehazer.process_file(source, tmp_path / "b.tif")
    assert difference(read_tiff(tmp_path / "b.tif"), pixels if width == 1 else 2.0 * pixels - 204) == 0


@pytest.mark.parametrize("seed", range(20))
def test_a_part_is_corrected_and_summed_as_it_is_within_the_whole(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(20, 200, 2).tolist()
    pixels = rng.random((height, width, 3), np.float32)
    field = Field(*rng.random((2, *rng.integers(1, 40, 2), 3), np.float32))
    (top, bottom), (left, right) = (
        np.sort(rng.choice(n + 1, 2, replace=False)).tolist() for n in (height, width)
    )
    part = pixels[top:bottom, left:right].copy()

    grid, place = rng.integers(1, 20, 2).tolist(), Placement(top, left, height, width)
    alone = np.pad(part, [(top, height - bottom), (left, width - right), (0, 0)])
    cells, sums = resize_part(part, place, *grid)
    expected = cv2.resize(alone, grid, interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(sums, expected[cells.slices], atol=1e-3)
    assert sums.sum() == pytest.approx(expected.sum(), rel=1e-3)

    correct(part, field, place)
    correct(pixels, field)
    assert cv2.norm(part, pixels[top:bottom, left:right], cv2.NORM_INF) < 1e-6
