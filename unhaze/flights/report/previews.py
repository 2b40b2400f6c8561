"""A frame's thumbnails, from what its first pass kept, so that a report reads no picture again."""

import simplejpeg

from unhaze.flights.decision import Decision
from unhaze.flights.frame_estimate import FrameEstimate, encode_preview
from unhaze.pixels.kernels import correct


def before_and_after(frame: FrameEstimate, decision: bytes | None, strength: float) -> tuple[bytes, bytes]:
    """Two small JPEGs: the frame as it was, and with its steadied field or else its own."""
    pixels = simplejpeg.decode_jpeg(frame.preview)
    correct(pixels, (Decision.unpack(decision).field or frame.field).scaled(strength))
    return frame.preview, encode_preview(pixels)
