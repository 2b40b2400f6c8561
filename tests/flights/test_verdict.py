"""A flight, a video and a mosaic are each judged as a whole."""

import itertools
import json

import av
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.flights import as_files, exif, fly, terrain
from tests.support.pictures import add_haze, clear_jpeg, decode, difference, encode, hazy_jpeg
from tests.support.runs import read_tree, write_tree
from tests.support.videos import write_video
from unhaze import Dehazer, Options
from unhaze.batch.plan import make_plan
from unhaze.batch.reporting import RunReport
from unhaze.batch.run import run_plan
from unhaze.core.verdict import _discounted, weigh
from unhaze.pixels.survey import Survey
from unhaze.video.smoothing import FrameSmoother
from unhaze_cli.main import main


class Reader:
    """A network that reads its evidence from the middle of the picture, where `telling` has put it."""

    provider = "cpu"

    def __init__(self, veil=0.4):
        self._veil = veil

    def run(self, thumbnails):
        gain = np.full((1, 3, 8, 8), 1 / (1 - self._veil), "f4")
        evidence = (thumbnails[:, 1:2, 32, 32] * 255 - 128) / 5
        return {"gain": gain, "offset": -gain * np.float32(self._veil), "evidence": evidence}


def telling(evidence, picture):
    picture, (y, x) = picture.copy(), (side // 2 for side in picture.shape[:2])
    picture[y - 8 : y + 8, x - 8 : x + 8] = 128 + 5 * evidence
    return picture


@pytest.fixture(scope="module")
def reading(fixed_repository):
    return Dehazer(fixed_repository, open_runtime=lambda _: Reader())


@pytest.fixture
def run(reading, tmp_path):
    def call(files, options=Options(), report=None):  # noqa: B008
        write_tree(tmp_path / "in", files)
        plan, results = make_plan(str(tmp_path / "in"), str(tmp_path / "out")), {}
        page = report and RunReport(report, plan, reading.pin(options), False)
        run_plan(plan, reading, options, lambda result: results.update({result.name: result}), report=page)
        return [results[name] for name in files]

    return call


def unlinked(evidence, seconds=None):
    """Frames that share no ground."""
    seconds = seconds or range(0, 2 * len(evidence), 2)
    return {
        f"{n}.png": encode(telling(each, terrain(96, 64, n)), "PNG", exif=exif(second, 46 + n / 1e4))
        for n, (each, second) in enumerate(zip(evidence, seconds, strict=True))
    }


def pattern(results):
    return "".join("H" if result.status == "dehazed" else "." for result in results)


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ([-4, -3, 5, 4, -2, -5, 1, -4], "........"),
        ([3, 5, -2, -3, 4, 1, -1, 6], "HHHHHHHH"),
        ([-4, -3, -5, 1, -4, -4, 9, 8, 9], "......HHH"),
        ([-9, -9, 12, 12, -9, -9, -9, 12, 12], "..HH...HH"),
    ],
)
def test_a_few_doubtful_frames_are_outvoted_and_haze_that_comes_and_goes_is_followed(run, evidence, expected):
    results = run(unlinked(evidence))
    assert pattern(results) == expected
    assert [result.steadied for result in results] == [
        (e > 0) != (c == "H") for e, c in zip(evidence, expected, strict=True)
    ]


def test_frames_after_a_long_pause_are_judged_afresh(run):
    assert pattern(run(unlinked([-4, -4, -4, 3, 3], [0, 2, 4, 1800, 1802]))) == "...HH"


def test_frames_that_show_the_same_ground_alike_agree_however_sure_one_is(run):
    crops = fly(terrain(896, 312), (320, 240), transmission=1)
    for number, crop in enumerate(crops):
        crop.hazy = telling(20 if number == 3 else -8, crop.hazy)
    assert pattern(run(as_files(crops, format="PNG"))) == "." * len(crops)


def test_haze_always_skips_the_test_alone_and_in_a_flight(run, reading):
    files, always = unlinked([-9, -9]), Options(haze="always")
    assert reading.process(files["0.png"], "a").report.reason == "little_haze"
    assert reading.process(files["0.png"], "a", always).report.outcome == "dehazed"
    assert (pattern(run(files)), pattern(run(files, always))) == ("..", "HH")


def test_a_faint_estimate_is_no_reason_to_encode_again(fixed_repository):
    faint, data = Dehazer(fixed_repository, open_runtime=lambda _: Reader(0.015)), unlinked([9])["0.png"]
    assert faint.process(data, "a").data == data
    assert faint.process(data, "a", Options(haze="always")).data != data


def test_records_and_the_report_give_the_confidence_and_list_the_doubtful(run, tmp_path):
    results = run(unlinked([-9, -9, -9, 0.6], [0, 2, 4, 1800]), report=tmp_path / "report.html")
    assert [result.is_doubtful for result in results] == [False, False, False, True]
    assert results[0].confidence > 0.99
    page = (tmp_path / "report.html").read_text()
    assert "4 frames: clear, nothing to do" in page
    assert page.partition('id="doubtful"')[2].partition("</table>")[0].count(".png") == 1


@pytest.mark.parametrize(
    ("evidence", "expected"), [([-4] * 4 + [4] + [-4] * 4, "........."), ([-6] * 6 + [9] * 3, "......HHH")]
)
def test_a_video_is_judged_along_its_length(reading, tmp_path, evidence, expected):
    scene = add_haze(terrain(96, 64))
    source = write_video(tmp_path / "a.mp4", [telling(each, scene) for each in evidence for _ in range(15)])
    report = reading.process_file(source, tmp_path / "b.mp4")
    assert (report.outcome == "dehazed") == ("H" in expected)
    with av.open(tmp_path / "b.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24")[:20] for frame in video.decode(video=0)]
    assert "".join(".H"[difference(frame, scene[:20]) > 8] for frame in frames[::15]) in (
        expected,
        ".......HH",
    )


def test_a_live_stream_does_not_flicker_on_a_moments_doubt(reading):
    smoother, scene, reasons = FrameSmoother(reading.estimator()), add_haze(terrain(96, 64)), []
    for number, evidence in enumerate([-5] * 30 + [4] * 5 + [-5] * 10 + [8] * 30):
        smoother.process(telling(evidence, scene), number / 30)
        reasons.append(smoother.reason)
    assert (set(reasons[:45]), reasons[-1]) == ({"little_haze"}, None)


@pytest.mark.parametrize("banked", [False, True])
def test_a_mosaics_stray_window_is_outvoted_and_a_fog_bank_is_not(reading, banked):
    means = np.float32(add_haze(terrain(384, 256)) / 255)
    means[..., 1] = (128 - 5 * 5) / 255
    means[120:136, 56:72, 1] = (128 + 5 * 6) / 255
    means[:, 256:, 1] += banked * 5 * 14 / 255
    estimate = reading.estimator().estimate(Survey(means, window=(64, 64)))
    left, right = np.hsplit(estimate.field.veil, [192])
    assert (left.max(), right[:, -64:].min() > 0.39, estimate.evidence > 0) == (0, banked, banked)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10**6), st.integers(2, 8))
def test_along_a_line_the_verdicts_go_against_the_least_evidence(seed, count):
    rng = np.random.default_rng(seed)
    evidence, strengths = rng.normal(0, 6, count).tolist(), rng.uniform(0, 8, count - 1)

    def cost(hazy):
        against = sum(
            abs(_discounted(e)) for e, verdict in zip(evidence, hazy, strict=True) if (e > 0) != verdict
        )
        return against + strengths @ np.diff(hazy)

    weighed = weigh(evidence, [(n, n + 1, strength) for n, strength in enumerate(strengths)])
    assert tuple(odds > 0 for odds in weighed) == min(
        itertools.product((False, True), repeat=count), key=cost
    )


def test_a_dry_run_says_what_a_run_would_do_and_writes_nothing(tmp_path):
    src, dst = tmp_path / "in", tmp_path / "out"
    tiff = encode(decode(hazy_jpeg()), "TIFF")
    write_tree(src, {"clear/1.jpg": clear_jpeg(), "clear/2.jpg": clear_jpeg(seed=1), "a.jpg": hazy_jpeg()})
    write_tree(src, {"a.tif": tiff, "a.tif.ovr": tiff, "cut.jpg": hazy_jpeg()[:999], "notes.txt": b"text"})

    def call(*arguments):
        return CliRunner().invoke(main, ["run", *map(str, arguments)], catch_exceptions=False)

    assert "2 frames: clear, nothing to do" in call(src / "clear", dst, "--dry-run").stdout
    dry = call(src, dst, "--dry-run", "--json", "--report", tmp_path / "report.html")
    assert not dst.exists() and "2 hazy, 2 clear" in (tmp_path / "report.html").read_text()
    foreseen, done = (
        {
            each["name"]: (each["status"], each["haze_level"])
            for each in map(json.loads, run.stdout.splitlines())
        }
        for run in (dry, call(src, dst, "--json"))
    )
    assert foreseen | {"a.tif.ovr": ("skipped", None)} == done
    written = read_tree(dst)
    call(src, dst, "--dry-run", "--overwrite", "--strength", 0.5)
    assert read_tree(dst) == written


def test_the_summary_says_which_pictures_are_still_hazy(tmp_path):
    write_tree(tmp_path / "in", {"a.gif": encode(decode(hazy_jpeg()), "GIF"), "a.MRK": b"1"})
    summary = CliRunner().invoke(main, ["run", str(tmp_path / "in"), str(tmp_path / "out")]).stdout
    assert [line.endswith("a.gif") for line in summary.splitlines() if "still as hazy" in line] == [True]


@pytest.mark.parametrize("flight", ["clear_brighton", "clear_seneca", "veiled_village"])
def test_real_flights_get_one_verdict(dehaze, test_data, flight):
    verdicts = set(pattern(dehaze(read_tree(test_data / "flights" / flight))[1].values()))
    assert verdicts == {"."} if flight.startswith("clear") else len(verdicts) == 1
