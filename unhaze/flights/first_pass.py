"""The first pass over a picture: a frame's estimate, or a reduced copy of a tile."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from unhaze.core.options import Options
from unhaze.core.report import Reason
from unhaze.core.verdict import judge
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.formats.position import Position
from unhaze.formats.source import Joinable, UnsuitedError
from unhaze.pipeline import Dehazer, estimate_picture
from unhaze.tiles.tile import pack_tile


def estimate_frame(
    data: bytes | BinaryIO,
    name: str,
    dehazer: Dehazer,
    options: Options,
    fingerprint: str,
) -> FrameEstimate | None:
    """None for a file that is not a camera's colour frame. Raises PictureError or ModelError."""
    estimator = dehazer.estimator(options)
    with dehazer.open(data, name, options, least_side=estimator.size) as (source, reading):
        header, capture = source.header, source.capture()
        # Mosaics are estimated window by window, and a tile of one is no camera's frame.
        if header.moving or header.wavelengths or (header.held_pixels is not None and not capture.camera):
            return None
        estimate = estimate_picture(source, estimator, reading)
    if isinstance(estimate, Reason):
        return None
    hazy = not judge(estimate, replace(options, strength=1)).reason
    return FrameEstimate.of(estimate, hazy, (header.width, header.height), capture, fingerprint)


def reduce_tile(
    file: BinaryIO,
    name: str,
    dehazer: Dehazer,
    options: Options,
    fingerprint: str,
    position: Position | None,
    among: int,
    checkpoint: Callable[[], None] = lambda: None,
) -> bytes | None:
    """A packed Tile, or None for a file that would be copied. Raises PictureError or ModelError."""
    with dehazer.open(file, name, options, checkpoint=checkpoint) as (source, _), suppress(UnsuitedError):
        for view in () if source.header.copy_reason or source.header.moving else source.views():
            if isinstance(view, Joinable):
                size = dehazer.estimator(options).suited_to(bool(source.header.wavelengths)).size
                return pack_tile(view, source.header, position, fingerprint, size, among)
    return None
