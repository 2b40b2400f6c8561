import json
import pickle
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import simplejpeg

import unhaze
from tests.support.models import write_model
from tests.support.pictures import clear_picture, decode, difference, encode, hazy_jpeg, hazy_picture
from unhaze import errors
from unhaze.core.field import Field
from unhaze.pipeline import Dehazer, Limits, Options, Reason

FORMATS = ["JPEG", "PNG", "WEBP"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("size", [(412, 548), (1, 1), (17, 4001), (4001, 1), (1, 300)], ids=str)
def test_the_same_size_comes_back(fixed_dehazer, format, size):
    result = fixed_dehazer.process(encode(hazy_picture(*size), format), "a")
    assert decode(result.data).shape[1::-1] == size == (result.report.width, result.report.height)
    assert result.report.outcome == ("copied" if size == (1, 1) else "dehazed")


def test_a_50_megapixel_frame(fixed_dehazer):
    data = simplejpeg.encode_jpeg(np.tile(hazy_picture(512, 512), (12, 16, 1)), 90, colorsubsampling="420")
    pixels = simplejpeg.decode_jpeg(fixed_dehazer.process(data, "a.jpg").data)
    assert pixels.shape == (6144, 8192, 3)
    assert difference(pixels[-512:, -512:], clear_picture(512, 512)) < 6


@pytest.mark.parametrize("format", FORMATS)
def test_strength_zero_gives_the_inputs_bytes_and_still_measures_the_haze(fixed_dehazer, format):
    data = encode(hazy_picture(), format)
    result = fixed_dehazer.process(data, "a", Options(strength=0))
    assert (result.data, result.report.reason, result.report.haze_level) == (data, Reason.ZERO_STRENGTH, 0.4)


def test_half_strength_goes_half_way(fixed_repository):
    result = unhaze.dehaze(hazy_picture(), strength=0.5, model_repository=fixed_repository)
    assert difference(result, hazy_picture() / 2 + clear_picture() / 2) < 0.6


@pytest.mark.parametrize("strength", [-0.1, 1.1, float("nan")])
def test_a_strength_out_of_range_is_refused(strength):
    with pytest.raises(errors.InvalidOptionError, match="strength"):
        Options(strength=strength)


@pytest.mark.parametrize(("levels", "outcome"), [(0.4, "copied"), (0.6, "dehazed")])
def test_a_change_of_under_half_a_level_is_not_worth_a_new_file(tmp_path, levels, outcome):
    dehazer = Dehazer(write_model(tmp_path, gain=1, offset=-levels / 255))
    assert dehazer.process(hazy_jpeg(), "a.jpg").report.outcome == outcome


def test_the_report_is_plain_json(fixed_dehazer):
    report = json.loads(json.dumps(fixed_dehazer.process(hazy_jpeg(), "wrong.png").report.to_dict()))
    assert list(report.pop("seconds")) == ["decode", "estimate", "apply", "encode"]
    assert report == {
        "outcome": "dehazed",
        "reason": None,
        "haze_level": 0.4,
        "model": "fast",
        "version": 1,
        "strength": 1.0,
        "format": "jpeg",
        "media_type": "image/jpeg",
        "width": 320,
        "height": 240,
        "warnings": [],
        "confidence": None,
        "ndvi": None,
    }


def test_results_and_errors_cross_between_processes(fixed_dehazer):
    result = fixed_dehazer.process(hazy_jpeg(), "a_mask.jpg")
    assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(errors.EmptyFileError) as caught:
        fixed_dehazer.process(b"", "a.jpg")
    assert str(pickle.loads(pickle.dumps(caught.value))) == "a.jpg: the file is empty"


def test_estimating_and_applying_apart_gives_the_same_file(fixed_dehazer):
    data = hazy_jpeg()
    field = fixed_dehazer.estimate(data, "a.jpg").field
    assert fixed_dehazer.process(data, "a.jpg", field=field).data == fixed_dehazer.process(data, "a.jpg").data
    assert fixed_dehazer.process(data, "a.jpg", field=Field.identity()).data == data
    assert fixed_dehazer.estimate(data, "a_mask.jpg") is Reason.MASK


def test_threads_share_a_dehazer(fixed_repository, fixed_dehazer):
    files, shared = [hazy_jpeg(300 + seed, seed=seed) for seed in range(16)], Dehazer(fixed_repository)
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda data: shared.process(data, "a").data, files))
    assert outputs == [fixed_dehazer.process(data, "a").data for data in files]


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("DJI_0001_mask.JPG", hazy_jpeg(), Reason.MASK),
        ("DJI_0001.JPG.mask.png", encode(hazy_picture(), "PNG"), Reason.MASK),
        ("grey.jpg", encode(hazy_picture()[..., 0]), Reason.GREYSCALE),
        ("grey16.png", encode(hazy_picture()[..., 0] * np.uint16(257), "PNG"), Reason.GREYSCALE),
        ("grey_alpha.png", encode(hazy_picture()[..., :2], "PNG"), Reason.GREYSCALE),
        *((f"as_colour.{f}", encode(hazy_picture()[..., [0, 0, 0]], f), Reason.GREYSCALE) for f in FORMATS),
        (
            "empty.png",
            encode(np.dstack([hazy_picture(), np.zeros((240, 320), "u1")]), "PNG"),
            Reason.TRANSPARENT,
        ),
        ("band.tif", encode(hazy_picture()[..., 0] * np.uint16(257), "TIFF"), Reason.GREYSCALE),
        ("DJI_0001.DNG", encode(hazy_picture(), "TIFF"), Reason.RAW),
        ("IMG_0001.CR3", b"\0\0\0\x18ftypcrx " + bytes(99), Reason.RAW),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_colour_photograph_is_copied_with_its_reason(fixed_dehazer, name, data, reason):
    result = fixed_dehazer.process(data, name)
    assert result.data == data
    assert (result.report.outcome, result.report.reason, result.report.haze_level) == ("copied", reason, None)


@pytest.mark.parametrize("format", FORMATS)
def test_limits_are_exact(fixed_repository, format):
    data = encode(hazy_picture(), format)
    assert Dehazer(fixed_repository, Limits(len(data), 320 * 240)).probe(data, "a").pixels == 320 * 240
    for limits, unit in (
        (Limits(max_bytes=len(data) - 1), "bytes"),
        (Limits(max_pixels=320 * 240 - 1), "pixels"),
    ):
        with pytest.raises(errors.TooLargeError, match=f"^big: .* {unit} is over the limit"):
            Dehazer(fixed_repository, limits).process(data, "big")


def test_pixels_are_counted_from_the_header(fixed_dehazer):
    def claiming(width, height):
        return hazy_jpeg().replace(struct.pack(">BHH", 8, 240, 320), struct.pack(">BHH", 8, height, width), 1)

    assert fixed_dehazer.probe(claiming(14204, 10652), "a.jpg").pixels > 150e6
    with pytest.raises(errors.TooLargeError, match="60000×60000"):
        fixed_dehazer.process(claiming(60000, 60000), "a.jpg")


@pytest.mark.parametrize(
    ("dtype", "white"), [("u1", 255), ("u2", 65535), (">u2", 65535), ("f4", 1), ("f8", 1)]
)
def test_an_array_keeps_its_shape_and_type_and_the_input_is_untouched(fixed_repository, dtype, white):
    array = (hazy_picture() * (white / 255)).astype(dtype)[::-1, ::2]
    array.flags.writeable = False
    result = unhaze.dehaze(array, model_repository=fixed_repository)
    assert (result.shape, result.dtype) == (array.shape, array.dtype)
    assert difference(result * (255 / white), clear_picture()[::-1, ::2]) < 0.6


@pytest.mark.parametrize(
    "array",
    [
        *(np.zeros(shape, np.uint8) for shape in [(4, 4), (3, 8, 8), (0, 4, 3)]),
        *(np.full((4, 4, 3), value) for value in [200, 200.0, np.nan]),
    ],
)
def test_other_arrays_are_refused(fixed_repository, array):
    with pytest.raises(errors.InvalidOptionError):
        unhaze.dehaze(array, model_repository=fixed_repository)


def test_dehaze_file_replaces_only_on_request_and_never_its_source(fixed_repository, tmp_path, monkeypatch):
    monkeypatch.setenv("UNHAZE_MODEL_REPOSITORY", str(fixed_repository))
    src, dst, link = tmp_path / "vue aérienne.JPG", tmp_path / "new" / "a.jpeg", tmp_path / "link.jpg"
    src.write_bytes(hazy_jpeg())
    link.symlink_to(src)
    assert unhaze.dehaze_file(src, dst).haze_level == 0.4
    with pytest.raises(errors.OutputExistsError, match="exists"):
        unhaze.dehaze_file(src, dst)
    with pytest.raises(errors.OutputExistsError, match="source"):
        unhaze.dehaze_file(src, link, overwrite=True)
    unhaze.dehaze_file(str(src), str(dst), strength=0, overwrite=True)
    assert dst.read_bytes() == src.read_bytes() == hazy_jpeg()
    assert list(dst.parent.iterdir()) == [dst]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, unhaze; sys.exit(bool({'numpy', 'cv2', 'onnxruntime', 'httpx'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert all(getattr(unhaze, name) for name in unhaze.__all__)
