"""Each container comes back as itself, with all that it held besides the picture."""

import io
import struct
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.support.pictures import clear_picture, decode, difference, encode, hazy_picture
from tests.support.programs import require_program
from tests.support.videos import TIME_BASE, packets_of, read_video, rgb, tone, write_video
from unhaze import Reason, errors
from unhaze.formats import boxes

HAZY, CLEAR = hazy_picture(128, 96), clear_picture(128, 96)
DISPLAY = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)"
CHAPTER = {"id": 1, "start": 0, "end": 2, "time_base": Fraction(1, 10), "metadata": {"title": "one"}}


@pytest.fixture
def dehazed(fixed_dehazer):
    def run(source, warnings=()):
        target = source.with_stem("out")
        report = fixed_dehazer.process_file(source, target)
        assert (report.outcome, report.warnings) == ("dehazed", tuple(warnings))
        assert fixed_dehazer.probe_path(target, "b").copy_reason is Reason.ALREADY_DEHAZED
        assert fixed_dehazer.probe_path(target, "b").format == report.format == source.suffix[1:]
        return target

    return run


def with_sound(container, video):
    container.metadata.update(title="Field 7", service_name="Field 7")
    return tone(container.add_stream("ac3", 48_000, layout="mono"))


def exiftool(*arguments):
    return subprocess.run(
        [require_program("exiftool"), "-q", *map(str, arguments)], check=True, capture_output=True
    ).stdout


def as_sphere(path):
    tags = ("Spherical=true", "Stitched=true", "StitchingSoftware=x", "ProjectionType=equirectangular")
    exiftool("-overwrite_original", *(f"-XMP-GSpherical:{tag}" for tag in tags), path)
    return path


def copied(source, target, **options):
    with av.open(str(source)) as old, av.open(str(target), "w", container_options=options) as new:
        stream = new.add_stream_from_template(old.streams[0], opaque=True)
        for packet in (packet for packet in old.demux() if packet.size):
            packet.stream = stream
            new.mux(packet)
    return target


def side_data(path, kind):
    return bytes(read_video(path)[0].side_data.get(kind))


@pytest.mark.parametrize(
    ("name", "codec", "becomes"),
    [
        *((f"a.{suffix}", "libx264", "h264") for suffix in ("mkv", "ts", "m2ts", "avi")),
        *((f"a.{suffix}", "libx265", "hevc") for suffix in ("mkv", "ts")),
        ("a.mkv", "ffv1", "ffv1"),
        ("a.avi", "mpeg4", "h264"),
        ("a.mp4", "mpeg4", "h264"),
        ("a.ts", "mpeg2video", "h264"),
    ],
)
def test_picture_times_sound_and_tags_survive(tmp_path, dehazed, name, codec, becomes):
    frames = [np.roll(HAZY, 8 * n, axis=1) for n in range(9)]
    source = write_video(tmp_path / name, frames, codec, add=with_sound)
    is_changed = codec.startswith("mpeg")
    target = dehazed(source, [f"its picture was {codec}, and is now H.264"] * is_changed)
    before, after = read_video(source), read_video(target)
    for old, new in zip(before, after, strict=True):
        assert difference(rgb(new), np.clip(2 * rgb(old) - 204, 0, 255)) < 7
    if name != "a.avi":
        assert [frame.time for frame in after] == [frame.time for frame in before]
    assert packets_of(target, "audio") == packets_of(source, "audio")
    assert b"Field 7" in target.read_bytes()
    with av.open(str(source)) as old, av.open(str(target)) as new:
        assert new.streams.video[0].name == becomes
        if name == "a.avi":  # whose own length counts empty chunks of sound
            assert new.streams.video[0].duration == old.streams.video[0].duration
        else:
            assert new.duration == pytest.approx(old.duration, abs=2000)


@pytest.mark.parametrize(
    ("name", "sound"),
    [
        *(("a.avi", sound) for sound in ("pcm_s16le", "mp3", "mp2", "aac")),
        ("a.mkv", "libopus"),
        ("a.ts", "aac"),
        ("a.mov", "pcm_s16le"),
    ],
)
def test_sound_keeps_its_bytes_and_its_times(tmp_path, dehazed, name, sound):
    def add(container, video):
        return tone(container.add_stream(sound, 48_000, layout="mono"))

    source = write_video(tmp_path / name, [HAZY] * 12, add=add)
    before, after = packets_of(source, "audio"), packets_of(dehazed(source), "audio")
    assert after == before


def test_makers_tracks_boxes_and_trailer_survive(tmp_path, dehazed):
    source = write_video(tmp_path / "a.mp4", [HAZY] * 9, drone=True)
    ending = boxes.pack(b"uuid", b"a maker's own box") + b"and a trailer"
    source.write_bytes(source.read_bytes().replace(b"tmcd", b"djmd") + ending)
    target = dehazed(source)
    for kind in ("data", "audio", "subtitle"):
        assert packets_of(target, kind) == packets_of(source, kind) != []
    assert target.read_bytes().endswith(ending)


@pytest.mark.parametrize("muxing", [None, {"movflags": "faststart+use_metadata_tags+negative_cts_offsets"}])
def test_camera_rights_and_mapping_survive(tmp_path, dehazed, muxing):
    source = as_sphere(write_video(tmp_path / "a.mp4", [HAZY] * 9, muxing=muxing, drone=True))
    exiftool(
        "-overwrite_original", "-UserData:Make=Maker", "-UserData:Model=Cam1", "-XMP-dc:Rights=mine", source
    )
    target = dehazed(source)
    tags = exiftool("-s3", "-Make", "-Model", "-Rights", "-ProjectionType", target)
    assert tags.split() == [b"Maker", b"Cam1", b"mine", b"equirectangular"]
    assert [frame.time for frame in read_video(target)] == [frame.time for frame in read_video(source)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_360_degree_video_stays_one_and_its_edges_meet(tmp_path, dehazer, name):
    veil = np.sin(np.linspace(0, 2 * np.pi, 128))[:, None] * 0.25 + 0.45
    picture = CLEAR.copy()
    picture[:, -8:] = picture[:, 7::-1]
    sphere = as_sphere(write_video(tmp_path / "b.mp4", [np.uint8(picture * (1 - veil) + 204 * veil)] * 3))
    source, target = copied(sphere, tmp_path / name, strict="unofficial"), tmp_path / f"out-{name}"
    report = dehazer.process_file(source, target)
    assert (report.outcome, report.warnings) == ("dehazed", ())
    assert side_data(target, "SPHERICAL") == side_data(source, "SPHERICAL")
    after = rgb(read_video(target)[-1])
    assert abs(after[:, 0].mean() - after[:, -1].mean()) < 2


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx265", {"x265-params": f"log-level=error:master-display={DISPLAY}:max-cll=1000,400"}),
        ("libx264", {"x264-params": f"mastering-display={DISPLAY}:cll=1000,400"}),
    ],
)
def test_hdr_levels_survive(tmp_path, dehazed, name, codec, options):
    source = write_video(tmp_path / name, [HAZY] * 4, codec, "yuv420p10le", options=options)
    target = dehazed(source)
    for kind in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"):
        assert side_data(target, kind) == side_data(source, kind)


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv"])
def test_chapters_survive(tmp_path, dehazed, name):
    source = write_video(
        tmp_path / name, [HAZY] * 6, add=lambda container, _: container.set_chapters([CHAPTER])
    )
    with av.open(str(source)) as old, av.open(str(dehazed(source))) as new:
        assert new.chapters() == old.chapters() != []


def test_edit_lists_keep_the_length_and_the_frames_that_are_shown(tmp_path, dehazed):
    def with_long_telemetry(container, video):
        packet = av.Packet(b"\0\x0aheight 120")
        packet.stream = container.add_mux_stream("mov_text", time_base=TIME_BASE)
        packet.time_base, packet.pts, packet.dts, packet.duration = TIME_BASE, 0, 0, 45_000
        return [packet]

    frames = [np.roll(HAZY, 8 * n, axis=1) for n in range(20)]
    source = write_video(
        tmp_path / "a.mp4", frames, times=range(-5005, 15_000, 1001), add=with_long_telemetry
    )
    data = bytearray(source.read_bytes())
    for box, place in ((b"mvhd", 20), (b"tkhd", 24), (b"elst", 12)):
        struct.pack_into(">I", data, data.rindex(box) + place, 500)
    source.write_bytes(data)
    target = dehazed(source)
    with av.open(str(source)) as old, av.open(str(target)) as new:
        assert new.duration == old.duration == pytest.approx(500_000, abs=2000)
        assert [stream.duration for stream in new.streams] == [stream.duration for stream in old.streams]
    for before, after in zip(read_video(source), read_video(target), strict=True):
        assert after.time == before.time
        assert difference(rgb(after), np.clip(2 * rgb(before) - 204, 0, 255)) < 7


def test_attachments_survive_and_the_cover_loses_its_haze(tmp_path, dehazed):
    def with_attachments(container, video):
        container.add_attachment("log.csv", "text/csv", b"height,120")
        container.add_attachment("cover.jpg", "image/jpeg", encode(HAZY, quality=98))

    target = dehazed(write_video(tmp_path / "a.mkv", [HAZY] * 2, add=with_attachments))
    with av.open(str(target)) as new:
        assert [stream.data for stream in new.streams.attachments] == [b"height,120"]
        assert difference(decode(bytes(next(new.demux(new.streams.video[1])))), CLEAR) < 12


def test_a_transport_stream_keeps_its_klv_telemetry(tmp_path, dehazed):
    def with_klv(container, video):
        packet = av.Packet(bytes.fromhex("060e2b34020b01010e01030101000000") + b"\3abc")
        packet.stream = container.add_data_stream("klv")
        packet.time_base, packet.pts, packet.dts = TIME_BASE, 0, 0
        return [packet]

    def telemetry(path):
        with av.open(str(path)) as container:
            (stream,) = container.streams.data
            return stream.id, stream.name, b"".join(map(bytes, container.demux(stream)))

    source = write_video(tmp_path / "a.ts", [HAZY] * 4, add=with_klv)
    assert telemetry(dehazed(source)) == telemetry(source)
    assert telemetry(source)[2].endswith(b"abc")


def test_a_stream_that_was_joined_midway_starts_at_its_first_keyframe(tmp_path, dehazed):
    source = write_video(tmp_path / "a.ts", [HAZY] * 12, options={"g": "6", "bf": "0"})
    with av.open(str(source)) as container:
        third = [packet.pos for packet in container.demux()][2]
    source.write_bytes(source.read_bytes()[third:])
    assert len(read_video(dehazed(source, ["4 frames before the first keyframe are left out"]))) == 6


def test_interlaced_video_stays_interlaced(tmp_path, dehazed):
    source = write_video(tmp_path / "a.m2ts", [HAZY] * 4, options={"flags": "+ildct+ilme"})
    assert all(frame.interlaced_frame for frame in read_video(dehazed(source)))


def test_what_cannot_be_kept_is_named(tmp_path, dehazed):
    fragmented = write_video(tmp_path / "a.mp4", [HAZY] * 4, muxing={"movflags": "frag_keyframe+empty_moov"})
    target = dehazed(fragmented, ["it is fragmented, so only the tags that FFmpeg knows are kept"])
    assert len(read_video(target)) == 4
    dated = write_video(
        tmp_path / "a.avi",
        [HAZY] * 4,
        add=lambda container, _: container.metadata.update(title="2024-05-01 10:00:00"),
    )
    dated.write_bytes(dated.read_bytes().replace(b"INAM", b"DTIM"))
    dehazed(dated, ["these tags are left out: DTIM"])


@pytest.mark.parametrize(
    ("second", "start", "why"), [(HAZY[:48], 90_000, "changes its size"), (HAZY, 0, "time starts again")]
)
def test_joined_recordings_that_cannot_be_one_video_are_copied(tmp_path, fixed_dehazer, second, start, why):
    how = {"muxing": {"mpegts_flags": "initial_discontinuity"}}
    parts = [
        write_video(tmp_path / "a.ts", [picture] * 3, times=range(at, at + 3003, 1001), **how).read_bytes()
        for picture, at in ((HAZY, 60_060), (second, start))
    ]
    report = fixed_dehazer.process(b"".join(parts), "a.ts").report
    assert report.reason is Reason.VIDEO_CODING
    assert why in " ".join(report.warnings)


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.m2ts", "a.avi"])
def test_cut_and_damaged_files_are_errors(tmp_path, fixed_dehazer, name):
    data = write_video(tmp_path / name, [hazy_picture(seed=seed) for seed in range(3)]).read_bytes()
    for cut in (401, len(data) // 2 + 1, len(data) - 1):
        with pytest.raises(errors.TruncatedFileError):
            fixed_dehazer.process(data[:cut], name)
    with pytest.raises(errors.CorruptFileError):
        fixed_dehazer.process(data[:20_000] + bytes(30_000) + data[50_000:], name)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_damaged_headers_give_a_picture_error_or_a_video_that_plays(tmp_path, fixed_dehazer, name):
    data = write_video(tmp_path / name, [HAZY[:32, :32]] * 3, add=with_sound).read_bytes()
    rng, start = np.random.default_rng(0), max(data.find(b"moov"), 0)
    for _ in range(40):
        damaged = bytearray(data)
        for place in rng.integers(start, min(start + 1400, len(data)), 3):
            damaged[place] = rng.integers(256)
        try:
            result = fixed_dehazer.process(bytes(damaged), name)
        except errors.PictureError:
            continue
        if not result.report.reason:
            with av.open(io.BytesIO(result.data), metadata_errors="ignore") as container:
                assert any(packet.size for packet in container.demux(video=0))
