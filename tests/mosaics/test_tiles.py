"""A scene that is delivered in tiles comes out as it would in one file."""

import math

import numpy as np
import pytest
from PIL import Image

from tests.support.mosaics import (
    cut,
    footprint,
    hazier_to_the_right,
    moved,
    read_tiff,
    write_tiff,
    write_tiles,
)
from tests.support.pictures import clear_picture, decode, encode
from tests.support.runs import read_tree
from unhaze.batch.folder import dehaze_folder
from unhaze.formats.tiff import file as tiff_file
from unhaze.pixels import survey
from unhaze.tiles import tile

SCENE = hazier_to_the_right(clear_picture(480, 360))


@pytest.fixture
def as_one_file(dehazer, tmp_path):
    """Dehazes a scene whole and in tiles, holds the two together, and gives the tiles' results."""

    def check(scene, parts, level=1, read=None, **options):
        dehazer.process_file(write_tiff(tmp_path / "whole.tif", scene, **options), tmp_path / "clear.tif")
        whole = read_tiff(tmp_path / "clear.tif").astype(np.float64)
        assert np.abs(whole - scene).mean() > 3 * level
        if not read:
            write_tiles(tmp_path / "in", scene, parts, **options)
        results = {each.name: each for each in dehaze_folder(tmp_path / "in", tmp_path / "out")}
        error, seams = np.full(whole.shape, np.nan), [0.0]
        for name, part in parts.items():
            its_error = (read or read_tiff)(tmp_path / "out" / name) - whole[part]
            seams.append(np.nanmax(np.abs(error[part] - its_error), initial=0))
            error[part] = its_error
        # The mean along a seam leaves out the rounding of single pixels.
        for down, across in parts.values():
            for line in (error[down, :].swapaxes(0, 1), across.start), (error[:, across], down.start):
                if line[1]:
                    seams.append(np.abs((line[0][line[1]] - line[0][line[1] - 1]).mean(axis=0)).max())
        assert np.abs(error).max() <= 2 * level and max(seams) <= level, (np.abs(error).max(), max(seams))
        return results

    return check


@pytest.mark.parametrize(
    ("picture", "grid", "overlap", "bits"),
    [
        ("rs_DIOR_TEST_14262.jpg", (1, 2), 0, 8),
        ("rs_DIOR_TEST_14262.jpg", (10, 10), 0, 8),
        ("classic_test8.jpg", (1, 2), 25, 8),
        ("rs_AID_farmland_265.jpg", (2, 3), 20, 16),
        ("uav_05.jpg", (2, 1), 33, 12),
        ("uav_05.jpg", (2, 3), 0, 8),
    ],
)
def test_real_haze_in_uneven_tiles(as_one_file, test_data, picture, grid, overlap, bits):
    scene = np.asarray(Image.open(test_data / "hazy" / picture).convert("RGB"))
    level = (2**bits - 1) // 255
    scene = scene if bits == 8 else scene.astype(np.uint16) * level
    results = as_one_file(scene, cut(scene.shape, *grid, overlap, seed=1), level)
    assert {(each.status, each.steadied) for each in results.values()} == {("dehazed", True)}
    assert len({each.confidence for each in results.values()}) == 1


def test_copies_that_are_coarser_than_their_tiles(as_one_file, test_data, monkeypatch):
    monkeypatch.setattr(tile, "_CELLS_AMONG", ((math.inf, 384),))
    scene = hazier_to_the_right(
        np.asarray(Image.open(test_data / "camera/flight/DJI_0022.JPG"))[:1800, :2000]
    )
    as_one_file(scene, cut(scene.shape, 3, 4, 10, seed=1))


def test_a_dark_tile_of_12_bits_has_the_white_of_the_rest(as_one_file):
    scene = SCENE.astype(np.uint16) * 16
    scene[:180, :160] //= 5  # alone, it would pass for 10 bits
    as_one_file(scene, cut(scene.shape, 2, 3), 16)


def test_reflectance_in_floats(as_one_file):
    as_one_file(SCENE / np.float32(255), cut(SCENE.shape, 2, 2, 5), 1 / 255)


def test_tiles_too_large_to_hold_of_a_scene_that_is_estimated_in_windows(as_one_file, monkeypatch):
    monkeypatch.setattr(survey, "LARGEST_FRAME", 300)
    monkeypatch.setattr(survey, "WINDOW", 320)
    monkeypatch.setattr(tiff_file, "_KEPT_BYTES", 0)
    as_one_file(SCENE, cut(SCENE.shape, 2, 3, seed=2), overviews=(2,))


@pytest.mark.parametrize(("collar", "options"), [(0, {"nodata": 0}), (0, {}), (255, {})])
def test_a_tile_that_is_all_collar_is_copied_and_sways_nothing(as_one_file, tmp_path, collar, options):
    ground = footprint(480, 360)
    scene, parts = np.where(ground[..., None], SCENE, collar).astype(np.uint8), cut(SCENE.shape, 5, 5)
    results = as_one_file(scene, parts, **options)
    assert results["tile_0_0.tif"].code == "transparent"
    for name, part in parts.items():
        is_collar = (read_tiff(tmp_path / "out" / name) == collar).all(axis=2)
        assert (is_collar == ~ground[part]).all()


def test_a_white_roof_across_a_seam_is_no_collar(as_one_file):
    scene = SCENE.copy()
    scene[120:230, 200:300] = 255
    as_one_file(scene, cut(scene.shape, 2, 2))


def test_pngs_that_world_files_place(as_one_file, tmp_path):
    parts = {name.replace(".tif", ".png"): part for name, part in cut(SCENE.shape, 2, 2, seed=3).items()}
    (tmp_path / "in").mkdir()
    for name, (down, across) in parts.items():
        (tmp_path / "in" / name).write_bytes(encode(SCENE[down, across], "PNG"))
        at = moved(across.start + 0.5, down.start + 0.5)
        world = "\r\n".join(map(str, (at.a, at.d, at.b, at.e, at.c, at.f)))
        (tmp_path / "in" / name).with_suffix(".pgw").write_text(world)
    as_one_file(SCENE, parts, read=lambda path: decode(path.read_bytes()))


def test_a_clear_scene_is_copied_with_its_pale_tile(tmp_path):
    scene = clear_picture(480, 360)
    scene[:90, :120] = scene[:90, :120] // 2 + 100
    src = write_tiles(tmp_path / "in", scene, cut(scene.shape, 4, 4))
    assert dehaze_folder(src, tmp_path / "apart", independent=True)[0].status == "dehazed"
    assert {each.code for each in dehaze_folder(src, tmp_path / "out")} == {"little_haze"}
    assert read_tree(tmp_path / "out") == read_tree(src)


def test_a_damaged_tile_fails_alone(tmp_path):
    src = write_tiles(tmp_path / "in", SCENE, cut(SCENE.shape, 2, 3), compress="deflate")
    damaged = bytearray((src / "tile_0_1.tif").read_bytes())
    damaged[-3000:] = bytes(3000)
    (src / "tile_0_1.tif").write_bytes(damaged)
    results = dehaze_folder(src, tmp_path / "out")
    assert [each.name for each in results if not each.steadied] == ["tile_0_1.tif"]
    assert results[1].status == "failed"
    (src / "tile_0_1.tif").unlink()
    dehaze_folder(src, tmp_path / "without")
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "without")
