"""What users see from the default model, on pictures that these tests make and on real ones."""

import cv2
import numpy as np
import pytest

import unhaze
from tests.support.pictures import (
    add_haze,
    clear_picture,
    decode,
    difference,
    difference_in_equal_light,
    encode,
    hazy_jpeg,
    hazy_picture,
)
from unhaze.core.options import Options
from unhaze.core.report import Reason
from unhaze.models.onnx_runtime import OnnxRuntime
from unhaze.models.repository import ModelRepository, packaged_root
from unhaze.models.runtime import predict


def snow():
    """Sunlit drifts with blue shade, and a few dark rocks."""
    rng = np.random.default_rng(0)
    shade = cv2.resize(rng.random((24, 32), dtype=np.float32), (640, 480), interpolation=cv2.INTER_CUBIC)
    picture = np.float32([246, 247, 250]) - np.clip(shade - 0.3, 0, 1)[..., None] * np.float32([90, 70, 40])
    picture += rng.normal(0, 2, (480, 640, 1))
    for x, y, radius in rng.integers((0, 0, 2), (640, 480, 9), (40, 3)).tolist():
        cv2.circle(picture, (x, y), radius, (28, 26, 22), -1)
    return np.clip(picture, 0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    "picture",
    [clear_picture(), snow(), np.full((90, 120, 3), 255, np.uint8), np.zeros((90, 120, 3), np.uint8)],
    ids=["clear", "snow", "white", "black"],
)
def test_a_picture_without_haze_comes_back_as_it_was(dehazer, picture):
    data = encode(picture)
    result = dehazer.process(data, "a.jpg")
    assert result.data == data
    assert result.report.reason is Reason.LITTLE_HAZE
    assert 0 <= result.report.haze_level < 0.02
    assert np.array_equal(unhaze.dehaze(picture), picture)


@pytest.mark.parametrize("seed", range(3))
def test_haze_is_removed(dehazer, seed):
    clear, data = clear_picture(seed=seed), hazy_jpeg(seed=seed)
    result = dehazer.process(data, "a.jpg")
    assert result.report.outcome == "dehazed"
    for measure, share in (difference, 2 / 3), (difference_in_equal_light, 1 / 3):
        assert measure(decode(result.data), clear) < share * measure(decode(data), clear)


def test_denser_haze_reports_a_higher_level(dehazer):
    files = [encode(add_haze(clear_picture(), transmission), "PNG") for transmission in (1, 0.7, 0.4)]
    none, thin, dense = (dehazer.process(data, "a.png").report.haze_level for data in files)
    assert none < thin < dense


@pytest.mark.parametrize("stops", [0, 2])
def test_greys_stay_grey_and_shadows_keep_detail(stops):
    scene = clear_picture(640, 480)
    for number, level in enumerate((20, 40, 80, 120, 160, 200)):
        scene[220:260, 200 + 40 * number : 240 + 40 * number] = level
    hazy = np.uint8(add_haze(scene) * 0.5 ** (stops / 2.2))
    result = unhaze.dehaze(hazy)
    patches = result[240, 220:440:40].astype(int)
    assert difference(result, hazy) > 5
    assert np.ptp(patches, axis=1).max() <= 12
    assert (np.diff(patches.mean(axis=1)) > 4).all()
    assert (result.max(axis=2) == 0).mean() < 0.05


MARKS = {
    "red dot": lambda x: cv2.rectangle(x, (10, 10), (21, 21), (255, 0, 0), -1),
    "black square": lambda x: cv2.rectangle(x, (400, 30), (477, 107), (0, 0, 0), -1),
    "blue square": lambda x: cv2.rectangle(x, (100, 300), (177, 377), (20, 60, 230), -1),
    "date stamp": lambda x: cv2.putText(x, "2031-06-14 09:41:07", (8, 470), 0, 0.5, (255, 160, 0), 1),
    "propeller": lambda x: cv2.ellipse(x, (0, 0), (128, 19), 25, 0, 360, (25, 25, 28), -1),
}


@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_in_front_of_the_haze_does_not_move_the_rest(mark):
    moves = []
    for seed in range(4):
        hazy = add_haze(clear_picture(640, 480, seed))
        marked, plain = MARKS[mark](hazy.copy()), unhaze.dehaze(hazy)
        rest = (marked == hazy).all(axis=2)
        assert difference(plain, hazy) > 10
        moves.append(difference(unhaze.dehaze(marked)[rest], plain[rest]))
    assert np.mean(moves) <= 1.5


def test_the_field_is_given_whatever_the_verdict_and_is_mild_on_a_clear_picture():
    model = ModelRepository().resolve("fast")
    runtime, clear = OnnxRuntime(model), clear_picture(256, 256)
    thumbnails = [np.float32(x) / 255 for x in (clear, add_haze(clear))]
    without, within = (predict(runtime, model, thumbnail) for thumbnail in thumbnails)
    assert without.evidence < -1 < 1 < within.evidence
    assert without.gain.mean() < 1.15 < within.gain.mean()


def test_a_transparent_collar_does_not_sway_the_estimate(dehazer):
    picture = np.dstack([hazy_picture(), np.full((240, 320), 255, np.uint8)])
    whole = dehazer.process(encode(picture, "PNG"), "a.png")
    picture[:, :128] = 0
    collared = dehazer.process(encode(picture, "PNG"), "a.png")
    assert collared.report.haze_level == pytest.approx(whole.report.haze_level, abs=0.05)


def test_the_samples_are_dehazed(tmp_path):
    for name in ("aero1.jpg", "aero3.jpg"):
        assert (
            unhaze.dehaze_file(packaged_root().parent / "samples" / name, tmp_path / name).outcome
            == "dehazed"
        )


def test_every_shipped_model_gives_its_reference_outputs(dehazer):
    assert "fast" in dehazer.repository.names()
    for name in dehazer.repository.names():
        assert (dehazer.warm_up(Options(name)).folder / "reference.npz").exists()


def test_a_clear_flight_changes_by_under_a_level(dehazer, test_data):
    frames = [path.read_bytes() for path in sorted((test_data / "camera/flight").glob("*.JPG"))]
    outputs = [dehazer.process(frame, "a.JPG").data for frame in frames]
    changes = [
        0 if a == b else difference(decode(a), decode(b)) for a, b in zip(frames, outputs, strict=True)
    ]
    assert np.mean(changes) < 1
