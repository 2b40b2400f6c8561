"""A frame's thumbnails, from what its first pass kept, so that a report reads no picture again."""

import simplejpeg

from unhaze.flights.frame_estimate import FrameEstimate, encode_preview, unpack_field
from unhaze.pixels.kernels import correct


def before_and_after(frame: FrameEstimate, steadied: bytes | None, strength: float) -> tuple[bytes, bytes]:
    """Two small JPEGs: the frame as it was, and with its steadied field or else its own."""
    pixels = simplejpeg.decode_jpeg(frame.preview)
    correct(pixels, (unpack_field(steadied) if steadied else frame.field).scaled(strength))
    return frame.preview, encode_preview(pixels)
