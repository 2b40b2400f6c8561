"""What holds for every picture format: any input gives a PictureError, or a sound file of a bounded size."""

import numpy as np

from unhaze import Dehazer, Limits, Reason
from unhaze.core.field import Field
from unhaze.errors import PictureError

_MOST_PIXELS = 256 * 256  # a larger claim is only parsed, as decoding it would take the fuzzer's time
_MOST_BYTES_A_PIXEL = 100
_DEHAZER = Dehazer(limits=Limits(max_pixels=_MOST_PIXELS))
_FIELD = Field(np.full((2, 2, 3), 2, np.float32), np.full((2, 2, 3), -0.8, np.float32))


def rewrite(data: bytes) -> bytes | None:
    """The file under a fixed field, if it is taken."""
    try:
        with _DEHAZER.open(data, "a") as (source, _):
            source.capture()
        result = _DEHAZER.process(data, "a", field=_FIELD)
    except PictureError:
        return None
    if result.report.reason:
        assert result.data == data
        return None
    written = _DEHAZER.probe(result.data, "a")
    assert (written.width, written.height) == (result.report.width, result.report.height)
    assert written.copy_reason is Reason.ALREADY_DEHAZED
    assert len(result.data) < 4 * len(data) + _MOST_BYTES_A_PIXEL * _MOST_PIXELS
    return result.data
