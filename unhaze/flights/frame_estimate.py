"""What is kept of a frame between the pass that estimates it and the pass that corrects it: about 35 KB."""

import json
from dataclasses import asdict, dataclass

import cv2
import numpy as np
import simplejpeg

from unhaze.core.field import Field
from unhaze.core.verdict import Estimate
from unhaze.flights.landmarks import DESCRIPTOR_BYTES, Landmarks, find_landmarks
from unhaze.formats.exif import Capture
from unhaze.pixels.kernels import resize

FORMAT = 2
"""Format 1 had no `evidence`."""
GRID = 32
"""Frames are compared, and their fields steadied, in this many cells along each side."""

PREVIEW_AREA = 176 * 117
_LONGEST = 8
_HALF = np.dtype("<f2")


@dataclass(frozen=True, eq=False)
class FrameEstimate:
    """`cells` is GRID × GRID × 9 float16: the picture's mean (0..1), then its own gain and offset, each RGB.

    `fingerprint` is the source's. `hazy` is false if the model would leave the frame alone, and
    `evidence` is its log-odds of haze, if it gives any. `preview` is a small JPEG of the frame as it was.
    """

    fingerprint: str
    width: int
    height: int
    capture: Capture
    hazy: bool
    cells: np.ndarray
    landmarks: Landmarks
    preview: bytes
    evidence: float | None = None

    @classmethod
    def of(
        cls, estimate: Estimate, hazy: bool, size: tuple[int, int], capture: Capture, fingerprint: str
    ) -> "FrameEstimate":
        """Of a frame whose width and height are `size`."""
        thumbnail, field = estimate.thumbnail, estimate.field
        cells = np.dstack([resize(part, GRID, GRID) for part in (thumbnail, field.gain, field.offset)])
        aspect = min(max(size[0] / size[1], 1 / _LONGEST), _LONGEST)
        sides = (round((PREVIEW_AREA * ratio) ** 0.5) for ratio in (aspect, 1 / aspect))
        preview = encode_preview(cv2.convertScaleAbs(resize(thumbnail, *sides), alpha=255))
        landmarks = find_landmarks(thumbnail, aspect)
        return cls(
            fingerprint, *size, capture, hazy, cells.astype(_HALF), landmarks, preview, estimate.evidence
        )

    @property
    def field(self) -> Field:
        """The frame's own estimate."""
        return Field(self.cells[..., 3:6].astype(np.float32), self.cells[..., 6:].astype(np.float32))

    def pack(self) -> bytes:
        """A line of JSON, then the cells, the points, the descriptors and the preview."""
        facts = {key: getattr(self, key) for key in ("fingerprint", "width", "height", "hazy", "evidence")}
        points, descriptors = self.landmarks
        head = {"format": FORMAT, "capture": asdict(self.capture), "landmarks": len(points), **facts}
        arrays = (self.cells, points.astype("<f4"), descriptors)
        return b"".join(
            [json.dumps(head).encode(), b"\n", *(each.tobytes() for each in arrays), self.preview]
        )

    @classmethod
    def unpack(cls, data: bytes) -> "FrameEstimate | None":
        """None for a later release's format."""
        place = data.index(b"\n") + 1
        head = json.loads(data[:place])
        if head.pop("format") > FORMAT:
            return None

        def take(dtype: np.dtype | str, *shape: int) -> np.ndarray:
            nonlocal place
            array = np.frombuffer(data, dtype, int(np.prod(shape)), place).reshape(shape).copy()
            place += array.nbytes
            return array

        count, capture = head.pop("landmarks"), Capture(**head.pop("capture"))
        cells = take(_HALF, GRID, GRID, 9)
        landmarks = Landmarks(take("<f4", count, 2), take("u1", count, DESCRIPTOR_BYTES))
        return cls(**head, capture=capture, cells=cells, landmarks=landmarks, preview=data[place:])


def encode_preview(pixels: np.ndarray) -> bytes:
    return simplejpeg.encode_jpeg(pixels, 80, colorsubsampling="420")
