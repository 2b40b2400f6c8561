"""Captures and scenes that have a file for each band."""

import shutil
from contextlib import closing

import cv2
import numpy as np
import pytest
import rasterio.shutil
import tifffile

from tests.support.jobs import finished, results
from tests.support.mosaics import moved, read_tiff
from tests.support.runs import read_tree, write_tree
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
from unhaze import Options, dehaze_folder
from unhaze.batch.budget import PixelBudget
from unhaze.batch.captures import settle_captures
from unhaze.batch.estimates import EstimateTask, estimate_file
from unhaze.batch.mosaics import MosaicTask
from unhaze.core.field import Field
from unhaze.formats import xmp
from unhaze.formats.calibration import read_calibration
from unhaze.formats.tags import TiffFile
from unhaze.storage import open_storage
from unhaze.tiles.tile import Tile
from unhaze_workers.jobs import JobRequest, JobStore
from unhaze_workers.messages import decode, encode
from unhaze_workers.processors import LocalProcessor
from unhaze_workers.runner import Runner

BLACK = 4800
ROWS, COLUMNS = np.mgrid[:160, :200] + 0.5
SQUARED = (COLUMNS - 90) ** 2 + (ROWS - 80) ** 2


def micasense(shutter, sunlight):
    """The tags, the response over the picture, and the exposure, as the maker defines them."""
    tags = {"RadiometricCalibration": [2e-4, 1e-7, 0], "Irradiance": sunlight}
    tags |= {"VignettingCenter": [90, 80], "VignettingPolynomial": [0, -2e-5]}
    return tags, (1 - 2e-5 * SQUARED) * (1 + 1e-7 * ROWS / shutter), shutter * sunlight


def dji(shutter, sunlight):
    tags = {
        "SensorGainAdjustment": 1.5,
        "SensorGain": 2,
        "Irradiance": 9000 * sunlight,
        "VignettingData": "0",
    }
    tags |= {"VignettingCenter": [90, 80], "VignettingPolynomial": [0, 4e-5]}
    return tags, 1 / (1 + 4e-5 * SQUARED), shutter * sunlight


def sequoia(shutter, _):
    tags = {"SensorModel": f"900,{BLACK},0.1", "VignettingPolynomial2DName": ["0,0,1,0,0,2"]}
    tags |= {"VignettingPolynomial2D": ["0.8,0.2,-0.1"]}
    return tags, 0.8 + 0.2 * COLUMNS / 200 - 0.1 * (ROWS / 160) ** 2, 900 * shutter + 0.1


def write_capture(folder, number, reflectance, camera=micasense):
    """Returns the counts for a reflectance of 1. The least exposed band has 10,000 of them."""
    whites = []
    for n, (name, wavelength) in enumerate(REDEDGE.items()):
        shutter = 1e-3 * (1 + n / 2)
        tags, response, exposure = camera(shutter, 1 - n / 20)
        tags |= {"BandName": name, "CentralWavelength": wavelength, "CaptureId": f"id{number}"}
        whites.append(1e4 * response * exposure / camera(1e-3, 1)[2])
        pixels = counts(reflectance[..., n], whites[-1], BLACK)
        write_camera_band(
            folder / f"IMG_{5 * number + n:04}.tif", pixels, tags, BLACK, shutter, f"12:{number:02}"
        )
    return np.dstack(whites)


def tags_of(path):
    with tifffile.TiffFile(path) as file:
        return {tag.code: tag.value for tag in file.pages[0].tags if tag.code not in (273, 284, 42112)}


@pytest.mark.parametrize("camera", [micasense, dji, sequoia])
def test_the_makers_conversion_gives_the_clear_ground(tmp_path, exact_repository, camera):
    whites = [write_capture(tmp_path / "in", n, veiled(ground(seed=n)), camera) for n in range(2)]
    done = dehaze_folder(tmp_path / "in", tmp_path / "out", bands="all", model_repository=exact_repository)
    assert [(each.status, each.steadied) for each in done] == [("dehazed", True)] * 10
    outputs = sorted((tmp_path / "out").glob("*.tif"))
    for n, white in enumerate(whites):
        reflectance = (
            np.dstack([tifffile.imread(path) for path in outputs[5 * n : 5 * n + 5]]) - BLACK
        ) / white
        assert np.abs(reflectance - ground(seed=n))[8:-8, 8:-8].max() < 0.001
    assert all(tags_of(path) == tags_of(tmp_path / "in" / path.name) for path in outputs)


def test_a_band_alone_says_what_it_needs(tmp_path, exact, exact_repository):
    write_capture(tmp_path / "in", 0, veiled(ground()))
    report = exact.process((tmp_path / "in/IMG_0000.tif").read_bytes(), "a.tif", Options(bands="all")).report
    assert (report.reason.value, "folder" in report.reason.text) == ("lone_band", True)
    write_camera_band(
        tmp_path / "in/z.tif", counts(ground())[..., 0], {"CentralWavelength": 11000, "CaptureId": "id0"}
    )
    write_camera_band(
        tmp_path / "in/y.tif", counts(ground())[..., 0], {"CentralWavelength": 560, "CaptureId": "id9"}
    )
    (tmp_path / "in/IMG_0001.tif").write_bytes(b"II*\0damaged")
    done = dehaze_folder(tmp_path / "in", tmp_path / "out", bands="all", model_repository=exact_repository)
    by_name = {each.name: each.code if each.status == "copied" else each.status for each in done}
    assert [by_name[name] for name in sorted(by_name)] == [
        "dehazed",
        "failed",
        *["dehazed"] * 3,
        "lone_band",
        "thermal",
    ]


def write_scene(folder, pattern, numbers, stored):
    """Bands past the fourth have half the resolution."""
    for n, number in enumerate(numbers):
        step, path = 1 + (n > 3), folder / pattern.format(number)
        pixels = np.ascontiguousarray(stored[::step, ::step, n : n + 1])
        tiff = write_bands(folder.parent / "band.tif", pixels, transform=moved(0, scale=200 * step))
        folder.mkdir(exist_ok=True)
        if path.suffix == ".jp2":
            rasterio.shutil.copy(tiff, path, "JP2OpenJPEG", reversible=True, quality=100)
        else:
            shutil.copy(tiff, path)


@pytest.mark.parametrize(
    ("pattern", "numbers", "white", "black", "given"),
    [
        ("T33UUP_20240601T100031_{}.jp2", SENTINEL_2, 10_000, 1000, None),
        (
            "LC08_L2SP_044034_20240601_02_T1_SR_B{}.TIF",
            {2: 482, 4: 655, 5: 865, 6: 1609},
            1 / 2.75e-5,
            7273,
            None,
        ),
        ("IMG_0007_{}.tif", dict(enumerate(FIVE, 1)), 10_000, 0, FIVE),
    ],
)
def test_scenes_are_grouped_by_their_names(tmp_path, exact_repository, pattern, numbers, white, black, given):
    wavelengths = list(numbers.values())
    clear, hazy = ground(wavelengths), veiled(ground(wavelengths), wavelengths)
    clear[:8], hazy[:8] = -black / white, -black / white
    write_scene(tmp_path / "in", pattern, numbers, counts(hazy, white, black))
    write_bands(
        tmp_path / "in/LC08_L2SP_044034_20240601_02_T1_QA_PIXEL.TIF", counts(clear[..., :1], black=9000)
    )
    write_bands(tmp_path / "in/MSK_DETFOO_B04.tif", counts(clear[..., :1], black=9000))
    options = {"bands": "all", "wavelengths": given, "model_repository": exact_repository}
    done = {each.name: each for each in dehaze_folder(tmp_path / "in", tmp_path / "out", **options)}
    assert (
        done["LC08_L2SP_044034_20240601_02_T1_QA_PIXEL.TIF"].code
        == done["MSK_DETFOO_B04.tif"].code
        == "not_ground"
    )
    for n, number in enumerate(numbers):
        name, step, is_cirrus = pattern.format(number), 1 + (n > 3), number == "B10"
        expected = counts(hazy if is_cirrus else clear, white, black)[::step, ::step, n]
        assert done[name].code == ("not_ground" if is_cirrus else None)
        assert np.abs(read_tiff(tmp_path / "out" / name)[..., 0].astype(int) - expected).max() <= white / 1500
    assert all(each.resumed for each in dehaze_folder(tmp_path / "in", tmp_path / "out", **options))


def test_a_flight_outvotes_one_capture_and_evens_out_its_veil(tmp_path, exact):
    options = Options(bands="all")
    for number in range(5):
        write_capture(tmp_path, number, veiled(ground()))
    tasks = (EstimateTask(open_storage(str(tmp_path)), path.name, options) for path in tmp_path.iterdir())
    packed = {task.name: estimate_file(task, exact, PixelBudget()).tile for task in tasks}

    def ask(name, survey):
        sent = b"".join(encode(MosaicTask(name, survey, options)))  # as to a replica
        assert decode(sent, MosaicTask).survey.spectrum == survey.spectrum
        is_odd = name == "IMG_0010.tif"
        gain = np.full((32, 32, 5), 1.2, np.float32)
        return Field(gain, -gain * (0.08 if is_odd else 0.05)), -1.5 if is_odd else 6

    tiles = {name: Tile.unpack(data) for name, data in packed.items()}
    decided = dict(settle_captures(tiles, packed.get, ask, options))
    assert [each.tile.verdict.reason for each in decided.values()] == [None] * 25
    assert np.allclose(decided["IMG_0010.tif"].field.offset, decided["IMG_0000.tif"].field.offset, atol=1e-5)


def test_a_job_gives_what_a_run_gives(tmp_path, exact, exact_repository, minio, postgres):
    write_capture(tmp_path / "in", 0, veiled(ground()))
    expected = dehaze_folder(
        tmp_path / "in", tmp_path / "out", bands="all", model_repository=exact_repository
    )
    bucket = minio.new_bucket()
    write_tree(f"{bucket}/in", read_tree(tmp_path / "in"))
    request = JobRequest(exact.pin(Options(bands="all")), source=f"{bucket}/in", destination=f"{bucket}/out")
    with (
        closing(JobStore(postgres.new_database(), open_storage(f"{bucket}/service"))) as store,
        Runner(store, LocalProcessor(exact)),
    ):
        job, _ = store.create("ann", request)
        assert finished(store, job).status == "succeeded"
        assert {each.ndvi for each in results(store, job).values()} == {expected[0].ndvi}
    assert read_tree(f"{bucket}/out") == read_tree(tmp_path / "out")


@pytest.mark.parametrize("camera", ["micasense_rededge", "dji_p4m"])
def test_a_real_capture_is_clear_and_comes_back_from_haze_with_its_tags(test_data, tmp_path, camera):
    clear, hazy, out = test_data / "spectral/captures" / camera, tmp_path / "hazy", tmp_path / "out"
    judged = [
        each for each in dehaze_folder(clear, out, bands="all", dry_run=True) if each.model == "spectral"
    ]
    assert [each.code for each in judged] == ["little_haze"] * 5
    hazy.mkdir()
    cameras = {}
    for name in (each.name for each in judged):
        with (clear / name).open("rb") as file:
            cameras[name] = read_calibration(TiffFile(file).directories[0])
    # A grey airlight, in the unit that the calibration leads to.
    light = 0.6 * max(
        np.percentile(tifffile.imread(clear / n) - c.black, 90) * c.scale for n, c in cameras.items()
    )
    for name, calibration in cameras.items():
        pixels = tifffile.memmap(shutil.copyfile(clear / name, hazy / name))
        wavelength = xmp.numbers(tags_of(clear / name)[700], "CentralWavelength")[0]
        opacity = 1 - np.exp(-np.linspace(0.25, 0.6, pixels.shape[1]) * 550 / wavelength)
        response = cv2.resize(np.reshape(calibration.response, (16, 16)), pixels.shape[::-1])
        airlight = calibration.black + light / calibration.scale * response
        pixels[:] = (pixels + (airlight - pixels) * opacity).clip(max=65535)
        pixels.flush()
    done = dehaze_folder(hazy, out, bands="all")
    assert [(each.status, each.ndvi) for each in done] == [("dehazed", done[0].ndvi)] * 5
    errors = np.zeros(2)
    for name in (each.name for each in done):
        truth, before, after = (tifffile.imread(folder / name).astype(float) for folder in (clear, hazy, out))
        errors += [np.abs(each - truth).mean() * cameras[name].scale for each in (before, after)]
        old, new = (tags_of(folder / name) for folder in (clear, out))
        np.testing.assert_equal(
            *({code: tags[code] for code in old.keys() - {278, 279}} for tags in (new, old))
        )
        assert after.min() > cameras[name].black > 4000
    assert errors[1] < 0.5 * errors[0]
