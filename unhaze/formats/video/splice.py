"""Writes an MP4 or MOV file as its source's own bytes, with only the picture's samples replaced.

FFmpeg's muxer writes just what it knows. This way makers' tracks and boxes, XMP, 360° mapping, chapters and
edit lists all survive, and none needs to be understood.
"""

import io
import re
import struct
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

import av
import numpy as np
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from unhaze.errors import CorruptFileError
from unhaze.formats import boxes
from unhaze.formats.jpeg.previews import Previews
from unhaze.formats.source import Reading
from unhaze.formats.video import encoding
from unhaze.formats.video.containers import CannotWriteError, Container

_PIECE_BYTES = 4 * 1024**2
_ON_THE_WAY_TO_SAMPLES = (b"trak", b"mdia", b"minf", b"stbl")
_VISUAL_FIELDS = 78  # of a sample entry, before its boxes
_OF_THE_OLD_CODEC = frozenset(b"avcC hvcC lhvC vvcC av1C vpcC esds glbl d263 btrt dvcC dvvC dvwC".split())
_COMMENT, _NO_LANGUAGE = b"\xa9cmt", 0x55C4
_START_CODE = re.compile(b"\0\0\1")
_H265_PARAMETER_SETS = (32, 33, 34)


def can_splice(file: BinaryIO) -> bool:
    """Whether one table lists all samples, which it does not in a fragmented file."""
    found = list(boxes.walk(file))
    kinds = [box.kind for box in found]
    if kinds.count(b"moov") != 1 or b"mdat" not in kinds or b"moof" in kinds:
        return False
    return any(box.kind == b"trak" for box in boxes.walk(file, found[kinds.index(b"moov")].body))


class Splicer:
    """`picture` must have been opened without its edit list, so that it has every sample, at its own time."""

    def __init__(self, file: BinaryIO, picture: VideoStream, container: Container, reading: Reading) -> None:
        self._file, self._picture, self._container, self._reading = file, picture, container, reading
        position = file.tell()
        self._boxes = list(boxes.walk(file))
        self._media = [box for box in self._boxes if box.kind == b"mdat"]
        file.seek(position)
        samples = ((entry.pos, entry.pos + entry.size) for entry in picture.index_entries)
        self._old = np.fromiter(samples, np.dtype((np.int64, 2)))
        # What is kept of the media data is all that lies between the picture's samples.
        outside = [0, *chain.from_iterable((box.body, box.end) for box in self._media), 2**62]
        holes = np.concatenate([self._old, np.reshape(outside, (-1, 2))])
        holes = holes[holes[:, 0].argsort()]
        kept = np.column_stack([np.maximum.accumulate(holes[:-1, 1]), holes[1:, 0]])
        self._kept = kept[kept[:, 0] < kept[:, 1]]
        self._moved_to = array("q")
        self._new = array("q")  # the place, size, time and key flag of each new sample

    def write(
        self,
        target: BinaryIO,
        lead: list[Any],
        rest: Iterable[VideoFrame | av.Packet],
        previews: Previews,
        tags: dict[str, str],
    ) -> None:
        """`lead` ends with the first frame. The tables come after the media data, when they are known."""
        others = [box for box in self._boxes if box.kind not in (b"mdat", b"moov")]
        for box in (box for box in others if box.start < self._media[0].start):
            target.writelines(self._read(box.start, box.end))
        start = target.tell()
        target.write(bytes(16))
        frames = (item for item in chain(lead, rest) if isinstance(item, VideoFrame))
        entry = self._write_media(target, lead[-1], frames)
        end = target.tell()
        target.seek(start)
        target.write(struct.pack(">I4sQ", 1, b"mdat", end - start))
        target.seek(end)

        (movie,) = (b"".join(self._read(box.body, box.end)) for box in self._boxes if box.kind == b"moov")
        if boxes.find(movie, b"gps "):
            self._reading.warnings.append("its gps box lists places in the file, which have moved")
        about = _with_comment(bytes(previews.refreshed(boxes.find(movie, b"udta"))), tags["comment"])
        # FFmpeg shows the last comment that it meets.
        target.write(boxes.pack(b"moov", *self._rebuilt(movie, entry, top=True), boxes.pack(b"udta", about)))
        for box in (box for box in others if box.start > self._media[0].start):
            target.writelines(self._read(box.start, box.end))
        target.writelines(self._read(self._boxes[-1].end, self._file.seek(0, io.SEEK_END)))

    def _write_media(self, target: BinaryIO, first: VideoFrame, frames: Iterable[VideoFrame]) -> bytes:
        """Each new sample goes where the old one was among the other tracks'. Returns their description."""
        described = io.BytesIO()
        with av.open(described, "w", self._container.muxer) as example:
            with encoding.refusals():
                encoder = encoding.add_encoder(example, self._picture, first, self._reading.threads)
                example.start_encoding()
            packets = (packet for frame in chain(frames, [None]) for packet in encoder.encode(frame))
            for number, packet in enumerate(packets):
                self._keep_up_to(target, self._old[min(number, len(self._old) - 1), 0])
                sample = _as_sample(bytes(packet), encoder.codec_context.name)
                self._new.extend([target.tell(), len(sample), packet.pts or 0, packet.is_keyframe])
                target.write(sample)
                if not number:  # FFmpeg knows how to describe each codec, and does so in a file of one frame
                    packet.pts = packet.dts = 0
                    example.mux(packet)
        self._keep_up_to(target, 2**62)
        return boxes.find(described.getvalue(), b"moov", *_ON_THE_WAY_TO_SAMPLES, b"stsd")

    def _keep_up_to(self, target: BinaryIO, position: int) -> None:
        while (count := len(self._moved_to)) < len(self._kept) and self._kept[count, 0] < position:
            self._moved_to.append(target.tell())
            target.writelines(self._read(*self._kept[count].tolist()))

    def _read(self, start: int, end: int) -> Iterator[bytes]:
        """FFmpeg is reading the same file, and must find it where it left it."""
        for place in range(start, end, _PIECE_BYTES):
            position = self._file.tell()
            self._file.seek(place)
            piece = self._file.read(min(_PIECE_BYTES, end - place))
            self._file.seek(position)
            yield piece

    def _rebuilt(
        self, data: bytes, entry: bytes | None, top: bool = False, depth: int = 0
    ) -> Iterator[bytes]:
        """The boxes in `data`, with the samples' new places. `entry` is None within the other tracks."""
        about = next((box for box in boxes.walk(data) if box.kind == b"udta"), None) if top else None
        for box in boxes.walk(data):
            body = data[box.body : box.end]
            if box.kind == b"stbl" and entry:
                yield boxes.pack(b"stbl", _described(boxes.find(body, b"stsd"), entry), *self._tables())
            elif (box.kind,) == _ON_THE_WAY_TO_SAMPLES[depth : depth + 1]:
                is_other = top and _track_number(body) != self._picture.id
                yield boxes.pack(box.kind, *self._rebuilt(body, None if is_other else entry, depth=depth + 1))
            elif box.kind in (b"stco", b"co64"):
                yield _places(self._moved(body, ">u4" if box.kind == b"stco" else ">u8"))
            elif box != about:
                yield data[box.start : box.end]

    def _moved(self, table: bytes, dtype: str) -> np.ndarray:
        count = min(int.from_bytes(table[4:8], "big"), len(table[8:]) // np.dtype(dtype).itemsize)
        places = np.frombuffer(table[8:], dtype, count).astype(np.int64)
        if ((places < self._media[0].body) | (places > self._media[-1].end)).any():
            raise CannotWriteError("the samples of one of its tracks are not in the file")
        if not len(self._kept):
            return np.full_like(places, self._new[0])
        piece = (np.searchsorted(self._kept[:, 0], places, "right") - 1).clip(0)
        start, end = self._kept[piece].T
        return np.array(self._moved_to)[piece] + places.clip(start, end) - start

    def _tables(self) -> Iterator[bytes]:
        """Those of the new picture, in which each sample is a chunk."""
        places, sizes, times, is_key = np.reshape(self._new, (-1, 4)).T
        steps = np.diff(times)
        left = (self._picture.duration or 0) - (times[-1] - times[0])
        steps = np.append(steps, left if left > 0 else steps[-1] if len(steps) else 1)
        runs = np.flatnonzero(np.diff(steps, prepend=-1))
        yield _table(b"stts", np.column_stack([np.diff(runs, append=len(steps)), steps[runs]]))
        if times[0]:  # the edit list allows for the delay of the source's B-frames
            yield _table(b"ctts", np.array([[len(times), times[0]]]), bytes([int(times[0] < 0), 0, 0, 0]))
        yield _table(b"stss", np.flatnonzero(is_key) + 1)
        yield _table(b"stsc", np.array([[1, 1, 1]]))
        yield _table(b"stsz", sizes, bytes(8))
        yield _places(places)


def _table(kind: bytes, rows: np.ndarray, head: bytes = bytes(4), dtype: str = ">u4") -> bytes:
    return boxes.pack(kind, head, struct.pack(">I", len(rows)), rows.astype(dtype).tobytes())


def _places(places: np.ndarray) -> bytes:
    return _table(b"stco", places) if places.max(initial=0) < 2**32 else _table(b"co64", places, dtype=">u8")


def _track_number(track: bytes) -> int:
    header = boxes.find(track, b"tkhd")
    return int.from_bytes(header[20:24] if header[:1] == b"\1" else header[12:16], "big", signed=True)


def _described(old: bytes, new: bytes) -> bytes:
    """The new codec's description, with the old one's boxes for colour, HDR levels, mapping and the like."""
    parts: dict[bytes, bytes] = {}
    for description, is_new in ((new, True), (old, False)):
        entry = next(boxes.walk(description, 8), None)
        if entry is None:
            raise CorruptFileError("the video is damaged: its picture has no description")
        for box in boxes.walk(description[: entry.end], entry.body + _VISUAL_FIELDS):
            if box.kind != b"btrt" and (is_new or box.kind not in _OF_THE_OLD_CODEC):
                name = box.kind + (description[box.body :][:16] if box.kind == b"uuid" else b"")
                parts[name] = description[box.start : box.end]
    return boxes.pack(
        b"stsd", new[:8], boxes.pack(new[12:16], new[16 : 16 + _VISUAL_FIELDS], *parts.values())
    )


def _with_comment(about: bytes, comment: str) -> bytes:
    found, text = list(boxes.walk(about)), comment.encode(errors="surrogateescape")[-(2**16 - 1) :]
    kept = (about[box.start : box.end] for box in found if box.kind != _COMMENT)
    new = boxes.pack(_COMMENT, struct.pack(">HH", len(text), _NO_LANGUAGE), text)
    return b"".join([*kept, new, about[found[-1].end if found else 0 :]])


def _as_sample(packet: bytes, encoder: str) -> bytes:
    """x264 and x265 mark their units with start codes, where MP4 has lengths."""
    if not encoder.startswith("libx"):
        return packet
    units = (unit.rstrip(b"\0") for unit in _START_CODE.split(packet))
    kept = (u for u in units if u and not (encoder == "libx265" and u[0] >> 1 in _H265_PARAMETER_SETS))
    return b"".join(struct.pack(">I", len(unit)) + unit for unit in kept)
