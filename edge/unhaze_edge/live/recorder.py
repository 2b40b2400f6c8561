"""Records a stream as fragmented MP4 files, each of which plays up to wherever the power failed."""

import logging
import os
import secrets
from contextlib import ExitStack, suppress
from fractions import Fraction
from typing import Any

import av
from av.video.frame import PictureType, VideoFrame

from unhaze.storage import StorageError
from unhaze.storage.atomic import flush_folder, make_folder
from unhaze_edge.outbox import Outbox

log = logging.getLogger(__name__)

FLUSH_SECONDS = 1.0
_TICKS = 90_000
_MAX_BITS_PER_PIXEL = 10  # in a second: 20 Mbit/s at 1080p, which bounds the room that a flush needs
_FRAGMENTS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "500000", "flush_packets": "1"}
_COLOUR = ("color_range", "colorspace", "color_primaries", "color_trc")


class Recorder:
    """`write` raises nothing: while the disk is full or failing, frames are left out and `error` says why."""

    def __init__(self, outbox: Outbox, segment_seconds: float, note: str = "") -> None:
        self.error: str | None = None
        self.note = note
        self._outbox, self._segment_seconds = outbox, segment_seconds
        self._tag, self._count = secrets.token_hex(4), 0
        self._segment: _Segment | None = None
        self._room = ExitStack()
        self._next_flush = float("-inf")

    def write(self, frame: VideoFrame, time: float) -> None:
        """A planar 4:2:0 frame, at a time in seconds that never goes back."""
        try:
            if time >= self._next_flush:
                self._next_flush = time + FLUSH_SECONDS
                self._flush(frame)
                self.error = None
            if self.error:
                return
            segment = self._segment
            if not (
                segment and segment.takes(frame, self.note) and time - segment.start < self._segment_seconds
            ):
                self._end_segment()
                segment = self._segment = self._new_segment(frame, time)
            segment.write(frame, time)
        except (StorageError, OSError, av.FFmpegError) as error:
            if str(error) != self.error:
                log.warning("the recording is paused", extra={"cause": str(error)})
            self.error = str(error)
            self.close()

    def close(self) -> None:
        """The next frame begins a new file. One that cannot be queued now is found at the next start."""
        self._room.close()
        with suppress(StorageError, OSError):
            self._end_segment()

    def _flush(self, frame: VideoFrame) -> None:
        self._room.close()
        if self._segment:
            self._segment.flush()
        most = frame.width * frame.height * _MAX_BITS_PER_PIXEL // 8
        self._room.enter_context(self._outbox.room(int(3 * FLUSH_SECONDS * most)))

    def _new_segment(self, frame: VideoFrame, time: float) -> "_Segment":
        self._count += 1
        name = f"recordings/{self._tag}/{self._count:05}.mp4"
        return _Segment(self._outbox, name, frame, time, self.note)

    def _end_segment(self) -> None:
        segment, self._segment = self._segment, None
        if segment:
            segment.close()


class _Segment:
    def __init__(self, outbox: Outbox, name: str, first: VideoFrame, start: float, note: str) -> None:
        self.start = start
        self._outbox, self._name, self._path = outbox, name, outbox.storage.path(name)
        self._kind, self._ticks = _kind_of(first, note), -1
        make_folder(self._path.parent)
        self._file = self._path.open("xb", buffering=0)
        flush_folder(self._path.parent)
        self._container = av.open(self._file, "w", "mp4", container_options=_FRAGMENTS)
        self._container.metadata["comment"] = note
        most = str(first.width * first.height * _MAX_BITS_PER_PIXEL)
        # With no look-ahead the encoder holds no frames back, which a power cut would lose.
        options = {
            "preset": "ultrafast",
            "tune": "zerolatency",
            "crf": "20",
            "maxrate": most,
            "bufsize": most,
        }
        self._stream: Any = self._container.add_stream("libx264", 30, options | {"g": "30"})
        encoder = self._stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = first.width, first.height, first.format.name
        self._stream.time_base = encoder.time_base = Fraction(1, _TICKS)
        for key in _COLOUR:
            setattr(encoder, key, getattr(first, key))

    def takes(self, frame: VideoFrame, note: str) -> bool:
        return _kind_of(frame, note) == self._kind

    def write(self, frame: VideoFrame, time: float) -> None:
        self._ticks = max(round((time - self.start) * _TICKS), self._ticks + 1)
        frame.pts, frame.time_base, frame.pict_type = self._ticks, Fraction(1, _TICKS), PictureType.NONE
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file:
            with suppress(OSError, av.FFmpegError), self._container:  # what came before still plays
                self._container.mux(self._stream.encode(None))
            self.flush()
        self._outbox.add(self._name, self._path)


def _kind_of(frame: VideoFrame, note: str) -> tuple[object, ...]:
    return frame.width, frame.height, frame.format.name, note
