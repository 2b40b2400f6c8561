"""A picture's thumbnails, from what its first pass kept, so that a report reads no picture again."""

import cv2
import numpy as np
import simplejpeg

from unhaze.core.field import Field
from unhaze.core.spectrum import colour_bands
from unhaze.flights.decision import Decision
from unhaze.flights.frame_estimate import PREVIEW_AREA, FrameEstimate, encode_preview
from unhaze.pixels.kernels import correct, resize
from unhaze.tiles.tile import Tile

_LONGEST = 512
_HEADROOM = 1.25


def before_and_after(frame: FrameEstimate, decision: bytes | None, strength: float) -> tuple[bytes, bytes]:
    """Two small JPEGs: the frame as it was, and with its steadied field or else its own."""
    pixels = simplejpeg.decode_jpeg(frame.preview)
    correct(pixels, (Decision.unpack(decision).field or frame.field).scaled(strength))
    return frame.preview, encode_preview(pixels)


def tile_before_and_after(data: bytes, decision: bytes | None, strength: float) -> tuple[bytes, bytes] | None:
    """The same for a packed Tile. None for one that is part of no mosaic."""
    tile, decided = Tile.unpack(data), Decision.unpack(decision)
    if not (tile and decided.tile and decided.field):
        return None
    scale = min((PREVIEW_AREA / (tile.width * tile.height)) ** 0.5, _LONGEST / max(tile.width, tile.height))
    width, height = (max(round(side * scale), 1) for side in (tile.width, tile.height))
    shown = decided.tile.levels.shown(resize(tile.ground(data).means, width, height))
    field = decided.tile.fit(decided.field, height, width).scaled(strength)
    if wavelengths := tile.units.wavelengths:  # reflectance fills a small part of its range
        shown, field = shown[..., colour_bands(wavelengths)], field.of_bands(colour_bands(wavelengths))
        white = max(_HEADROOM * float(np.percentile(shown, 99)), 1e-3)
        shown, field = shown / white, Field(field.gain, field.offset / np.float32(white))
    pixels = np.ascontiguousarray(cv2.convertScaleAbs(shown, alpha=255))
    before = encode_preview(pixels)
    correct(pixels, field)
    return before, encode_preview(pixels)
