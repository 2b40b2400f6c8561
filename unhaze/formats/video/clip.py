"""A video file as a source: its picture decoded, dehazed and encoded again, in its own container."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType, VideoFrame

from unhaze.core.field import Field
from unhaze.core.report import Reason, timing
from unhaze.core.verdict import VIEW_SECONDS
from unhaze.errors import CorruptFileError, TruncatedFileError
from unhaze.formats.exif import Capture
from unhaze.formats.jpeg.previews import Previews
from unhaze.formats.source import NOTE_START, FieldFor, Header, Reading, View
from unhaze.formats.video import containers, decoding, encoding
from unhaze.formats.video.containers import CannotWriteError
from unhaze.formats.video.remux import Remuxer
from unhaze.formats.video.splice import Splicer, can_splice
from unhaze.pixels.planes import BT601, BT709, BT2020, Coding, Planes

_WEIGHTS = {1: BT709, 5: BT601, 6: BT601, 9: BT2020}  # by FFmpeg's number for the colour space
_FULL_RANGE = 2
_EQUIRECTANGULAR = bytes(4)
_FRAMES_HELD = 8  # an encoder keeps some tens, at a few bytes a pixel
_SKETCH_SIDE = 48


class Clip:
    """An opened video. Raises PictureError."""

    def __init__(self, file: BinaryIO, reading: Reading) -> None:
        self._file, self._reading = file, reading
        self._container = container = containers.container_of(file)
        self._is_spliced = container.demuxer == "mov" and can_splice(file)
        self._tags = containers.service_tags(file) if container.demuxer == "mpegts" else {}
        size, kind = file.seek(0, io.SEEK_END), (container.name, container.media_type)
        with self._open() as source:
            for stream in source.streams:
                if any(entry.pos + entry.size > size for entry in stream.index_entries[-2:]):
                    raise TruncatedFileError("the video is cut short: its index goes on past its end")
            self._tags |= source.metadata
            pictures = decoding.moving_pictures(source)
            # Several are the lenses of a panoramic camera, which would have to be corrected alike.
            if len(pictures) != 1 or not encoding.can_encode(pictures[0]):
                self.header = Header(*kind, copy_reason=Reason.VIDEO_CODING)
                return
            width, height = pictures[0].codec_context.width, pictures[0].codec_context.height
        reading.limits.check_pixels(width, height)
        self._shape = width, height
        is_ours = any(NOTE_START.decode() in text for text in self._tags.values())
        reason = Reason.ALREADY_DEHAZED if is_ours else None
        self.header = Header(*kind, width, height, reason, _FRAMES_HELD * width * height, moving=True)

    def capture(self) -> Capture:
        return Capture()

    def views(self) -> Iterator[View]:
        due, planes = None, None
        with self._open() as source:
            (picture,) = decoding.moving_pictures(source)
            layout = picture.format.name
            for frame in decoding.some_frames(source, self._reading):
                frame.time_base = picture.time_base
                if due is None or (frame.time or 0) >= due:
                    planes = self._planes(frame, layout).between_bars(planes)
                    due = planes.time + VIEW_SECONDS
                    yield planes
        if due is None:
            raise CorruptFileError("the video is damaged: it has no frame")

    def write(self, target: BinaryIO, field_for: FieldFor, note: str) -> None:
        container, reading = self._container, self._reading
        key = next((key for key in self._tags if key.lower() == container.note_tag), container.note_tag)
        tags = self._tags | {key: f"{self._tags.get(key, '')}\n{note}".strip()}
        with self._open() as source:
            (picture,) = decoding.moving_pictures(source)
            writer = (
                Splicer(self._file, picture, container, reading)
                if self._is_spliced
                else Remuxer(source, picture, container, reading)
            )
            items = self._corrected(decoding.everything(source, reading), picture.format.name, field_for)
            # The encoder is set up by the first frame, so what comes before it waits.
            lead: list[Any] = []
            for item in items:
                lead.append(item)
                if isinstance(item, VideoFrame):
                    break
            else:
                raise CorruptFileError("the video is damaged: it has no frame")
            reading.warnings.extend(encoding.losses(picture, item))
            writer.write(target, lead, items, self._previews, tags)

    def _corrected(
        self, items: Iterable[VideoFrame | av.Packet], layout: str, field_for: FieldFor
    ) -> Iterator[VideoFrame | av.Packet]:
        planes, goes_all_round = None, False
        for item in items:
            if isinstance(item, VideoFrame):
                item.make_writable()  # the decoder still needs the frame as it was, to predict others from
                is_first, planes = planes is None, self._planes(item, layout).between_bars(planes)
                field = field_for(planes)
                if is_first:
                    mapping = item.side_data.get("SPHERICAL")
                    goes_all_round = mapping is not None and bytes(mapping).startswith(_EQUIRECTANGULAR)
                    sketch = planes.survey(_SKETCH_SIDE).means
                    self._previews = Previews(sketch, self._shape[::-1], field or Field.identity())
                if field:
                    with timing(self._reading.seconds, "apply"):
                        planes.apply(field.wrapped() if goes_all_round else field)
                item.pict_type = PictureType.NONE
            yield item

    def _planes(self, frame: VideoFrame, layout: str) -> Planes:
        if (frame.width, frame.height) != self._shape or frame.format.name != layout:
            raise CannotWriteError("its picture changes its size or pixel format midway")
        return planes_of(frame)

    @contextmanager
    def _open(self) -> Iterator[InputContainer]:
        self._file.seek(0)
        options = {"ignore_editlist": "1"} if self._is_spliced else {}
        # With the format named, FFmpeg cannot take the file for a playlist and open what that lists.
        with decoding.damage():
            source = av.open(
                self._file, "r", self._container.demuxer, container_options=options, **containers.TEXT
            )
        try:
            with source:
                yield source
        except CannotWriteError as error:
            self._reading.warnings[:] = [error.why]  # a copy loses nothing
            raise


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
