"""Files, arrays, mosaics and tiles that hold all their bands."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil

import unhaze
from tests.support.models import write_model
from tests.support.mosaics import cut, footprint, read_masks, read_tiff, write_tiles
from tests.support.spectra import FIVE, REDEDGE, counts, ground, veiled, write_bands, write_spectral_model
from unhaze import Dehazer, Options, Reason, errors
from unhaze.core.field import Field
from unhaze.core.spectrum import Kind, Spectrum, ndvi
from unhaze.core.verdict import Estimate, judge
from unhaze.display import Pyramid
from unhaze.pixels import survey

CLEAR, HAZY = ground(), veiled(ground())
CUBE = tuple(np.linspace(400, 1340, 200).round(1).tolist())


def declare(scale, offset):
    def finish(dataset):
        dataset.scales, dataset.offsets = [scale] * 5, [offset] * 5

    return finish


@pytest.mark.parametrize(
    ("dtype", "scale", "offset", "is_declared"),
    [
        ("uint16", 1e-4, 0, False),
        ("uint16", 2.75e-5, -0.2, True),
        ("int16", 1e-4, 0.1, True),
        ("uint8", 1 / 255, 0, False),
        ("float32", 1, 0, False),
        ("float32", 1e-4, 0, False),
    ],
)
def test_reflectance_is_the_same_however_it_is_stored(tmp_path, all_bands, dtype, scale, offset, is_declared):
    stored = (HAZY - offset) / scale
    stored = (stored if dtype == "float32" else np.rint(stored)).astype(dtype)
    source = write_bands(tmp_path / "a.tif", stored, finish=declare(scale, offset) if is_declared else None)
    pixels, report = all_bands(source, wavelengths=FIVE)
    assert pixels.dtype == dtype
    assert np.abs(pixels * scale + offset - CLEAR).max() <= (1e-5 if dtype == "float32" else 1.3 * scale)
    truth = [ndvi(each[..., 2], each[..., 3]).mean() for each in (HAZY, CLEAR)]
    assert report.ndvi == pytest.approx(truth, abs=0.02)


def test_no_reflectance_turns_negative_and_none_that_is_bright_is_clipped(tmp_path, all_bands):
    stored = counts(HAZY, black=1000)
    stored[50:54, 50:54], stored[60:64, 50:54], stored[70, 50] = 1100, 16_000, 900
    names = ["B02", "B03", "B04", "B08", "B05"]
    pixels, _ = all_bands(write_bands(tmp_path / "a.tif", stored, names), wavelengths=FIVE)
    assert np.abs(pixels[:50].astype(int) - counts(CLEAR, black=1000)[:50]).max() <= 1
    assert (pixels[50:54, 50:54] == 1001).all()
    assert (pixels[60:64, 50:54] > 18_000).all()
    assert (pixels[70, 50] == 900).all()


@pytest.mark.parametrize("wavelengths", [FIVE, CUBE], ids=["five", "cube"])
@pytest.mark.parametrize("in_windows", [False, True])
@pytest.mark.parametrize("nodata", [None, 0])
def test_the_valid_area_and_overviews(tmp_path, all_bands, monkeypatch, wavelengths, in_windows, nodata):
    if in_windows:
        monkeypatch.setattr(survey, "LARGEST_FRAME", 64)
        monkeypatch.setattr(survey, "WINDOW", 64)
    inside, clear = footprint(96, 80)[..., None], ground(wavelengths, 96, 80)
    hazy = counts(veiled(clear, wavelengths)) * inside
    source = write_bands(
        tmp_path / "a.tif", hazy, nodata=nodata, overviews=[2], tiled=True, blockxsize=32, blockysize=32
    )
    pixels, _ = all_bands(source, wavelengths=wavelengths)
    assert np.abs(pixels.astype(int) - counts(clear) * inside).max() <= 1
    assert np.array_equal(read_masks(tmp_path / "clear-a.tif"), read_masks(source))
    half = read_tiff(tmp_path / "clear-a.tif", overview_level=0)
    assert np.abs(half[20, 24] - pixels[40:42, 48:50].mean((0, 1))).max() <= 2


@pytest.mark.parametrize("wavelengths", [FIVE, CUBE], ids=["five", "cube"])
def test_tiles_come_out_as_their_mosaic_does(tmp_path, wavelengths):
    clear = ground(wavelengths, 160, 128)
    scene = counts(
        veiled(clear, wavelengths) * np.linspace(0, 1, 160)[:, None] + clear * np.linspace(1, 0, 160)[:, None]
    )
    parts, options = (
        cut(scene.shape, 2, 2, seed=1),
        {"bands": "all", "wavelengths": wavelengths, "haze": "always"},
    )
    source = write_tiles(tmp_path / "in", scene, parts, photometric="MINISBLACK")
    results = unhaze.dehaze_folder(source, tmp_path / "out", report=tmp_path / "report.html", **options)
    assert all(each.steadied and each.ndvi[1] > each.ndvi[0] for each in results)
    whole = unhaze.dehaze(scene, **options).astype(int)
    change = np.abs(whole - scene).mean()
    for name, part in parts.items():
        assert np.abs(read_tiff(tmp_path / "out" / name) - whole[part]).mean() < 0.05 * change
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 2 * len(parts)
    assert all(f"{value:.3f}" in page.partition('id="ndvi"')[2] for value in results[0].ndvi)


def test_an_array_of_bands(exact_repository):
    options = {"bands": "all", "model_repository": exact_repository}
    assert np.abs(unhaze.dehaze(HAZY, wavelengths=FIVE, **options) - CLEAR).max() < 1e-5
    half = unhaze.dehaze(HAZY, strength=0.5, wavelengths=[*FIVE[:4], 0], **options)
    assert np.abs(half[..., :4] - (HAZY + CLEAR)[..., :4] / 2).max() < 1e-5
    assert np.array_equal(half[..., 4], HAZY[..., 4])
    with pytest.raises(errors.UnknownWavelengthsError):
        unhaze.dehaze(HAZY, **options)


def test_a_veil_that_clear_days_could_differ_by_is_left_unless_asked_for():
    def reason(veil, kind, **options):
        field = Field(np.ones((1, 1, 5), np.float32), np.full((1, 1, 5), -veil, np.float32))
        return judge(Estimate(field, HAZY, veil, 3.0, Spectrum(FIVE, kind)), Options(**options)).reason

    assert reason(0.015, Kind.REFLECTANCE) is Reason.LITTLE_HAZE
    assert reason(0.015, Kind.REFLECTANCE, haze="always") is None
    assert reason(0.04, Kind.REFLECTANCE) is reason(0.015, Kind.COUNTS) is None


def test_the_verdict_and_the_version_are_the_spectral_models(tmp_path, all_bands):
    root = write_spectral_model(write_model(tmp_path / "models", version=7))
    dehazer, source = Dehazer(root), write_bands(tmp_path / "a.tif", counts(HAZY), REDEDGE)
    pinned = dehazer.pin(Options(bands="all"))
    write_spectral_model(root, version=2, evidence=-5)
    assert (pinned.version, pinned.spectral_version, dehazer.pin(Options()).spectral_version) == (7, 1, None)
    assert dehazer.process(source.read_bytes(), "a.tif", pinned).report.outcome == "dehazed"
    _, report = all_bands(source, dehazer)
    assert (report.reason, report.version, report.ndvi[0]) == (Reason.LITTLE_HAZE, 2, report.ndvi[1])
    assert all_bands(source, dehazer, haze="always")[1].outcome == "dehazed"
    assert all_bands(tmp_path / "clear-a.tif", dehazer)[1].reason is Reason.ALREADY_DEHAZED
    with pytest.raises(errors.UnknownModelError, match="spectral"):
        all_bands(source, Dehazer(write_model(tmp_path / "only-fast")))


@pytest.mark.parametrize("bands", ["all", "3,2,1"])
def test_a_jpeg_2000_is_known_by_its_sidecar_too(tmp_path, exact_repository, bands):
    """GDAL keeps a JP2's names, scale and nodata beside it."""
    inside = footprint(200, 160)[..., None]
    stored = np.where(inside, counts(HAZY, black=2000), np.uint16(9999))
    tiff = write_bands(tmp_path / "in/a.tif", stored, finish=declare(1e-4, -0.2), nodata=9999)
    rasterio.shutil.copy(tiff, tmp_path / "in/b.jp2", "JP2OpenJPEG", reversible=True, quality=100)
    options = {"bands": bands, "model_repository": exact_repository, "independent": True}
    options |= {"wavelengths": FIVE} if bands == "all" else {}
    unhaze.dehaze_folder(tmp_path / "in", tmp_path / "out", **options)
    assert not np.array_equal(read_tiff(tmp_path / "out/a.tif"), stored)
    assert np.array_equal(read_tiff(tmp_path / "out/b.jp2"), read_tiff(tmp_path / "out/a.tif"))

    sidecar = tmp_path / "in/b.jp2.aux.xml"
    sidecar.write_text(sidecar.read_text().replace("-0.2", "-0.1"))
    again = unhaze.dehaze_folder(tmp_path / "in", tmp_path / "out", overwrite=True, **options)
    assert {each.name for each in again if not each.resumed} == {"b.jp2", "b.jp2.aux.xml"}


def test_a_preview_shows_the_visible_bands(tmp_path, exact):
    source = write_bands(tmp_path / "a.tif", counts(HAZY), REDEDGE)
    shown = []
    for bands in "all", "3,2,1":
        with source.open("rb") as file, exact.open(file, "a.tif", Options(bands=bands)) as (opened, _):
            shown.append(Pyramid(opened).preview(100))
    assert shown[0] == shown[1]
