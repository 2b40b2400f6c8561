"""Which files of a folder are taken for one mosaic."""

import random

import numpy as np
import pytest

from tests.support.mosaics import cut, hazier_to_the_right, moved, write_tiff, write_tiles
from tests.support.pictures import add_haze, clear_picture, encode
from unhaze.batch.budget import PixelBudget
from unhaze.batch.estimates import EstimateTask, estimate_file
from unhaze.core.options import Options
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.formats.position import from_world_file
from unhaze.storage import open_storage
from unhaze.tiles.grouping import find_mosaics
from unhaze.tiles.tile import Tile

CLEAR = clear_picture(240, 160)
SCENE = hazier_to_the_right(CLEAR)
LEFT, RIGHT = np.s_[0:160, 0:120], np.s_[0:160, 120:240]


@pytest.fixture
def mosaics(fixed_dehazer, tmp_path):
    def find():
        tasks = (
            EstimateTask(open_storage(tmp_path), path.name, Options(), 1000) for path in tmp_path.iterdir()
        )
        results = (estimate_file(task, fixed_dehazer, PixelBudget()) for task in tasks)
        packed = {each.name: each.tile for each in results if each.tile}
        assert not any(map(FrameEstimate.unpack, packed.values()))
        tiles = {name: Tile.unpack(data) for name, data in packed.items()}
        return sorted(sorted(mosaic.tiles) for mosaic in find_mosaics(tiles, packed.__getitem__))

    return find


def tagged(**tags):
    return {"finish": lambda dataset: dataset.update_tags(**tags)}


@pytest.mark.parametrize(
    ("other", "is_one"),
    [
        ({"compress": "jpeg"}, True),
        ({"transform": moved(120.4)}, True),
        (tagged(AREA_OR_POINT="Point"), True),
        (tagged(TIFFTAG_DATETIME="2026:05:02 00:00:01"), True),
        ({"transform": moved(124)}, False),
        ({"transform": moved(120, scale=1.1)}, False),
        ({"crs": "EPSG:32634"}, False),
        ({"crs": "+proj=tmerc +lon_0=14 +ellps=GRS80"}, False),
        (tagged(ACQUISITION_DATE="2026-05-02"), False),
        ({"dtype": "uint16"}, False),
    ],
)
def test_two_files_side_by_side(mosaics, tmp_path, other, is_one):
    write_tiles(tmp_path, SCENE, {"a.tif": LEFT})
    write_tiles(tmp_path, SCENE, {"b.tif": RIGHT}, **other)
    assert mosaics() == [["a.tif", "b.tif"]] * is_one


@pytest.mark.parametrize(
    "later", [CLEAR, add_haze(SCENE, 0.9), hazier_to_the_right(clear_picture(240, 160, seed=1))]
)
def test_scenes_whose_shared_ground_differs_are_not_one(mosaics, tmp_path, later):
    write_tiles(tmp_path, SCENE, {"may.tif": np.s_[0:160, 0:150]})
    write_tiles(tmp_path, later, {"june.tif": np.s_[0:160, 100:240]})
    assert mosaics() == []


def test_the_tiles_of_two_dates_in_one_folder_are_two_mosaics(mosaics, tmp_path):
    expected = []
    for date, scene in (("june", add_haze(SCENE, 0.6)), ("may", SCENE)):
        parts = {f"{name[:-4]}_{date}.tif": part for name, part in cut(SCENE.shape, 2, 3).items()}
        write_tiles(tmp_path, scene, parts)
        expected.append(sorted(parts))
    assert mosaics() == expected


@pytest.mark.parametrize("overlap", [1, 3, 8, 40])
def test_lossy_tiles_that_overlap_by_any_amount_are_one(mosaics, tmp_path, overlap):
    scene = np.tile(SCENE, (8, 7, 1))
    parts = cut(scene.shape, 2, 2, overlap, seed=overlap)
    write_tiles(tmp_path, scene, parts, compress="jpeg", photometric="ycbcr", tiled=True)
    assert mosaics() == [sorted(parts)]


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_a_cameras_frames_are_no_tiles_even_with_world_files(mosaics, tmp_path):
    for name, left in (("a", 0), ("b", 120)):
        exif = b"Exif\0\0II*\0\x08\0\0\0\x01\0\x0f\x01\x02\0\x04\0\0\0DJI\0\0\0\0\0"
        (tmp_path / f"{name}.jpg").write_bytes(encode(SCENE[:, left : left + 120], exif=exif))
        (tmp_path / f"{name}_map.jpg").write_bytes(encode(SCENE[:, left : left + 120]))
        write_tiff(tmp_path / f"{name}_plain.tif", SCENE[:, left : left + 120], crs=None, transform=None)
        for world in (f"{name}.jgw", f"{name}_map.jgw", f"{name}_plain.tfw"):
            (tmp_path / world).write_text(f"1\n0\n0\n-1\n{left}\n{900 * ('plain' in world)}\n")
    assert mosaics() == [["a_map.jpg", "b_map.jpg"], ["a_plain.tif", "b_plain.tif"]]


def test_any_world_file_gives_a_usable_position_or_none():
    rng, words = random.Random(0), [b"1", b"0", b"-0,5", b"nan", b"inf", b"1e308", b"1e-200", b"x", b"\xff"]
    texts = (b"\n".join(rng.choices(words, [6, 4, 6] + [1] * 6, k=rng.randrange(8))) for _ in range(3000))
    found = [position for text in texts if (position := from_world_file(text, b""))]
    assert len(found) > 20
    for position in found:
        assert np.isfinite(np.linalg.solve(np.reshape(position.steps, (2, 2)), position.corner)).all()
