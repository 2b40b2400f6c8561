"""The streams of an output video, set up to match those of its source."""

import logging
import re
import struct
from typing import Any

from av.container import OutputContainer
from av.stream import Stream
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

log = logging.getLogger(__name__)

# Qualities at which a second generation is not seen, with presets that keep near to real time.
# H.264 rounds upward as it averages two frames to predict a third, so with B-frames brightness would pulse.
_H264 = "libx264", {"crf": "17", "preset": "veryfast", "bf": "0"}
_H265 = "libx265", {"crf": "18", "preset": "superfast", "x265-params": "log-level=error"}
_PRORES_PROFILES = {"apco": "0", "apcs": "1", "apcn": "2", "apch": "3", "ap4h": "4", "ap4x": "5"}
_PLANAR = re.compile(r"yuvj?4(20|22|44)p(10le)?")
_COLOUR = ("color_range", "colorspace", "color_primaries", "color_trc")


def can_encode(source: VideoStream) -> bool:
    """Whether its frames are three planes of 8 or 10 bits, with chroma that divides luma evenly."""
    layout = source.codec_context and source.codec_context.format
    if not layout or not _PLANAR.fullmatch(layout.name):
        return False
    width, height = source.codec_context.width, source.codec_context.height
    return not (width % layout.chroma_width(width) or height % layout.chroma_height(height))


def add_encoder(output: OutputContainer, source: VideoStream, first: VideoFrame, threads: int) -> VideoStream:
    """H.265 and ProRes stay what they were; anything else becomes H.264."""
    decoder = source.codec_context
    prores = "prores_ks", {"profile": _PRORES_PROFILES.get(source.codec_tag, "3")}
    name, options = {"hevc": _H265, "prores": prores}.get(decoder.name, _H264)
    stream: Any = output.add_stream(name, source.guessed_rate or source.average_rate, dict(options))
    encoder = stream.codec_context
    encoder.width, encoder.height, encoder.pix_fmt = first.width, first.height, first.format.name
    stream.time_base = encoder.time_base = source.time_base
    encoder.thread_type, encoder.thread_count = "AUTO", threads
    for key in _COLOUR:
        setattr(encoder, key, getattr(decoder, key))
    if source.sample_aspect_ratio:
        encoder.sample_aspect_ratio = source.sample_aspect_ratio
    if decoder.name == "hevc":
        encoder.codec_tag = "hvc1"  # the only one that Apple's players take
    if matrix := first.side_data.get("DISPLAYMATRIX"):
        stream.set_display_matrix(struct.unpack("9i", bytes(matrix)))
    _describe(stream, source)
    return stream


def add_copy(output: OutputContainer, source: Stream) -> Stream | None:
    """A stream that takes the source's packets as they are. None for data that FFmpeg cannot write."""
    if source.codec_context is None and source.name != "bin_data":
        if "timecode" not in source.metadata:  # that track is made again, from the video's own tag
            log.warning(
                "a video's data track is left out: %s", source.metadata.get("handler_name", "unnamed")
            )
        return None
    stream = output.add_stream_from_template(source, opaque=True)
    _describe(stream, source)
    return stream


def _describe(stream: Stream, source: Stream) -> None:
    stream.metadata.update(source.metadata)
    stream.disposition = source.disposition
