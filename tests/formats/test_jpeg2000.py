import struct
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp
from rasterio.io import MemoryFile

from tests.support.pictures import clear_picture, decode, difference, encode, hazy_picture
from unhaze import Limits, Options, Reason, errors
from unhaze.formats import boxes
from unhaze.formats.jpeg2000.codestream import GEOTIFF
from unhaze.pipeline import Dehazer

HAZY, CLEAR = hazy_picture(160, 120), clear_picture(160, 120)
PLACE = {"crs": "EPSG:32632", "transform": rasterio.Affine(0.05, 0, 500_000, 0, -0.05, 5_200_000)}
LOSSLESS, LOSSY = {"reversible": True, "quality": 100}, {"quality": 40}
OPACITY = np.pad(np.full((80, 120), 255, np.uint8), 20)


def write(pixels, driver="JP2OpenJPEG", facts=(), **options):
    height, width, count = pixels.shape
    with rasterio.Env(GDAL_PAM_ENABLED=False), MemoryFile(ext=".jp2") as memory:
        with memory.open(driver, width, height, count, dtype=pixels.dtype, **PLACE | options) as dataset:
            for name, value in dict(facts).items():
                setattr(dataset, name, value)
            dataset.write(pixels.transpose(2, 0, 1))
        return memory.read()


def read(data):
    with MemoryFile(data) as memory, memory.open() as dataset:
        facts = dataset.crs, dataset.transform, dataset.dtypes, dataset.colorinterp
        return dataset.read().transpose(1, 2, 0), (*facts, dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS"))


def other_boxes(data):
    return [data[box.start : box.end] for box in boxes.walk(data) if box.kind != b"jp2c"]


def declaring(data, fact, values):
    bands = "".join(
        f'<PAMRasterBand band="{n}">{fact.format(value)}</PAMRasterBand>' for n, value in enumerate(values, 1)
    )
    return data + boxes.pack(b"xml ", f"<GDALMultiDomainMetadata>{bands}</GDALMultiDomainMetadata>".encode())


def as_tiff(dehazer, pixels, facts=(), **options):
    return read(dehazer.process(write(pixels, "GTiff", facts, **options), "a.tif").data)[0]


@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("u2", 12), ("u2", 16), ("i2", 16)])
def test_a_lossless_map_comes_out_as_a_tiff_does_among_its_own_boxes(fixed_dehazer, dtype, bits):
    pixels = HAZY.astype(dtype) * {"u1": 1, "u2": 2**bits // 256, "i2": 16}[dtype]
    source = write(pixels, nbits=bits, **LOSSLESS) + boxes.pack(b"uuid", bytes(range(40)))
    result = fixed_dehazer.process(source, "a.jp2")
    after, facts = read(result.data)
    assert (result.report.format, result.report.media_type) == ("jp2", "image/jp2")
    assert difference(after, pixels) > 10
    assert np.array_equal(after, as_tiff(fixed_dehazer, pixels, nodata=0))
    assert (facts, other_boxes(result.data)) == (read(source)[1], other_boxes(source))
    assert fixed_dehazer.process(result.data, "b.jp2").report.reason is Reason.ALREADY_DEHAZED


@pytest.mark.parametrize("bare", [False, True])
def test_a_lossy_photograph_stays_lossy_and_keeps_its_comment(fixed_dehazer, bare):
    source = encode(
        HAZY, "JPEG2000", no_jp2=bare, irreversible=True, mct=1, quality_layers=[8], comment="mine"
    )
    result = fixed_dehazer.process(source, "a").data
    assert difference(decode(result), np.clip(2.0 * decode(source) - 204, 0, 255)) < 1.5
    assert result[:12] == source[:12]
    assert len(result) < 3 * len(source)
    assert b"\0\1mine" in result
    assert fixed_dehazer.process(result, "b").report.reason is Reason.ALREADY_DEHAZED


@pytest.mark.parametrize("options", [LOSSLESS, LOSSY, LOSSLESS | {"1bit_alpha": True}])
def test_alpha_stays_exactly_as_it_was(fixed_dehazer, options):
    roles = {"colorinterp": [ColorInterp[name] for name in ("red", "green", "blue", "alpha")]}
    source = write(np.dstack([HAZY, OPACITY]), facts=roles, **{"1bit_alpha": False} | options)
    result = fixed_dehazer.process(source, "a.jp2")
    before, after = read(source)[0], read(result.data)[0]
    assert np.array_equal(after[..., 3], before[..., 3])
    assert difference(after[OPACITY > 0, :3], CLEAR[OPACITY > 0]) < 4
    assert bool(result.report.warnings) == (options is LOSSY)


@pytest.mark.parametrize("box", ["geotiff", "xml"])
def test_nodata_scale_and_band_names_mean_what_they_do_in_a_tiff(dehazer, box):
    pixels = HAZY[..., ::-1].astype("u2") * 12 + 1000
    pixels[30:60, 40:90] = 9999
    names = ("B02", "B03", "B04")
    fact = "<Description>{}</Description><Scale>0.0001</Scale><Offset>-0.1</Offset>"
    fact += "<NoDataValue>9999</NoDataValue>"
    facts = {"descriptions": names, "scales": [0.0001] * 3, "offsets": [-0.1] * 3}
    source = write(pixels, geojp2=False, **LOSSLESS)
    tags = boxes.pack(b"uuid", GEOTIFF, write(pixels[:1, :1], "GTiff", facts, nodata=9999))
    after = read(
        dehazer.process(declaring(source, fact, names) if box == "xml" else source + tags, "a").data
    )[0]
    assert np.array_equal(after, as_tiff(dehazer, pixels, facts, nodata=9999))
    assert np.array_equal(after == 9999, pixels == 9999)
    assert difference(after, pixels) > 100


@pytest.mark.parametrize("placed_by", [{"gmljp2": False}, {"geojp2": False}])
def test_no_ground_in_a_map_becomes_zero(fixed_dehazer, placed_by):
    pixels = HAZY.copy()
    pixels[50:60, 50:60] = 60
    assert read(fixed_dehazer.process(write(pixels, **LOSSLESS, **placed_by), "a").data)[0].min() == 1


def test_statistics_go_and_other_metadata_stays(fixed_dehazer, tmp_path):
    (tmp_path / "a.tif").write_bytes(write(HAZY, "GTiff"))
    with rasterio.open(tmp_path / "a.tif", "r+") as dataset:
        dataset.update_tags(STATISTICS_MEAN=140, FILTER="red")
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "a.jp2", driver="JP2OpenJPEG", write_metadata=True)
    source = (tmp_path / "a.jp2").read_bytes()
    result = fixed_dehazer.process(source, "a.jp2").data
    assert b"STATISTICS_MEAN" in source
    assert b"STATISTICS_MEAN" not in result
    assert ElementTree.fromstring(boxes.find(result, b"xml ").rstrip(b"\0")).findtext(".//MDI[@key='FILTER']")


def test_the_decoder_sees_none_of_the_files_xml(fixed_dehazer, monkeypatch):
    seen = []

    def spy(data=None, **options):
        seen.append(data or b"")
        return MemoryFile(data, **options)

    monkeypatch.setattr("unhaze.formats.jpeg2000.codestream.MemoryFile", spy)
    source = write(HAZY, **LOSSLESS)
    assert b"<gml:" in fixed_dehazer.process(source, "a.jp2").data
    assert seen
    assert not any(b"<gml:" in data for data in seen)


def test_more_bands_need_naming_and_the_others_stay(fixed_dehazer):
    source = write(np.dstack([HAZY[..., ::-1], CLEAR[..., :2]]), **LOSSLESS)
    assert fixed_dehazer.process(source, "a").report.reason is Reason.MULTISPECTRAL
    after = read(fixed_dehazer.process(source, "a", Options(bands=(3, 2, 1))).data)[0]
    assert difference(after[..., 2::-1], CLEAR) < 1
    assert np.array_equal(after[..., 3:], CLEAR[..., :2])


def test_grey_and_other_colour_spaces_are_copied(fixed_dehazer):
    assert fixed_dehazer.process(write(HAZY[..., :1]), "a").report.reason is Reason.GREYSCALE
    as_ycc = encode(HAZY, "JPEG2000").replace(b"colr\1\0\0\0\0\0\x10", b"colr\1\0\0\0\0\0\x12")
    assert fixed_dehazer.process(as_ycc, "a").report.reason is Reason.UNSUPPORTED_FORMAT


def test_the_codestreams_own_size_is_held_against_the_limit(fixed_repository):
    data = bytearray(encode(HAZY, "JPEG2000"))
    struct.pack_into(
        ">6I", data, data.index(b"\xff\x4f\xff\x51") + 8, *[60_000, 60_000, 0, 0, 60_000, 60_000]
    )
    with pytest.raises(errors.TooLargeError):
        Dehazer(fixed_repository, Limits()).probe(bytes(data), "a.jp2")


@pytest.mark.parametrize("bare", [False, True])
def test_cut_and_damaged_files_give_only_picture_errors(fixed_dehazer, bare):
    data, rng = encode(hazy_picture(48, 32), "JPEG2000", no_jp2=bare), np.random.default_rng(0)
    for cut in (*range(12, 200, 9), len(data) // 2, len(data) - 1):
        with pytest.raises(errors.TruncatedFileError):
            fixed_dehazer.process(data[:cut], "a")
    with pytest.raises(errors.PictureError):
        fixed_dehazer.process(data[:400] + data[900:], "a")
    small, refused = Dehazer(fixed_dehazer.repository, Limits(max_pixels=50_000)), 0
    for _ in range(120):
        damaged = bytearray(data)
        damaged[rng.integers(4, 220)] = rng.integers(256)
        try:
            small.process(bytes(damaged), "a")
        except errors.PictureError:
            refused += 1
    assert refused > 10
