"""The first pass over a frame, which decodes no more of it than the model will see."""

from collections.abc import Callable
from dataclasses import replace

from unhaze.core.options import Options
from unhaze.core.report import Reason
from unhaze.core.verdict import judge
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.formats.source import Header
from unhaze.pipeline import Dehazer, estimate_picture


def estimate_frame(
    data: bytes,
    name: str,
    dehazer: Dehazer,
    options: Options,
    fingerprint: str,
    before_decoding: Callable[[Header], object] = lambda _: None,
) -> FrameEstimate | None:
    """None for a file that is not a camera's colour frame. Raises PictureError or ModelError."""
    estimator = dehazer.estimator(options)
    with dehazer.open(data, name, options, least_side=estimator.size) as (source, reading):
        header, capture = source.header, source.capture()
        # Mosaics are estimated window by window, and a tile of one is no camera's frame.
        if header.moving or (header.held_pixels is not None and not capture.camera):
            return None
        before_decoding(header)
        estimate = estimate_picture(source, estimator, reading)
    if isinstance(estimate, Reason):
        return None
    hazy = not judge(estimate, replace(options, strength=1)).reason
    return FrameEstimate.of(estimate, hazy, (header.width, header.height), capture, fingerprint)
