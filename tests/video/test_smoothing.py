import numpy as np
import pytest

from tests.support.pictures import add_haze, clear_picture, difference, hazy_picture
from unhaze import Dehazer
from unhaze.core.field import Field
from unhaze.pixels.kernels import correct
from unhaze.pixels.planes import BT601, BT709, Coding, Planes
from unhaze.video.smoothing import FrameSmoother

HAZY = hazy_picture(128, 96)


class Scripted:
    """A network that gives its `offset`, whatever it sees."""

    provider, offset, calls = "cpu", 0, 0

    def run(self, thumbnails):
        offset, self.calls = self.offset / 255, self.calls + 1
        return {"gain": np.ones((1, 3, 8, 8), "f4"), "offset": np.full((1, 3, 8, 8), offset, "f4")}


@pytest.fixture
def follow(fixed_repository):
    """The change in each frame's brightness, in levels."""

    def run(frames, offsets, rate=30):
        smoother = FrameSmoother(Dehazer(fixed_repository, open_runtime=lambda _: run.network).estimator())
        changes = []
        for number, frame in enumerate(frames):
            run.network.offset = offsets[number]
            pixels = frame / np.float32(255)
            smoother.process(pixels, number / rate)
            changes.append(255 * pixels.mean() - frame.mean())
        return np.array(changes)

    run.network = Scripted()
    return run


@pytest.mark.parametrize(("rate", "calls"), [(5, 5), (30, 10), (60, 10)])
def test_the_model_is_asked_at_most_ten_times_a_second(follow, rate, calls):
    follow([HAZY] * rate, [-20] * rate, rate)
    assert follow.network.calls == calls


def test_a_jittery_estimate_is_steadied(follow):
    changes = follow([HAZY] * 90, np.random.default_rng(0).normal(-50, 3, 90))
    assert np.abs(np.diff(changes[30:])).max() < 0.5


@pytest.mark.parametrize("rate", [5, 30])
def test_a_real_change_is_followed_at_a_pace_set_by_time_not_frames(follow, rate):
    changes = follow([HAZY] * 7 * rate, [-20] * 3 * rate + [-60] * 4 * rate, rate)
    assert changes[4 * rate - 1] == pytest.approx(-60 + 40 / np.e, abs=1)
    assert changes[-1] == pytest.approx(-60, abs=1)


def test_a_cut_starts_afresh_even_under_dense_haze(follow):
    first, second = (add_haze(clear_picture(128, 96, seed), 0.2) for seed in (0, 1))
    changes = follow([first] * 10 + [second] * 2, [-20] * 10 + [-60] * 2)
    assert changes[9:11] == pytest.approx([-20, -60], abs=0.1)


def test_a_pan_is_not_a_cut(follow):
    scene = hazy_picture(400, 96)
    frames = [np.ascontiguousarray(scene[:, 2 * n :][:, :128]) for n in range(60)]
    assert np.abs(np.diff(follow(frames, [-40, -44] * 30)[10:])).max() < 0.5


@pytest.mark.parametrize(
    "coding", [Coding(8, False, BT709), Coding(8, True, BT601), Coding(10, False, BT709)]
)
@pytest.mark.parametrize(("down", "across"), [(1, 1), (1, 2), (2, 2)])
def test_planes_are_corrected_as_their_rgb_would_be(coding, down, across):
    rng = np.random.default_rng(0)
    small = hazy_picture(75, 50) / np.float32(255)
    picture = small.repeat(down, axis=0).repeat(across, axis=1)
    coded = np.rint(picture @ coding.from_rgb.T + coding.zero).astype("u1" if coding.bits == 8 else "u2")
    padded = [
        np.pad(coded[:: step[0], :: step[1], n], [(0, 0), (0, 9)])
        for n, step in enumerate([(1, 1), *[(down, across)] * 2])
    ]
    planes = Planes(*padded, 75 * across, across, coding)
    field = Field(
        rng.uniform(1.8, 2.2, (3, 4, 3)).astype("f4"), rng.uniform(-0.9, -0.7, (3, 4, 3)).astype("f4")
    )
    planes.apply(field)
    correct(small, field)
    expected = small @ coding.from_rgb.T + coding.zero
    result = np.dstack(
        [
            each[:, :75]
            for each in (planes.luma[down - 1 :: down, across - 1 :: across], planes.blue, planes.red)
        ]
    )
    assert difference(result, expected) < 0.7
    assert not any(plane[:, -9:].any() for plane in padded)
