import io
import struct
import subprocess

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rio_cogeo import cog_validate

from tests.support.mosaics import footprint, read_masks, read_tiff, write_tiff
from tests.support.pictures import clear_picture, difference, encode, hazy_picture
from tests.support.programs import require_program
from unhaze.formats import sidecars
from unhaze.formats.tiff import image, writer

HAZY, CLEAR = hazy_picture(333, 251), clear_picture(333, 251)
TILED = {"tiled": True, "blockxsize": 64, "blockysize": 48}
LOSSLESS = [
    {},
    {"compress": "lzw", "predictor": 2},
    {"compress": "deflate", "interleave": "band"},
    {"compress": "zstd", "predictor": 2, "bigtiff": "yes"},
    {"compress": "packbits", "endianness": "big"},
    {"compress": "lzma"},
    {"compress": "lerc_deflate"},
    {"compress": "webp", "webp_lossless": True},
]
LOSSY = [
    {"compress": "jpeg", "jpeg_quality": 95, "photometric": "ycbcr"},
    {"compress": "jpeg", "jpeg_quality": 95},
    {"compress": "jpeg", "jpeg_quality": 95, "interleave": "band"},
    {"compress": "webp", "webp_level": 95},
]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(image, "CHUNK_BYTES", 40_000)


@pytest.mark.parametrize("layout", [{}, TILED], ids=["strips", "tiles"])
@pytest.mark.parametrize("coding", LOSSLESS + LOSSY, ids=lambda coding: "-".join(map(str, coding.values())))
def test_layout_and_compression(tmp_path, dehaze, coding, layout):
    source = write_tiff(tmp_path / "a.tif", HAZY, **coding, **layout)
    output = dehaze(source)
    assert output.read_bytes()[:4] == source.read_bytes()[:4]
    with rasterio.open(source) as before, rasterio.open(output) as after:
        assert after.profile == before.profile
        assert after.tags(ns="IMAGE_STRUCTURE") == before.tags(ns="IMAGE_STRUCTURE") or coding in LOSSY
    expected = np.clip(2.0 * read_tiff(source) - 204, 0, 255)
    assert difference(read_tiff(output), expected) <= (0 if coding in LOSSLESS else 3.5)


@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_one_big_endian_strip_from_another_writer(tmp_path, dehaze, planar, compression):
    pixels = (HAZY if planar == "contig" else HAZY.transpose(2, 0, 1)).astype(np.uint16) * 257
    options = {"byteorder": ">", "planarconfig": planar, "compression": compression, "rowsperstrip": 999}
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", **options)
    assert (tifffile.imread(dehaze(tmp_path / "a.tif")) == np.clip(2.0 * pixels - 52428, 0, 65535)).all()


@pytest.mark.parametrize("compression", ["jpeg", "tiff_lzw"])
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_file_that_pillow_saved(tmp_path, dehaze, compression):
    (tmp_path / "a.tif").write_bytes(encode(HAZY, "TIFF", compression=compression))
    assert difference(read_tiff(dehaze(tmp_path / "a.tif")), CLEAR) < 9


def test_control_points_rpcs_tags_and_names(tmp_path, dehaze):
    points = [GroundControlPoint(row, column, 15 + column / 1e5, 45 - row / 1e5) for row, column in np.eye(2)]
    terms = [1.0] + [0.1] * 19
    rpcs = RPC(1, 2, 3, 4, terms, terms, 5, 6, 7, 8, terms, terms, 9, 10)

    def describe(dataset):
        dataset.update_tags(TIFFTAG_ARTIST="Zoë", SITE="<north> & south")
        dataset.update_tags(2, ns="camera", WAVELENGTH="560")
        dataset.descriptions, dataset.scales, dataset.units = ("r", "g", "b"), (0.5, 1, 2), ("a", "b", "c")

    options = {"transform": None, "crs": "EPSG:4326", "gcps": points, "rpcs": rpcs}
    source = write_tiff(tmp_path / "a.tif", HAZY, finish=describe, **options)
    with rasterio.open(source) as before, rasterio.open(dehaze(source, strength=0.5)) as after:
        assert after.tags() == before.tags() | {"UNHAZE": "unhaze model=fast version=1 strength=0.5"}
        assert after.tags(2, ns="camera") == {"WAVELENGTH": "560"}
        assert len(after.gcps[0]) == 2 and after.rpcs.line_off == 5
        for name in ("gcps", "rpcs", "descriptions", "scales", "units"):
            assert repr(getattr(after, name)) == repr(getattr(before, name))


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_cameras_exif_gps_xmp_and_thumbnail(tmp_path, dehaze, compression):
    source, exiftool = tmp_path / "a.tif", require_program("exiftool")
    with tifffile.TiffWriter(source) as file:
        file.write(HAZY, compression=compression, iccprofile=bytes(range(200)), metadata=None)
        file.write(HAZY[::4, ::4], metadata=None)
    tags = ["Make=DJI", "Orientation#=6", "FocalLength=8.8", "GPSLatitude=46.5", "InteropIndex=R98"]
    tags += ["XMP-drone-dji:GimbalYawDegree=10.5", "DateTimeOriginal=2024:05:01 10:00:00"]
    subprocess.run(
        [exiftool, "-q", "-q", "-overwrite_original", *(f"-{tag}" for tag in tags), source], check=True
    )

    def listed(path):
        command = [
            exiftool,
            "-a",
            "-G1",
            "-s",
            "-EXIF:all",
            "-XMP:all",
            "--StripOffsets",
            "--StripByteCounts",
        ]
        return set(subprocess.check_output([*command, path], text=True).splitlines())

    output = dehaze(source)
    assert {line.split()[1] for line in listed(source) - listed(output)} <= {"RowsPerStrip"}
    assert {"GPSLatitude", "GimbalYawDegree", "InteropIndex"} <= {line.split()[1] for line in listed(output)}
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(output) as after:
        assert all(
            after.pages[0].tags[code].value == before.pages[0].tags[code].value for code in (700, 34675)
        )
        assert (after.pages[1].asarray() == after.pages[0].asarray()[::4, ::4]).all()


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_maker_note_keeps_its_position(tmp_path, dehaze, compression):
    file = io.BytesIO()
    tifffile.imwrite(file, HAZY // 2 * 2, compression=compression, extratags=[(34664, "I", 1, 0, True)])
    end, note = len(file.getvalue()), b"a note that points to its own bytes."
    entry = struct.Struct("<HHII")
    data = file.getvalue().replace(entry.pack(34664, 4, 1, 0), entry.pack(34665, 4, 1, end))
    exif = b"\1\0" + entry.pack(37500, 7, len(note), end + 18) + bytes(4)
    (tmp_path / "a.tif").write_bytes(data + exif + note)
    output = dehaze(tmp_path / "a.tif")
    assert output.read_bytes()[end + 18 :].startswith(note)
    assert entry.pack(37500, 7, len(note), end + 18) in output.read_bytes()
    assert difference(tifffile.imread(output), CLEAR) < 2


@pytest.mark.parametrize("options", [{"compress": "deflate"}, {"compress": "jpeg"}, {"bigtiff": "yes"}])
@pytest.mark.parametrize("masked", [False, True])
def test_a_cog_gives_a_cog_with_fresh_overviews(tmp_path, dehaze, options, masked):
    mask = footprint(1100, 700) if masked else None
    plain = write_tiff(tmp_path / "plain.tif", hazy_picture(1100, 700), mask=mask)
    rasterio.shutil.copy(plain, source := tmp_path / "a.tif", driver="COG", blocksize=256, **options)
    output = dehaze(source)
    assert cog_validate(output, strict=True, quiet=True) == (True, [], [])
    assert (read_masks(output) == read_masks(source)).all()
    with rasterio.open(output) as result:
        assert (result.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], result.overviews(1)) == ("COG", [2, 4, 8])
    for level in range(3):
        with rasterio.open(source, overview_level=level) as before:
            valid, expected = before.dataset_mask() > 0, np.clip(2.0 * before.read()[:3] - 204, 0, 255)
        result = read_tiff(output, overview_level=level).transpose(2, 0, 1)[:3]
        assert difference(result[:, valid], expected[:, valid]) < 6


def test_a_file_that_outgrows_four_gigabytes_becomes_a_bigtiff(tmp_path, dehaze, monkeypatch):
    monkeypatch.setattr(writer, "CLASSIC_LIMIT", 100_000)
    output = dehaze(write_tiff(tmp_path / "a.tif", HAZY, overviews=[2], **TILED))
    assert output.read_bytes().startswith(b"II+\0")
    assert difference(read_tiff(output), CLEAR) < 1


def test_statistics_inside_the_file_are_dropped(tmp_path, dehaze):
    def add_statistics(dataset):
        dataset.update_tags(TIFFTAG_MINSAMPLEVALUE=100)
        dataset.update_tags(1, STATISTICS_MEAN=150, SENSOR="red")

    with rasterio.open(dehaze(write_tiff(tmp_path / "a.tif", HAZY, finish=add_statistics))) as result:
        assert result.tags(1) == {"SENSOR": "red"}
        assert "TIFFTAG_MINSAMPLEVALUE" not in result.tags()


def test_an_auxiliary_file_loses_its_statistics_and_keeps_its_georeferencing(tmp_path):
    source = write_tiff(tmp_path / "a.tif", HAZY, profile="baseline")
    with rasterio.open(source) as dataset:
        dataset.stats()
    auxiliary = tmp_path / "a.tif.aux.xml"
    assert b"STATISTICS_MEAN" in auxiliary.read_bytes()
    auxiliary.write_bytes(sidecars.without_stale_parts(auxiliary.read_bytes()))
    with rasterio.open(source) as dataset:
        assert (dataset.crs, dataset.tags(1)) == ("EPSG:32633", {})


def test_sidecars_are_known_by_name():
    assert (
        sidecars.pyramid_of("day 1/A.TIF.OVR")
        == sidecars.auxiliary_of("day 1/A.TIF.aux.xml")
        == "day 1/A.TIF"
    )
    assert not any(map(sidecars.pyramid_of, ["a.tif", "a.tfw", "a.tif.msk", "a.tif.msk.ovr"]))
