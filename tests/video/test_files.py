import sys

import av
import numpy as np
import pytest

from tests.support.pictures import clear_picture, difference, hazy_picture
from tests.support.videos import packets_of, read_video, rgb, write_video
from unhaze import Limits, Options, Reason, errors, formats
from unhaze.formats.video import decoding
from unhaze.pipeline import Dehazer

HAZY, CLEAR = hazy_picture(200, 120), clear_picture(200, 120)


def packets(path, kind):
    with av.open(str(path)) as container:
        (stream,) = (stream for stream in container.streams if stream.type == kind)
        return stream.codec_tag, stream.metadata["handler_name"], packets_of(path, kind)


@pytest.mark.parametrize(
    ("name", "codec", "layout", "full_range"),
    [
        ("a.mp4", "libx264", "yuv420p", False),
        ("a.mov", "libx264", "yuv420p", True),
        ("a.mp4", "libx264", "yuv444p", False),
        ("a.mp4", "libx265", "yuv420p10le", False),
        ("a.mov", "prores_ks", "yuv422p10le", False),
    ],
)
def test_codec_depth_and_colour_survive(tmp_path, fixed_dehazer, name, codec, layout, full_range):
    source, target = write_video(tmp_path / name, [HAZY] * 4, codec, layout, full_range), tmp_path / "out"
    report = fixed_dehazer.process_file(source, target)
    assert (report.outcome, report.format, report.width, report.haze_level) == ("dehazed", name[2:], 200, 0.4)

    def coding(path):
        with av.open(str(path)) as container:
            decoder, brand = container.streams.video[0].codec_context, container.metadata["major_brand"]
            keys = ("name", "pix_fmt", "color_range", "colorspace", "color_primaries", "color_trc")
            return brand, [getattr(decoder, key) for key in keys]

    assert coding(target) == coding(source)
    for before, after in zip(read_video(source), read_video(target), strict=True):
        expected = np.clip(2 * rgb(before) - 204, 0, 255)
        assert difference(rgb(after), expected) < 6
        assert np.abs((rgb(after) - expected).mean(axis=(0, 1))).max() < 2


@pytest.mark.parametrize("name", ["a.mp4", "a.mov"])
def test_times_rotation_sound_telemetry_and_tags_survive(tmp_path, fixed_dehazer, name):
    uneven = np.cumsum([0, *np.random.default_rng(0).integers(700, 1500, 11)]).tolist()
    source, target = write_video(tmp_path / name, [HAZY] * 12, times=uneven, drone=True), tmp_path / "out"
    fixed_dehazer.process_file(source, target)
    before, after = (
        [(frame.time, frame.rotation) for frame in read_video(path)] for path in (source, target)
    )
    assert after == before == [(pytest.approx(time / 30_000), 90) for time in uneven]
    for kind in ("audio", "subtitle"):
        assert packets(target, kind) == packets(source, kind)
    with av.open(str(source)) as old, av.open(str(target)) as new:
        assert new.metadata == old.metadata | {"comment": "D\nunhaze model=fast version=1 strength=1"}
        assert new.streams.video[0].metadata["timecode"] == "01:02:03:04"
        assert [stream.type for stream in new.streams] == [stream.type for stream in old.streams]


def test_a_steady_scene_does_not_flicker(tmp_path, dehazer):
    rng = np.random.default_rng(0)
    frames = [np.clip(HAZY + rng.normal(0, 3, HAZY.shape), 0, 255).astype(np.uint8) for _ in range(30)]
    dehazer.process_file(write_video(tmp_path / "a.mp4", frames), tmp_path / "b.mp4")
    brightness = [rgb(frame).mean() for frame in read_video(tmp_path / "b.mp4")]
    assert brightness[0] < HAZY.mean() - 20
    assert np.abs(np.diff(brightness)).max() < 0.5


@pytest.mark.parametrize(
    ("picture", "coding", "strength", "reason"),
    [
        (CLEAR, {}, 1, Reason.LITTLE_HAZE),
        (HAZY, {}, 0, Reason.ZERO_STRENGTH),
        (HAZY, {"codec": "png", "layout": "rgb24"}, 1, Reason.VIDEO_CODING),
    ],
)
def test_what_needs_no_change_or_cannot_have_one_is_copied(
    tmp_path, dehazer, picture, coding, strength, reason
):
    source = write_video(tmp_path / "a.mov", [picture] * 3, **coding)
    assert dehazer.process_file(source, tmp_path / "b.mov", Options(strength=strength)).reason is reason
    assert (tmp_path / "b.mov").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("damage", ["cut", "overwritten"])
def test_damage_is_an_error_and_leaves_no_output(tmp_path, fixed_dehazer, damage):
    source = write_video(tmp_path / "a.mp4", [hazy_picture(seed=seed) for seed in range(4)])
    data = source.read_bytes()
    source.write_bytes(data[:20_000] + (b"" if damage == "cut" else bytes(30_000) + data[50_000:]))
    with pytest.raises(errors.CorruptFileError, match=r"a\.mp4: the video is damaged"):
        fixed_dehazer.process_file(source, tmp_path / "b.mp4")
    assert list(tmp_path.iterdir()) == [source]


def test_a_cut_is_noticed_when_the_index_comes_first(tmp_path, fixed_dehazer):
    with (
        av.open(str(write_video(tmp_path / "a.mp4", [HAZY] * 9))) as source,
        av.open(str(tmp_path / "b.mp4"), "w", options={"movflags": "faststart"}) as target,
    ):
        stream = target.add_stream_from_template(source.streams[0])
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = stream
            target.mux(packet)
    (tmp_path / "b.mp4").write_bytes((tmp_path / "b.mp4").read_bytes()[:-30])
    with pytest.raises(errors.TruncatedFileError):
        fixed_dehazer.probe_path(tmp_path / "b.mp4", "b.mp4")


def test_frames_past_the_limit_are_refused(tmp_path, fixed_repository):
    with pytest.raises(errors.TooLargeError):
        Dehazer(fixed_repository, Limits(max_pixels=999)).probe_path(
            write_video(tmp_path / "a.mp4", [HAZY]), "a"
        )


def test_without_pyav_the_error_says_what_to_install(tmp_path, fixed_dehazer, monkeypatch):
    source = write_video(tmp_path / "a.mp4", [HAZY])
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "unhaze.formats.video.clip", raising=False)
    with pytest.raises(errors.MissingExtraError, match="`video` extra"):
        fixed_dehazer.process_file(source, tmp_path / "b.mp4")


@pytest.mark.parametrize("brand", [b"heic", b"avif", b"M4A ", b"crx "])
def test_stills_and_sound_in_the_same_container_are_not_videos(brand):
    assert formats.identify(b"\0\0\0\x18ftyp" + brand + bytes(4), "a") != formats.named_as("a.mp4")


@pytest.mark.parametrize("layout", ["yuv420p", "yuv422p10le"])
@pytest.mark.parametrize("colour", [0, 128])
@pytest.mark.parametrize("bars", [((24, 24), (0, 0)), ((0, 0), (32, 32))])
def test_bars_take_no_part_and_stay_as_they_are(tmp_path, dehazer, layout, colour, bars):
    def dehazed(name, picture):
        source = write_video(tmp_path / name, [picture] * 2, "ffv1", layout)
        dehazer.process_file(source, tmp_path / f"out-{name}")
        return rgb(read_video(source)[-1]), rgb(read_video(tmp_path / f"out-{name}")[-1])

    before, after = dehazed("a.mkv", np.pad(HAZY, [*bars, (0, 0)], constant_values=colour))
    is_bar = np.pad(np.zeros(HAZY.shape[:2], bool), bars, constant_values=True)
    assert np.array_equal(after[is_bar], before[is_bar])
    assert difference(after[~is_bar].reshape(HAZY.shape), dehazed("b.mkv", HAZY)[1]) < 1


def test_bars_at_odd_rows_are_found_through_a_lossy_codec(tmp_path, fixed_dehazer):
    boxed = np.pad(HAZY, [(21, 19), (0, 0), (0, 0)], constant_values=90)
    source = write_video(tmp_path / "a.mp4", [boxed] * 5, options={"crf": "23"})
    fixed_dehazer.process_file(source, tmp_path / "b.mp4")
    for before, after in zip(read_video(source), read_video(tmp_path / "b.mp4"), strict=True):
        frame = rgb(after)
        assert np.abs(frame[[*range(21), *range(141, 160)]].mean(axis=(1, 2)) - 90).max() < 4
        assert difference(frame[21:141], np.clip(2 * rgb(before)[21:141] - 204, 0, 255)) < 6


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.avi"])
@pytest.mark.parametrize(("group", "most_decoded"), [(1, 7), (15, 6), (30, 3), (250, 60)])
def test_the_verdict_decodes_few_frames_along_the_whole_video(
    tmp_path, fixed_dehazer, name, group, most_decoded
):
    coding = {"g": str(group), "x264-params": "scenecut=0:b-adapt=0:open-gop=1"}
    source = write_video(tmp_path / name, [np.roll(HAZY[:48, :64], n, 1) for n in range(90)], options=coding)
    with source.open("rb") as file, fixed_dehazer.open(file, name) as (clip, reading):
        times = [view.time for view in clip.views()]
        with av.open(str(source)) as container:
            assert len(list(decoding.some_frames(container, reading))) <= most_decoded
    assert 0.5 <= np.diff(times).min() <= np.diff(times).max() < 1.1
    assert times[-1] - times[0] > 1.9
