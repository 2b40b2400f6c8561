"""Videos for tests, written and read back by FFmpeg."""

import struct
from fractions import Fraction

import av
import numpy as np

TIME_BASE = Fraction(1, 30_000)
ENCODERS = {
    "libx264": {"crf": "8", "preset": "veryfast"},
    "libx265": {"crf": "8", "preset": "ultrafast", "x265-params": "log-level=error"},
}


def write_video(
    path,
    frames,
    codec="libx264",
    layout="yuv420p",
    full_range=False,
    times=None,
    drone=False,
    options=(),
    muxing=None,
    add=None,
):
    """RGB arrays as BT.709 to `path`, returned. `drone` adds rotation, tags, sound and telemetry.

    `options` are the encoder's and `muxing` the muxer's. `add(container, video)` may add streams and tags,
    and return their packets.
    """
    times = times or [1001 * number for number in range(len(frames))]
    colour_range = 2 if full_range else 1
    with av.open(str(path), "w", container_options=muxing) as container:
        video = container.add_stream(codec, Fraction(30_000, 1001), ENCODERS.get(codec, {}) | dict(options))
        video.height, video.width, _ = frames[0].shape
        video.pix_fmt, video.time_base, video.codec_context.time_base = layout, TIME_BASE, TIME_BASE
        video.color_range, video.colorspace, video.color_primaries, video.color_trc = colour_range, 1, 1, 1
        if path.suffix == ".avi" or codec == "mpeg2video":  # whose unit of time is the frame
            video.time_base = video.codec_context.time_base = 1001 * TIME_BASE
        if add:
            container.mux(add(container, video) or [])
        if drone:
            _add_what_a_drone_records(container, video, times)
        for array, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(array, "rgb24")
            frame = frame.reformat(format=layout, dst_colorspace="ITU709", dst_color_range=colour_range)
            frame.pts, frame.time_base = time, TIME_BASE
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


def _add_what_a_drone_records(container, video, times):
    video.set_display_rotation(90)
    video.metadata["timecode"] = "01:02:03:04"
    container.metadata.update(
        creation_time="2024-05-01T10:00:00Z", location="+46.5000+007.2500/", comment="D"
    )
    sound = container.add_stream("aac", 48_000, layout="mono")
    subtitles = container.add_mux_stream("mov_text", time_base=TIME_BASE)
    subtitles.metadata["handler_name"] = "DJI.Subtitle"
    if container.format.name == "mp4":
        cover = container.add_stream("mjpeg", 1, width=32, height=32, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        container.mux(cover.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")))
    container.mux(tone(sound))
    for time in times[::4]:
        text = f"F/2.8, ISO 100, GPS (7.25, 46.5, {time})".encode()
        packet = av.Packet(struct.pack(">H", len(text)) + text)
        packet.stream, packet.time_base, packet.pts, packet.dts = subtitles, TIME_BASE, time, time
        packet.duration = 2000
        container.mux(packet)


def tone(sound):
    """The packets of 0.4 seconds of a stream of sound."""
    frame = av.AudioFrame.from_ndarray(np.sin(np.arange(20_000, dtype="f4") / 9)[None], "fltp", "mono")
    frame.sample_rate, frame.pts = 48_000, 0
    return [*sound.encode(frame), *sound.encode()]


def packets_of(path, kind):
    """The time and bytes of each packet of the one stream of that kind."""
    with av.open(str(path)) as container:
        (stream,) = (stream for stream in container.streams if stream.type == kind)
        found = (packet for packet in container.demux(stream) if packet.size)
        return [(packet.pts * packet.time_base, bytes(packet)) for packet in found]


def read_video(path):
    """Its frames, as PyAV's."""
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def rgb(frame):
    """A planar BT.709 frame as a player shows it, in levels of 255."""
    bits = frame.format.components[0].bits
    planes = (
        np.frombuffer(plane, f"u{-(-bits // 8)}").reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    )
    y, u, v = (
        plane.repeat(frame.height // len(plane), 0).repeat(frame.width // plane.shape[1], 1) / 2 ** (bits - 8)
        for plane in planes
    )
    u, v = u - 128, v - 128
    if frame.color_range != 2:
        y, u, v = (y - 16) * 255 / 219, u * 255 / 224, v * 255 / 224
    return np.dstack([y + 1.5748 * v, y - 0.1873 * u - 0.4681 * v, y + 1.8556 * u]).clip(0, 255)
