"""The encoder of an output video, set up to match the picture of its source."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
from av.container import OutputContainer
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from unhaze.formats.video.containers import CannotWriteError

# Qualities at which a second generation is not seen, with presets that keep near to real time.
# There are no B-frames: H.264 rounds upward as it averages two frames to predict a third, so brightness would
# pulse, and frames that are stored in their order fit the timing of any source.
_H264 = "libx264", {"crf": "17", "preset": "veryfast", "bf": "0"}
_H265 = "libx265", {"crf": "18", "preset": "superfast"}
_PRORES_PROFILES = {"apco": "0", "apcs": "1", "apcn": "2", "apch": "3", "ap4h": "4", "ap4x": "5"}
_PLANAR = re.compile(r"yuvj?4(20|22|44)p(10le)?")
_COLOUR = ("color_range", "colorspace", "color_primaries", "color_trc")
_KEPT_CODECS = ("h264", "hevc", "prores", "ffv1")
_MEASURED_BY_FRAME = {"DOVI_RPU_BUFFER": "Dolby Vision", "DYNAMIC_HDR_PLUS": "HDR10+"}


def can_encode(source: VideoStream) -> bool:
    """Whether its frames are three planes of 8 or 10 bits, with chroma that divides luma evenly."""
    layout = source.codec_context and source.codec_context.format
    if not layout or not _PLANAR.fullmatch(layout.name):
        return False
    width, height = source.codec_context.width, source.codec_context.height
    return not (width % layout.chroma_width(width) or height % layout.chroma_height(height))


def keeps_codec(source: VideoStream) -> bool:
    return source.codec_context.name in _KEPT_CODECS


def losses(source: VideoStream, first: VideoFrame) -> list[str]:
    """What of the picture its encoder cannot keep, as warnings."""
    found = [
        f"its {name} data is left out, as it describes the hazy frames"
        for kind, name in _MEASURED_BY_FRAME.items()
        if first.side_data.get(kind)
    ]
    codec = source.codec_context.codec.canonical_name
    return found if keeps_codec(source) else [*found, f"its picture was {codec}, and is now H.264"]


def add_encoder(output: OutputContainer, source: VideoStream, first: VideoFrame, threads: int) -> VideoStream:
    """H.265, ProRes and FFV1 stay what they were; anything else becomes H.264."""
    decoder = source.codec_context
    prores = "prores_ks", {"profile": _PRORES_PROFILES.get(source.codec_tag, "3")}
    name, options = {"hevc": _H265, "prores": prores, "ffv1": ("ffv1", {})}.get(decoder.name, _H264)
    options = dict(options)
    if name == "libx264":
        options["x264-params"] = ":".join(_light_levels(first, "mastering-display", "cll"))
    elif name == "libx265":
        levels = _light_levels(first, "master-display", "max-cll")
        options["x265-params"] = ":".join(["log-level=error", "bframes=0", *levels])
    # Cameras put times and positions in each frame's user data. An old x264's signature is there too, and
    # would make decoders read 4:4:4 in the faulty way that it wrote it.
    if name.startswith("libx") and "444" not in first.format.name:
        options["udu_sei"] = "1"
    if first.interlaced_frame and name != "libx265":
        options["flags"] = "+ildct+ilme"
    stream: Any = output.add_stream(name, source.guessed_rate or source.average_rate, options)
    encoder = stream.codec_context
    encoder.width, encoder.height, encoder.pix_fmt = first.width, first.height, first.format.name
    stream.time_base = encoder.time_base = source.time_base
    encoder.thread_type, encoder.thread_count = "AUTO", threads
    for key in _COLOUR:
        setattr(encoder, key, getattr(decoder, key))
    if source.sample_aspect_ratio:
        encoder.sample_aspect_ratio = source.sample_aspect_ratio
    if decoder.name == "hevc" and output.format.name in ("mp4", "mov"):
        encoder.codec_tag = "hvc1"  # the only one that Apple's players take
    if matrix := first.side_data.get("DISPLAYMATRIX"):
        stream.set_display_matrix(struct.unpack("9i", bytes(matrix)))
    return stream


@contextmanager
def refusals() -> Iterator[None]:
    """For tracks that FFmpeg reads and cannot write."""
    try:
        yield
    except (ValueError, av.FFmpegError) as error:
        raise CannotWriteError(f"FFmpeg cannot write one of its tracks: {error}") from error


def _light_levels(frame: VideoFrame, display_key: str, content_key: str) -> list[str]:
    """An HDR video's levels, as x264 and x265 take them."""
    found = []
    if display := frame.side_data.get("MASTERING_DISPLAY_METADATA"):
        *numbers, has_colours, has_luminance = struct.unpack_from("22i", bytes(display))
        values = [above / (below or 1) for above, below in zip(numbers[::2], numbers[1::2], strict=True)]
        red, green, blue, white = (
            f"({50_000 * values[n]:.0f},{50_000 * values[n + 1]:.0f})" for n in (0, 2, 4, 6)
        )
        if has_colours and has_luminance:
            luminance = f"({10_000 * values[9]:.0f},{10_000 * values[8]:.0f})"
            found.append(f"{display_key}=G{green}B{blue}R{red}WP{white}L{luminance}")
    if content := frame.side_data.get("CONTENT_LIGHT_LEVEL"):
        found.append("{}={},{}".format(content_key, *struct.unpack_from("2I", bytes(content))))
    return found
