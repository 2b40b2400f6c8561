"""A frame's thumbnails, from what its survey kept, so that a report reads no picture again."""

import simplejpeg

from unhaze.flights.frame_estimate import FrameEstimate, encode_preview, unpack_field


def before_and_after(sighting: FrameEstimate, steadied: bytes | None, strength: float) -> tuple[bytes, bytes]:
    """Two small JPEGs: the frame as it was, and with its steadied field or else its own."""
    pixels = simplejpeg.decode_jpeg(sighting.preview)
    (unpack_field(steadied) if steadied else sighting.field).scaled(strength).apply(pixels)
    return sighting.preview, encode_preview(pixels)
