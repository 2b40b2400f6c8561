"""An MP4 or MOV file: its picture decoded, dehazed and encoded again, and its other tracks copied."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import Disposition
from av.video.frame import PictureType, VideoFrame
from av.video.stream import VideoStream

from unhaze.core.report import Reason, timing
from unhaze.core.verdict import VIEW_SECONDS
from unhaze.errors import CorruptFileError, TruncatedFileError
from unhaze.formats.exif import Capture
from unhaze.formats.source import NOTE_START, FieldFor, Header, Reading, UnsuitedError, View
from unhaze.formats.video import encoding
from unhaze.pixels.planes import BT601, BT709, BT2020, Coding, Planes

_WEIGHTS = {1: BT709, 5: BT601, 6: BT601, 9: BT2020}  # by FFmpeg's number for the colour space
_FULL_RANGE = 2
_TEXT: dict = {"metadata_errors": "surrogateescape"}  # cameras put bytes of any kind in their tags
_FRAMES_HELD = 8  # an encoder keeps some tens, at a few bytes a pixel


class Clip:
    """An opened video. Raises PictureError."""

    def __init__(self, file: BinaryIO, reading: Reading) -> None:
        self._file, self._reading = file, reading
        size = file.seek(0, io.SEEK_END)
        with self._open() as container:
            for stream in container.streams:
                if any(entry.pos + entry.size > size for entry in stream.index_entries[-2:]):
                    raise TruncatedFileError("the video is cut short: its index goes on past its end")
            quicktime = container.metadata.get("major_brand", "qt").startswith("qt")
            kind = ("mov", "video/quicktime") if quicktime else ("mp4", "video/mp4")
            pictures = _moving_pictures(container)
            # Several are the lenses of a panoramic camera, which would have to be corrected alike.
            if len(pictures) != 1 or not encoding.can_encode(pictures[0]):
                self.header = Header(*kind, copy_reason=Reason.VIDEO_CODING)
                return
            width, height = pictures[0].codec_context.width, pictures[0].codec_context.height
            reading.limits.check_pixels(width, height)
            is_ours = NOTE_START.decode() in container.metadata.get("comment", "")
            reason = Reason.ALREADY_DEHAZED if is_ours else None
            self.header = Header(*kind, width, height, reason, _FRAMES_HELD * width * height, moving=True)

    def capture(self) -> Capture:
        return Capture()

    def views(self) -> Iterator[View]:
        due = None
        with self._open() as source:
            (picture,) = _moving_pictures(source)
            picture.codec_context.thread_type, picture.codec_context.thread_count = (
                "AUTO",
                self._reading.threads,
            )
            for _, frames in _read(source, picture):
                self._reading.checkpoint()
                for planes in map(planes_of, frames):
                    if due is None or planes.time >= due:
                        due = planes.time + VIEW_SECONDS
                        yield planes
        if due is None:
            raise CorruptFileError("the video is damaged: it has no frame")

    def write(self, target: BinaryIO, field_for: FieldFor, note: str) -> None:
        with self._open() as source:
            (picture,) = _moving_pictures(source)
            first = next((frame for _, frames in _read(source, picture) for frame in frames), None)
        if first is None:
            raise CorruptFileError("the video is damaged: it has no frame")
        with self._open() as source:
            tags = source.metadata | {"comment": f"{source.metadata.get('comment', '')}\n{note}".strip()}
            # Tags such as com.apple.quicktime.location have no place among the classic ones.
            flags = {"movflags": "use_metadata_tags"} if any("." in key for key in tags) else {}
            with av.open(target, "w", self.header.format, container_options=flags, **_TEXT) as output:
                output.metadata.update(tags)
                _transcode(source, output, first, field_for, self._reading)

    def _open(self) -> InputContainer:
        self._file.seek(0)
        # With the format named, FFmpeg cannot take the file for a playlist and open what that lists.
        with _damage():
            return av.open(self._file, "r", "mov", **_TEXT)


def _transcode(
    source: InputContainer, output: OutputContainer, first: VideoFrame, field_for: FieldFor, reading: Reading
) -> None:
    (picture,) = _moving_pictures(source)
    picture.codec_context.thread_type, picture.codec_context.thread_count = "AUTO", reading.threads
    try:
        outputs = [
            encoding.add_encoder(output, picture, first, reading.threads)
            if stream is picture
            else encoding.add_copy(output, stream)
            for stream in source.streams
        ]
        output.start_encoding()
    except (
        ValueError,
        av.FFmpegError,
    ) as error:  # such as sound of a kind that FFmpeg reads and does not write
        raise UnsuitedError(Reason.VIDEO_CODING) from error
    encoder = cast(VideoStream, outputs[picture.index])
    for packet, frames in _read(source, picture):
        reading.checkpoint()
        for frame in frames:
            frame.make_writable()  # the decoder still needs the frame as it was, to predict others from
            planes = planes_of(frame)
            if field := field_for(planes):
                with timing(reading.seconds, "apply"):
                    planes.apply(field)
            frame.pict_type = PictureType.NONE
            output.mux(encoder.encode(frame))
        if (
            packet.stream is not picture
            and _says_something(packet)
            and (copy := outputs[packet.stream.index])
        ):
            packet.stream = copy
            output.mux(packet)
    output.mux(encoder.encode(None))


def planes_of(frame: VideoFrame) -> Planes:
    """A view of a planar YUV frame."""
    bits = frame.format.components[0].bits
    dtype = np.uint8 if bits == 8 else np.uint16
    luma, blue, red = (
        np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1) for plane in frame.planes
    )
    full_range = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
    weights = _WEIGHTS.get(frame.colorspace, BT709 if frame.height >= 720 else BT601)  # as players guess
    across = frame.width // frame.planes[1].width
    return Planes(luma, blue, red, frame.width, across, Coding(bits, full_range, weights), frame.time or 0.0)


def _says_something(packet: av.Packet) -> bool:
    """The muxer writes its own empty subtitles into the gaps between the others."""
    return packet.size > (2 if packet.stream.type == "subtitle" else 0)


def _moving_pictures(container: InputContainer) -> list[VideoStream]:
    return [
        stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition
    ]


def _read(container: InputContainer, picture: VideoStream) -> Iterator[tuple[av.Packet, list[VideoFrame]]]:
    """Each packet, with the frames that it completes. A decoder would rather smear over damage than stop."""
    picture.codec_context.options = {"err_detect": "explode"}
    with _damage():
        for packet in container.demux():
            frames = picture.decode(packet) if packet.stream is picture else []
            if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                raise CorruptFileError("the video is damaged: a frame cannot be decoded")
            yield packet, frames


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise CorruptFileError(f"the video is damaged or cut short: {error.strerror}") from error
