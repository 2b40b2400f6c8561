"""The same ground gets the same correction, and nothing else is blended."""

import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.support.flights import as_files, disagreement, exif, fly, psnr, terrain, upright
from tests.support.pictures import add_haze, decode, encode
from unhaze.core.options import Options
from unhaze.flights.first_pass import estimate_frame
from unhaze.flights.steady import steady

SIZE = (320, 240)


def steadied(results):
    return {name for name, result in results.items() if result.steadied}


@pytest.mark.parametrize(
    ("route", "with_exif"),
    [
        ({}, False),
        ({"stops": 1 / 3}, False),
        ({"stops": 1 / 3}, True),
        ({"thinning": 0.15}, False),
    ],
)
def test_opposite_strips_agree_along_and_across(dehaze, scene, route, with_exif):
    crops = fly(scene, SIZE, strips=2, **route)
    files = as_files(crops, with_exif, "PNG")
    together, alone = (upright(crops, dehaze(files, independent=each)[0]) for each in (False, True))
    most = 2.5 if "thinning" in route else 1.5  # there the sources themselves disagree
    for across in (False, True):
        assert disagreement(crops, together, across) <= min(most, disagreement(crops, alone, across))
    assert psnr(crops, together) > psnr(crops, alone) - 0.3


def test_crops_of_real_frames_agree_and_are_on_average_no_further_from_the_truth(dehaze, test_data):
    gains = []
    for path in sorted((test_data / "camera/flight").glob("*.JPG")):
        frame = cv2.resize(decode(path.read_bytes()), (1000, 562), interpolation=cv2.INTER_AREA)
        crops = fly(frame, SIZE, strips=2)
        files = as_files(crops, format="PNG")
        together, alone = (upright(crops, dehaze(files, independent=each)[0]) for each in (False, True))
        assert max(disagreement(crops, together, across) for across in (False, True)) <= 1.5
        gains.append(psnr(crops, together) - psnr(crops, alone))
    assert np.mean(gains) >= 0
    assert min(gains) > -0.2


def test_real_frames_with_their_relief_and_a_turn_are_found_to_overlap(dehaze, test_data):
    files = {}
    for path in (test_data / "camera/flight").iterdir():
        with Image.open(path) as image:
            files[path.name] = encode(add_haze(np.asarray(image.reduce(4))), exif=image.info["exif"])
    assert len(steadied(dehaze(files)[1])) >= 5


def test_a_white_roof_entering_halfway_changes_nothing_whatever_the_order(dehaze, scene):
    roofed = scene.copy()
    roofed[40:180, 480:660] = 245
    crops = fly(roofed, SIZE, overlap=0.8)
    files = as_files(crops, format="PNG")
    outputs, _ = dehaze(files)
    assert disagreement(crops, upright(crops, outputs)) <= 1.5

    # Names that say nothing of the order: the frames find each other by what they share.
    order = np.random.default_rng(0).permutation(len(files))
    names = {name: f"{number}.png" for name, number in zip(files, order, strict=True)}
    shuffled, _ = dehaze({names[name]: data for name, data in files.items()})
    assert disagreement(crops, upright(crops, {name: shuffled[names[name]] for name in files})) <= 1.5


def test_a_real_change_in_haze_is_followed(dehaze, scene):
    crops = fly(scene, SIZE, transmission=0.55, strips=2, thinning=0.4)
    _, results = dehaze(as_files(crops))
    first, last = (results[f"frame_{number}.jpeg"].haze_level for number in (0, len(crops) - 1))
    assert first - last == pytest.approx(0.8 * 0.37, abs=0.07), "they see the same ground, a strip apart"


def test_a_clear_flight_is_copied_byte_for_byte(dehaze, scene):
    files = as_files(fly(scene, SIZE, transmission=1, strips=2, stops=1 / 3))
    outputs, results = dehaze(files)
    assert outputs == files
    assert {result.code for result in results.values()} == {"little_haze"}


@pytest.mark.parametrize(("transmission", "mistake"), [(1, (1.3, -0.15)), (0.5, (1, 0))])
def test_one_frame_that_the_model_misjudges_is_brought_into_line(dehazer, scene, transmission, mistake):
    files = as_files(fly(scene, SIZE, transmission, strips=2))
    seen = {name: estimate_frame(data, name, dehazer, Options(), "") for name, data in files.items()}
    right, cells = seen["frame_3.jpeg"], seen["frame_3.jpeg"].cells.copy()
    cells[..., 3:] = np.repeat(mistake, 3)
    evidence = right.evidence and (-3.0 if right.hazy else 3.0)
    cells = cells if right.evidence is None or not right.hazy else right.cells
    wrong = replace(right, cells=cells, hazy=not right.hazy, evidence=evidence)
    decisions = dict(steady(seen | {"frame_3.jpeg": wrong}, Options()))
    mended = decisions.pop("frame_3.jpeg")
    assert mended.field.haze_level == pytest.approx(right.field.haze_level * right.hazy, abs=0.08)
    assert mended.steadied
    assert any(each.steadied for each in decisions.values()) == right.hazy


def test_unrelated_pictures_of_one_size_come_out_as_if_alone_even_with_the_same_logo(dehaze):
    pictures = [add_haze(terrain(*SIZE, seed), 0.4 + 0.02 * seed) for seed in range(12)]
    for picture in pictures[6:]:
        for y in (40, 80):
            cv2.putText(picture, "ACME Air 2027", (20, y), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)
    files = {f"{number}.jpg": encode(picture) for number, picture in enumerate(pictures)}
    assert dehaze(files)[0] == dehaze(files, independent=True)[0] != files


def test_other_folders_cameras_and_sizes_are_other_flights(dehaze, scene):
    one, other = (crop.hazy for crop in fly(scene, SIZE)[:2])
    files = {
        "a/1.jpg": encode(one),
        "b/2.jpg": encode(other),
        "b/3.jpg": encode(one[:-8]),
        "c/1.jpg": encode(one, exif=exif(1, camera="wide")),
        "c/2.jpg": encode(other, exif=exif(2, camera="zoom")),
        "d/1.jpg": encode(one, exif=exif(1)),
        "d/1_mask.jpg": encode(one, exif=exif(1)),
        "d/2.jpg": encode(other, exif=exif(2)),
    }
    assert steadied(dehaze(files)[1]) == {"d/1.jpg", "d/2.jpg"}


def test_a_cameras_tiffs_are_a_flight_and_a_mosaics_tiles_are_not(dehaze, scene):
    crops = fly(scene, SIZE)[:4]

    def tiffs(tags):
        for number, crop in enumerate(crops):
            file = io.BytesIO()
            tifffile.imwrite(file, crop.hazy.astype(np.uint16) * 257, photometric="rgb", extratags=tags)
            yield f"{number}.tif", file.getvalue()

    outputs, results = dehaze(dict(tiffs([(0x010F, "s", 0, "Phase One")])))
    assert steadied(results) == outputs.keys()
    assert (
        disagreement(crops, [tifffile.imread(io.BytesIO(outputs[n])) / 257 for n in sorted(outputs)]) <= 1.5
    )
    assert steadied(dehaze(dict(tiffs([])))[1]) == set()


def test_damaged_and_odd_frames_do_not_hold_up_the_rest(dehaze, scene):
    crops = fly(scene, SIZE)
    files = as_files(crops)
    files["frame_3.jpeg"] = files["frame_3.jpeg"][:-900]
    odd = {"dot.png": (1, 1), "line.png": (4001, 3), "line2.png": (4001, 3)}
    files |= {name: encode(cv2.resize(crops[0].hazy, size), "PNG") for name, size in odd.items()}
    outputs, results = dehaze(files | {"grey.jpg": encode(crops[0].hazy[..., 1])})
    assert {name for name, result in results.items() if result.status == "failed"} == {"frame_3.jpeg"}
    assert len(steadied(results)) == len(crops) - 1
    assert outputs.keys() == results.keys() - {"frame_3.jpeg"}
