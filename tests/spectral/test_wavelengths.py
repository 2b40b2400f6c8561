"""Where wavelengths come from, and which bands are left alone."""

import random
from contextlib import suppress

import numpy as np
import pytest
import rasterio

from tests.support.mosaics import read_tiff
from tests.support.pictures import clear_picture, difference, hazy_picture
from tests.support.spectra import (
    FIVE,
    REDEDGE,
    SENTINEL_2,
    counts,
    ground,
    veiled,
    write_bands,
    write_camera_band,
)
from unhaze import Options, Reason, errors
from unhaze.formats import sensors

CLEAR, HAZY = counts(ground()), counts(veiled(ground()))
LISTED = "{" + ", ".join(map(str, FIVE)) + "}"


def by_band(**items):
    def finish(dataset):
        for number, wavelength in enumerate(FIVE, 1):
            values = {key: text.format(nm=wavelength, um=wavelength / 1000) for key, text in items.items()}
            dataset.update_tags(number, ns=values.pop("ns", None), **values)

    return finish


@pytest.mark.parametrize(
    "how",
    [
        {"finish": by_band(wavelength="{nm}", wavelength_units="Nanometers")},
        {"finish": by_band(wavelength="{um}", wavelength_units="Micrometers")},
        {"finish": by_band(CENTRAL_WAVELENGTH_UM="{um}", ns="IMAGERY")},
        {"finish": lambda dataset: dataset.update_tags(ns="ENVI", wavelength=LISTED)},
        {"names": [f"Band {n} ({each:.6f} Nanometers)" for n, each in enumerate(FIVE)]},
        {"names": [f"{name}-{each}" for name, each in REDEDGE.items()]},
    ],
)
def test_the_file_says(tmp_path, all_bands, how):
    pixels, report = all_bands(write_bands(tmp_path / "a.tif", HAZY, **how))
    assert (report.outcome, report.model) == ("dehazed", "spectral")
    assert np.abs(pixels.astype(int) - CLEAR).max() <= 1


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ("hdr", f"ENVI\nbands = 5\nwavelength = {LISTED.replace(' ', chr(10))}\n"),
        (
            "tif.aux.xml",
            f'<PAMDataset><Metadata><MDI key="wavelength">{LISTED}</MDI></Metadata></PAMDataset>',
        ),
    ],
)
def test_a_sidecar_says(tmp_path, all_bands, ending, text):
    source = write_bands(tmp_path / "a.tif", HAZY)
    (tmp_path / f"a.{ending}").write_text(text)
    assert np.abs(all_bands(source)[0].astype(int) - CLEAR).max() <= 1


@pytest.mark.parametrize(
    ("stem", "names", "expected"),
    [
        ("a", "Blue,Green,Red,NIR,RedEdge,LWIR", (475, 560, 660, 842, 717)),
        ("a", "B02,B03,B04,B8A,SCL", (492, 560, 665, 865)),
        ("a", "B2,B3,B4,B8,QA60", (492, 560, 665, 833)),
        ("a", "SR_B2,SR_B3,SR_B4,SR_B5,SR_B6,ST_B10,QA_PIXEL", (482, 561, 655, 865, 1609)),
        ("a", "SR_B1,SR_B2,SR_B3,SR_B4,SR_B5,SR_B7", (485, 560, 660, 835, 1650, 2220)),
        ("LT05_L1TP_224063", "B1,B2,B3,B4,B5,B6", (485, 560, 660, 835, 1650)),
        ("a", "nir,red,green", (842, 660, 560)),
        ("a", "red,nir", (660, 842)),
        ("a", "red,green,blue", ()),
    ],
)
def test_names_of_known_sensors(tmp_path, exact, stem, names, expected):
    names = names.split(",")
    source = write_bands(tmp_path / f"{stem}.tif", counts(ground([500] * len(names))), names)
    assert exact.probe_path(source, source.name, Options(bands="all")).wavelengths == expected


@pytest.mark.parametrize("names", [(), ["B1", "B2", "B3", "B4", "B5"], ["blue", "green", "red", "nir", "?"]])
def test_if_nothing_says_the_error_tells_how(tmp_path, all_bands, names):
    source = write_bands(tmp_path / "a.tif", HAZY, names)
    with pytest.raises(errors.UnknownWavelengthsError, match=r"a\.tif: .*all 5 .*--wavelengths"):
        all_bands(source)
    with pytest.raises(errors.UnknownWavelengthsError, match="2 wavelengths were given for 5 bands"):
        all_bands(source, wavelengths="500,600")
    assert not (tmp_path / "clear-a.tif").exists()
    assert np.abs(all_bands(source, wavelengths=FIVE)[0].astype(int) - CLEAR).max() <= 1


@pytest.mark.parametrize(
    "wrong", ["", "0,0", "0.475,0.56", "nan,500", "500,inf", "blue", "-500", [500] * 2000, 5]
)
def test_wrong_wavelengths_are_refused(wrong):
    with pytest.raises(errors.InvalidOptionError, match="wavelengths must be"):
        Options(bands="all", wavelengths=wrong)


def test_the_options_reach_only_files_that_have_bands():
    with pytest.raises(errors.InvalidOptionError, match="bands is all"):
        Options(wavelengths=FIVE)
    for options in Options(bands="3,2,1"), Options(bands="all", wavelengths=FIVE):
        assert [options.key(kind) != "{}" for kind in ("tiff", "jp2", "j2k", "jpeg")] == [True] * 3 + [False]


def test_without_the_option_the_copy_advises_it(tmp_path, exact):
    band = write_camera_band(tmp_path / "b.tif", HAZY[..., 0], {"CentralWavelength": 475})
    for source in write_bands(tmp_path / "a.tif", HAZY, REDEDGE), band:
        result = exact.process(source.read_bytes(), source.name)
        assert (result.report.reason, result.data) == (Reason.MULTISPECTRAL, source.read_bytes())
    assert "--bands all" in Reason.MULTISPECTRAL.text


def test_other_bands_are_left_alone_and_named(tmp_path, all_bands):
    wavelengths = [*SENTINEL_2.values(), 1880, 500, 500]
    clear, hazy = counts(ground(wavelengths)), counts(veiled(ground(wavelengths), wavelengths))
    extra = np.broadcast_to(np.uint16([0, 65535]), (*hazy.shape[:2], 2))
    names = [*SENTINEL_2, "1880 nm", "thermal", "SCL", "900 nm", ""]
    source = write_bands(tmp_path / "a.tif", np.dstack([hazy, extra]), names)
    with rasterio.open(source, "r+") as dataset:
        dataset.colorinterp = [*dataset.colorinterp[:-1], rasterio.enums.ColorInterp.alpha]
    pixels, report = all_bands(source)
    left, corrected = [4, 6, 7, 8, 9, 10], [0, 1, 2, 3, 5]
    assert np.array_equal(pixels[..., left], read_tiff(source)[..., left])
    assert np.abs(pixels[..., corrected].astype(int) - clear[..., corrected]).max() <= 1
    assert report.warnings == (
        "left as it is (absorbed by water vapour): band 5 B10, 7 1880 nm",
        "left as it is (thermal): band 8 thermal",
        "left as it is (not light): band 9 SCL",
        "left as it is (empty): band 10 900 nm",
        "left as it is (alpha): band 11",
    )


def test_colour_and_grey_pictures_are_taken_as_ever(tmp_path, all_bands):
    pixels, report = all_bands(write_bands(tmp_path / "a.tif", hazy_picture(), photometric="RGB"))
    assert (report.model, report.ndvi) == ("fast", None)
    assert difference(pixels, clear_picture()) < 1
    for name in "b.tif", "IMG_0001_1.tif":
        assert all_bands(write_bands(tmp_path / name, HAZY[..., :1]))[1].reason is Reason.GREYSCALE


@pytest.mark.parametrize(
    ("stem", "expected"),
    [
        ("T33UUP_20200101T100000_B8A_20m", ("t33uup 20200101t100000 ", "b8a 20m")),
        ("LC08_L2SP_044034_02_T1_SR_B4", ("lc08 l2sp 044034 02 t1 ", "sr b4")),
        ("HLS.L30.T10SEG.v2.0.B05", ("hls.l30.t10seg.v2.0.", "b05")),
        ("IMG_170616_142650_0015_REG", ("img 170616 142650 0015 ", "reg")),
        ("DJI_20230101_0001_MS_G", ("dji 20230101 0001 ms ", "g")),
        ("farm_reflectance_red edge", ("farm reflectance ", "red edge")),
        ("plan_b", ("plan b", "")),
        ("hundred", ("hundred", "")),
    ],
)
def test_a_file_name_parts_into_its_capture_and_its_band(stem, expected):
    assert sensors.split_file_name(stem) == expected


def test_any_metadata_gives_a_result_or_a_clear_error(tmp_path, exact):
    rng = random.Random(0)
    words = [
        "",
        "nan",
        "1e999",
        "-1",
        "0",
        "475",
        "0.5",
        "1,2,3",
        "1e-30",
        "x",
        "9" * 400,
        "b4",
        "{",
        [],
        [1, 2],
        [0] * 3,
    ]
    names = [
        "CentralWavelength",
        "BandName",
        "SensorModel",
        "RadiometricCalibration",
        "Irradiance",
        "BlackCurrent",
    ]
    names += [
        "VignettingCenter",
        "VignettingPolynomial",
        "VignettingPolynomial2D",
        "VignettingPolynomial2DName",
    ]
    names += ["SensorGainAdjustment", "SensorGain", "CaptureId"]
    opened = 0
    for _ in range(300):
        properties = {"CentralWavelength": 475} | {name: rng.choice(words) for name in rng.sample(names, 5)}
        source = write_camera_band(
            tmp_path / "a.tif", HAZY[:8, :8, 0], properties, shutter=rng.choice([0, 0.01])
        )
        header = f"ENVI\n{rng.choice(['wavelength', 'bbl', 'band names'])} = {rng.choice(words)}\n".encode()
        with suppress(errors.PictureError):
            found = exact.described_by((header,)).probe_path(source, "a.tif", Options(bands="all"))
            opened += bool(found.band)
            assert all(380 <= each <= 2550 for each in found.wavelengths)
            assert not found.band or all(0.1 <= each <= 2 for each in found.band.response)
    assert opened > 100
