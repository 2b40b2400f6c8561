"""Writes a video through FFmpeg's muxer: a new picture, with copies of the other streams."""

import io
import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, BinaryIO

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from unhaze.formats.jpeg.previews import Previews
from unhaze.formats.source import Reading
from unhaze.formats.video import encoding
from unhaze.formats.video.containers import AVI, MKV, TEXT, TS, Container

_OF_THE_OLD_PICTURE = re.compile(r"(?i)encoder|bps|number_of_bytes|_statistics_")
_AVI_TAG = re.compile(
    r"artist|comment|copyright|date|genre|language|title|album|track|timecode|software|enc.*|I[A-Z]{3}"
)
_FRAMED_SOUND = ("ac3", "mp2", "mp3", "aac")
_PLACING = {"SPHERICAL": "360° mapping", "STEREO3D": "stereo layout"}


class Remuxer:
    """Raises CannotWriteError for streams that FFmpeg reads and cannot write."""

    def __init__(
        self, source: InputContainer, picture: VideoStream, container: Container, reading: Reading
    ) -> None:
        self._source, self._picture, self._container, self._reading = source, picture, container, reading

    def write(
        self,
        target: BinaryIO,
        lead: list[Any],
        rest: Iterable[VideoFrame | av.Packet],
        previews: Previews,
        tags: dict[str, str],
    ) -> None:
        """`lead` is the packets up to the first frame, and that frame."""
        container, options = self._container, dict(self._container.options)
        if container.demuxer == "mov":
            self._reading.warnings.append("it is fragmented, so only the tags that FFmpeg knows are kept")
            # Tags such as com.apple.quicktime.location have no place among the classic ones.
            options |= {"movflags": "use_metadata_tags"} if any("." in key for key in tags) else {}
        if container is AVI and (lost := [key for key in tags if not _AVI_TAG.fullmatch(key)]):
            self._reading.warnings.append(f"these tags are left out: {', '.join(lost)}")
        with av.open(target, "w", container.muxer, container_options=options, **TEXT) as output:
            output.metadata.update(tags)
            output.set_chapters(self._source.chapters())
            with encoding.refusals():
                streams = self._add_streams(output, lead, previews)
                output.start_encoding()
            for item in chain(lead, rest, [None]):
                if isinstance(item, av.Packet):
                    index, packets = item.stream.index, [item] * self._says_something(item)
                else:
                    index, packets = self._picture.index, self._encoder.encode(item)
                for packet in packets if index in streams else ():
                    packet.stream = streams[index]
                    with encoding.refusals():
                        output.mux(packet)

    def _add_streams(self, output: OutputContainer, lead: list[Any], previews: Previews) -> dict[int, Stream]:
        """Those that take packets, by the source's index."""
        streams = {}
        for old in self._source.streams:
            tags = old.metadata
            if old is self._picture:
                new = self._add_picture(output, lead[-1])
                tags = {key: text for key, text in tags.items() if not _OF_THE_OLD_PICTURE.match(key)}
            elif Disposition.attached_pic in old.disposition and self._container is MKV:
                cover = b"".join(bytes(packet) for packet in lead[:-1] if packet.stream is old)
                output.add_attachment(tags["filename"], tags["mimetype"], bytes(previews.refreshed(cover)))
                continue
            elif self._can_copy(old):
                new = self._add_copy(output, old)
            else:
                if "timecode" not in tags:  # that track is made again, from the picture's own tag
                    name = tags.get("handler_name", f"number {old.index}")
                    self._reading.warnings.append(f"a data track is left out: {name}")
                continue
            new.metadata.update(tags)
            new.disposition = old.disposition
            if self._container is TS:
                new.id = old.id
            streams[old.index] = new
        return streams

    def _add_picture(self, output: OutputContainer, first: VideoFrame) -> Stream:
        picture, threads = self._picture, self._reading.threads
        placing = [name for kind, name in _PLACING.items() if first.side_data.get(kind)]
        can_place = self._container.demuxer in ("matroska", "mov") and encoding.keeps_codec(picture)
        if not (placing and can_place):
            self._reading.warnings.extend(f"its {name} is left out" for name in placing)
            self._encoder = encoding.add_encoder(output, picture, first, threads)
            return self._encoder
        # PyAV gives side data only to a copy of a stream. So a copy takes another encoder's packets.
        elsewhere = av.open(io.BytesIO(), "w", self._container.muxer)
        self._encoder = encoding.add_encoder(elsewhere, picture, first, threads)
        self._encoder.codec_context.open()
        stream = output.add_stream_from_template(picture, opaque=True)
        stream.codec_context.extradata = self._encoder.codec_context.extradata
        return stream

    def _add_copy(self, output: OutputContainer, old: Stream) -> Stream:
        new = output.add_stream_from_template(old, opaque=True)
        if self._container is AVI and old.type == "audio" and old.codec.canonical_name in _FRAMED_SOUND:
            # With a size of block, AVI would time these by their bytes. PyAV sets it only as an option.
            new.codec_context.options = {"block_align": "0"}
            new.codec_context.open()
        return new

    def _can_copy(self, stream: Stream) -> bool:
        if stream.codec_context is not None or stream.type == "attachment":
            return True
        return self._container.demuxer == "mpegts" and stream.type == "data" and bool(stream.name)

    def _says_something(self, packet: av.Packet) -> bool:
        """The MP4 muxer writes its own empty subtitles into the gaps between the others."""
        return packet.size > (
            2 if packet.stream.type == "subtitle" and self._container.demuxer == "mov" else 0
        )
