import subprocess
import sys
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.mosaics import PLACE, footprint, write_tiff
from tests.support.pictures import decode, encode, hazy_jpeg, hazy_picture
from unhaze import Dehazer, Limits, errors
from unhaze.formats.tiff import image

TILES = {"tiled": True, "blockxsize": 32, "blockysize": 32, "mask": footprint(70, 40), "overviews": [2]}
KINDS = {
    "plain": {"nodata": 0},
    "deflate": {"compress": "deflate", "predictor": 2, "bigtiff": "yes"} | TILES,
    "jpeg": {"compress": "jpeg", "photometric": "ycbcr"} | TILES,
}


@pytest.fixture(scope="module", params=KINDS)
def data(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("tiff") / "a.tif"
    return write_tiff(path, hazy_picture(70, 40), **KINDS[request.param]).read_bytes()


def test_a_file_cut_anywhere_is_reported_as_cut(fixed_dehazer, data):
    for length in range(4, len(data) - 4, 37):
        with pytest.raises(errors.TruncatedFileError, match=r"^a\.tif: "):
            fixed_dehazer.process(data[:length], "a.tif")


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(edits=st.lists(st.tuples(st.integers(0, 1200), st.integers(0, 255)), min_size=1, max_size=3))
def test_changed_bytes_give_a_readable_file_or_a_picture_error(fixed_dehazer, data, edits):
    changed = bytearray(data)
    for place, value in edits:
        changed[place % len(data)] = value
    result = None
    with suppress(errors.PictureError):
        result = fixed_dehazer.process(bytes(changed), "a.tif")
    if result:
        assert fixed_dehazer.probe(result.data, "a.tif").width == result.report.width


@pytest.mark.parametrize(
    "coding", [{"compress": "deflate"}, {"compress": "jpeg"}, KINDS["jpeg"] | {"mask": None}]
)
def test_a_damaged_tile_leaves_no_output(tmp_path, fixed_dehazer, coding):
    source = write_tiff(tmp_path / "a.tif", hazy_picture(), **coding | {"overviews": ()})
    data = bytearray(source.read_bytes())
    data[-1500:] = b"\xff\xd9" * 750
    source.write_bytes(data)
    with pytest.raises(errors.PictureError):
        fixed_dehazer.process_file(source, tmp_path / "b.tif")
    assert list(tmp_path.iterdir()) == [source]


def test_a_mosaic_has_a_limit_of_its_own(tmp_path, fixed_repository):
    source = write_tiff(tmp_path / "a.tif", hazy_picture())
    dehazer = Dehazer(fixed_repository, Limits(max_bytes=1000, max_pixels=70_000))
    assert dehazer.process_file(source, tmp_path / "b.tif").outcome == "dehazed"
    with pytest.raises(errors.TooLargeError):
        Dehazer(fixed_repository, Limits(max_pixels=70_000)).process(source.read_bytes(), "a.tif")
    with pytest.raises(errors.TooLargeError):
        Dehazer(fixed_repository, Limits(max_mosaic_pixels=70_000)).probe_path(source, "a.tif")


def test_twenty_gigapixels_are_admitted_and_the_work_can_be_stopped(tmp_path, fixed_dehazer):
    shape = {"width": 150_000, "height": 150_000, "count": 3, "dtype": "uint8"}
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "sparse_ok": True}
    rasterio.open(tmp_path / "a.tif", "w", **shape, **layout, **PLACE).close()
    assert fixed_dehazer.probe_path(tmp_path / "a.tif", "a.tif").pixels < 100_000_000

    def cancel():
        raise InterruptedError

    with pytest.raises(InterruptedError):
        fixed_dehazer.process_path(tmp_path / "a.tif", tmp_path / "b.tif", "a.tif", checkpoint=cancel)


def test_a_mosaic_is_never_held_whole(tmp_path, fixed_dehazer, monkeypatch):
    monkeypatch.setattr(image, "CHUNK_BYTES", 300_000)
    pixels = np.tile(hazy_picture(1000, 500), (4, 9, 1))
    source = write_tiff(tmp_path / "a.tif", pixels, blockysize=len(pixels))
    fixed_dehazer.process_file(write_tiff(tmp_path / "warm.tif", hazy_picture()), tmp_path / "b.tif")
    tracemalloc.start()
    fixed_dehazer.process_path(source, tmp_path / "b.tif", "a.tif", threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pixels.nbytes / 2


def test_a_jpeg_loads_neither_gdal_nor_ffmpeg(tmp_path, fixed_repository):
    (tmp_path / "a.jpg").write_bytes(hazy_jpeg())
    script = "import sys, unhaze; unhaze.dehaze_file('a.jpg', 'b.jpg', model_repository=sys.argv[1])\n"
    script += "print({'rasterio', 'av'} & set(sys.modules))"
    assert (
        subprocess.check_output([sys.executable, "-c", script, fixed_repository], cwd=tmp_path) == b"set()\n"
    )


def test_an_empty_last_directory_does_not_damage_the_output(fixed_dehazer):
    data = bytearray(encode(hazy_picture(), "TIFF"))
    first = int.from_bytes(data[4:8], "little")
    link = first + 2 + 12 * int.from_bytes(data[first : first + 2], "little")
    data[link : link + 4] = len(data).to_bytes(4, "little")
    plain = fixed_dehazer.process(encode(hazy_picture(), "TIFF"), "a.tif").data
    result = fixed_dehazer.process(bytes(data) + bytes(6), "a.tif").data
    assert (decode(result) == decode(plain)).all()
