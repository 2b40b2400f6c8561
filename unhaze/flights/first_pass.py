"""The first pass over a frame, which decodes no more of it than the model will see."""

import numpy as np

from unhaze.core.options import Options
from unhaze.core.report import Reason
from unhaze.estimator import Estimate, reason_to_copy
from unhaze.flights.block_means import block_means
from unhaze.flights.capture import read_capture
from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.formats.base import Header
from unhaze.pipeline import Dehazer
from unhaze.pixels.thumbnail import thumbnail


def sight(
    data: bytes, name: str, header: Header, dehazer: Dehazer, options: Options, fingerprint: str
) -> FrameEstimate | None:
    """None for a file that is not a colour photograph. Raises PictureError or ModelError."""
    if header.copy_reason:
        return None
    estimator = dehazer.estimator(options)
    reduced = _reduced_jpeg(data, header, estimator.size) if header.format == "jpeg" else None
    if reduced is not None:
        small = thumbnail(reduced, estimator.size)
        estimate: Estimate | Reason = Estimate(estimator.field(small), small)
    else:
        estimate = dehazer.estimate(data, name, options)
    if isinstance(estimate, Reason):
        return None
    reason = reason_to_copy(estimate.field, estimate.thumbnail, 1)
    if reason is Reason.GREYSCALE:
        return None
    size, capture = (header.width, header.height), read_capture(data, header.format)
    return FrameEstimate.of(estimate, reason is None, size, capture, fingerprint)


def _reduced_jpeg(data: bytes, header: Header, size: int) -> np.ndarray | None:
    """A JPEG at an eighth of its size, if that is enough for the thumbnail."""
    return block_means(data) if min(header.width, header.height) >= 8 * size else None
