"""Reads a video's picture: all of its frames, or a few at small cost."""

from collections.abc import Iterator
from contextlib import contextmanager

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from unhaze.core.verdict import VIEW_SECONDS
from unhaze.errors import CorruptFileError
from unhaze.formats.source import Reading
from unhaze.formats.video.containers import CannotWriteError

_DENSE_SECONDS = 2.1 * VIEW_SECONDS  # cameras write a keyframe once or twice a second
_LONGEST_SLIP = 0.5  # seconds by which a frame may be out of order
_MOST_HELD_BYTES = 64 * 1024**2


def moving_pictures(source: InputContainer) -> list[VideoStream]:
    return [stream for stream in source.streams.video if Disposition.attached_pic not in stream.disposition]


def everything(source: InputContainer, reading: Reading) -> Iterator[VideoFrame | av.Packet]:
    """The picture's frames, whose times rise, among the packets of the other streams. Raises PictureError."""
    picture = _prepared(source, reading)
    picture.codec_context.options["err_detect"] = "explode"  # a decoder would rather smear over damage
    first: int | None = None
    lag: int | None = None
    last, step = None, 1
    with damage():
        for packet in _packets(source, picture, reading):
            frames = picture.decode(packet) if packet.stream is picture else []
            if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                raise CorruptFileError("the video is damaged: a frame cannot be decoded")
            if packet.stream is not picture:
                yield packet
            elif first is None:
                first = packet.dts or 0
            for frame in frames:
                time = frame.pts
                if source.format.name == "avi":  # which has only the times of decoding
                    lag = (frame.dts or 0) - (first or 0) if lag is None else lag
                    time = None if frame.dts is None else frame.dts - lag
                if last is None:
                    time = (first or 0) if time is None else time
                elif time is not None and (last - time) * (picture.time_base or 0) > _LONGEST_SLIP:
                    raise CannotWriteError("its time starts again midway, as when recordings are joined")
                else:
                    time = last + step if time is None else max(time, last + 1)
                    step = time - last
                frame.pts, frame.time_base, last = time, picture.time_base, time
                yield frame


def some_frames(source: InputContainer, reading: Reading) -> Iterator[VideoFrame]:
    """Keyframes alone where they are dense, and elsewhere every frame that others are predicted from."""
    picture = _prepared(source, reading)
    decoder, seconds = picture.codec_context, float(picture.time_base or 0)
    decoder.skip_frame = "NONREF"
    held: list[av.Packet] = []
    due, size, is_sparse = None, 0, False

    def start_of(group: list[av.Packet]) -> list[VideoFrame]:
        # The two fields of an interlaced keyframe may be two packets.
        frames = [frame for packet in (*group[:2], None) for frame in picture.decode(packet)]
        decoder.flush_buffers()
        return frames

    with damage():
        for packet in _packets(source, picture, reading):
            if packet.stream is not picture:
                continue
            packet.pts = packet.dts if packet.pts is None else packet.pts
            if packet.is_keyframe or not packet.size:
                if is_sparse:
                    yield from start_of([])
                elif held and (due is None or (held[0].pts or 0) * seconds >= due):
                    due = (held[0].pts or 0) * seconds + VIEW_SECONDS
                    yield from start_of(held)[:1]
                held, size, is_sparse = [], 0, False
            if packet.size:
                held.append(packet)
                size += packet.size
                span = ((packet.pts or 0) - (held[0].pts or 0)) * seconds
                if is_sparse := is_sparse or span > _DENSE_SECONDS or size > _MOST_HELD_BYTES:
                    yield from (frame for each in held for frame in picture.decode(each))
                    held = []


@contextmanager
def damage() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise CorruptFileError(f"the video is damaged or cut short: {error.strerror}") from error


def _prepared(source: InputContainer, reading: Reading) -> VideoStream:
    (picture,) = moving_pictures(source)
    decoder = picture.codec_context
    decoder.thread_type, decoder.thread_count = "AUTO", reading.threads
    # Later frames may be larger than the header says. FFmpeg counts them with their rows padded.
    decoder.options = {"max_pixels": str(min(2 * reading.limits.max_pixels, 2**31 - 1))}
    return picture


def _packets(source: InputContainer, picture: VideoStream, reading: Reading) -> Iterator[av.Packet]:
    """A transport stream may be joined at any moment, and shows nothing until its first keyframe."""
    waiting, skipped = source.format.name == "mpegts", 0
    for packet in source.demux():
        reading.checkpoint()
        if waiting and packet.stream is picture and packet.size:
            if waiting := not packet.is_keyframe:
                skipped += 1
                continue
            if skipped:
                reading.warnings.append(f"{skipped} frames before the first keyframe are left out")
        yield packet
