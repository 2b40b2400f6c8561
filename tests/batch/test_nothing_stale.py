"""No overview or statistic in the destination still shows the haze, and no picture passes for a sidecar."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil

from tests.support.mosaics import PLACE, write_tiff
from tests.support.pictures import clear_picture, difference, encode, hazy_picture
from tests.support.runs import read_tree
from tests.support.videos import write_video
from unhaze import dehaze_folder

VRT = """<VRTDataset rasterXSize="320" rasterYSize="240"><VRTRasterBand dataType="Byte" band="1">
<Metadata><MDI key="STATISTICS_MINIMUM">104</MDI></Metadata>
<SimpleSource><SourceFilename relativeToVRT="1">tiles/a.tif</SourceFilename></SimpleSource>
</VRTRasterBand></VRTDataset>"""


def add_overviews(path, **settings):
    with rasterio.Env(**settings), rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2, 4])


def zoomed_out(path):
    with rasterio.open(path) as dataset:
        return dataset.read(1, out_shape=(60, 80))


@pytest.fixture
def folders(tmp_path):
    return tmp_path / "in", tmp_path / "out"


@pytest.mark.parametrize("picture", [hazy_picture, clear_picture])
def test_a_vrts_overviews_and_statistics_go_if_a_tile_has_changed(folders, picture):
    src, dst = folders
    write_tiff(src / "tiles/a.tif", picture())
    (src / "all.vrt").write_text(VRT)
    add_overviews(src / "all.vrt")
    assert (src / "all.vrt.ovr").exists()
    dehaze_folder(src, dst)
    assert (read_tree(dst) == read_tree(src)) == (picture is clear_picture)
    assert (
        np.array_equal(zoomed_out(dst / "all.vrt"), zoomed_out(dst / "tiles/a.tif"))
        or picture is clear_picture
    )
    assert ("STATISTICS" in (dst / "all.vrt").read_text()) == (picture is clear_picture)


def test_erdas_pyramids_go(folders, fixed_repository):
    src, dst = folders
    add_overviews(write_tiff(src / "a.tif", hazy_picture()), USE_RRD=True, TIFF_USE_OVR=True)
    assert (src / "a.aux").exists()
    results = dehaze_folder(src, dst, model_repository=fixed_repository)
    assert [result.code for result in results] == ["stale_overviews", None]
    assert difference(zoomed_out(dst / "a.tif"), clear_picture()[2::4, 2::4, 0]) < 1


def test_an_erdas_file_that_places_the_picture_stays_without_its_pyramids(folders, fixed_repository):
    src, dst = folders
    src.mkdir()
    (src / "a.png").write_bytes(encode(hazy_picture(), "PNG"))
    north_up = PLACE | {"transform": rasterio.Affine(1, 0, 5e5, 0, -1, 4e6)}
    with rasterio.open(
        src / "a.aux", "w", "HFA", 320, 240, 3, dtype="uint8", dependent_file="a.png", **north_up
    ) as aux:
        aux.write(hazy_picture().transpose(2, 0, 1))
        aux.build_overviews([2, 4])
    with rasterio.open(src / "a.png") as before:
        assert before.overviews(1)
    dehaze_folder(src, dst, model_repository=fixed_repository)
    with rasterio.open(dst / "a.png") as after:
        assert (after.transform, after.crs, after.overviews(1)) == (
            *map(north_up.get, ("transform", "crs")),
            [],
        )


def test_a_videos_subtitle_file_goes_along(folders, fixed_repository):
    src, dst = folders
    src.mkdir()
    write_video(src / "DJI_0001.MP4", [hazy_picture()])
    (src / "DJI_0001.SRT").write_text("1\n")
    dehaze_folder(src / "DJI_0001.MP4", f"{dst}/", model_repository=fixed_repository)
    assert set(read_tree(dst)) == {"DJI_0001.MP4", "DJI_0001.SRT"}
