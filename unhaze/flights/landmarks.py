"""Points that can be recognised in another frame, and the mapping between two frames that share some."""

from typing import NamedTuple

import cv2
import numpy as np

from unhaze.pixels.kernels import resize

COUNT = 256
DESCRIPTOR_BYTES = 32
_AREA = 45_000  # pixels: fields are smooth, so frames need only be placed to a hundredth of their size
_BORDER = 12
_NOISE = 0.7 / 255
_MAX_DISTANCE = 64  # bits of 256
_FEWEST_AGREEING = 8
_ENOUGH_FOR_PERSPECTIVE = 20
# As shares of the frame's size: how far tilt, lens and relief may move a point, without and with perspective.
_LOOSE, _TIGHT = 0.035, 0.012
_CORNERS = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]], float)


class Landmarks(NamedTuple):
    """`points` is n × 2 float32, x and y as shares of the width and height; `descriptors` n × 32 uint8."""

    points: np.ndarray
    descriptors: np.ndarray


def find_landmarks(thumbnail: np.ndarray, aspect: float) -> Landmarks:
    """In the squeezed thumbnail (float32 RGB, 0..1) of a frame whose width over its height is `aspect`."""
    size = [round((_AREA * ratio) ** 0.5) for ratio in (aspect, 1 / aspect)]
    grey = resize(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY)[..., None], *size)[..., 0]
    # With its contrast evened out, hazy ground has as many corners as a white roof.
    detail = grey - cv2.blur(grey, (15, 15))
    even = cv2.convertScaleAbs(detail / (cv2.blur(np.abs(detail), (25, 25)) + _NOISE), alpha=28, beta=128)
    orb = cv2.ORB.create(
        COUNT, nlevels=1, edgeThreshold=_BORDER, scoreType=cv2.ORB_FAST_SCORE, patchSize=25, fastThreshold=30
    )
    keypoints, descriptors = orb.detectAndCompute(even, None)
    if descriptors is None:
        return Landmarks(np.empty((0, 2), np.float32), np.empty((0, DESCRIPTOR_BYTES), np.uint8))
    points = (np.asarray(cv2.KeyPoint.convert(keypoints)) + 0.5) / size
    return Landmarks(points[: 2 * COUNT].astype(np.float32), descriptors[: 2 * COUNT])


def register(first: Landmarks, second: Landmarks, aspect: float) -> np.ndarray | None:
    """The 3 × 3 homography from the first frame's points to the second's, if enough of them agree on one.

    `aspect` is the frames' width over their height. OpenCV seeds each RANSAC alike, so it is repeatable.
    """
    if min(len(first.points), len(second.points)) < _FEWEST_AGREEING:
        return None
    distances, nearest = cv2.batchDistance(
        first.descriptors, second.descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2
    )
    matched = np.flatnonzero((distances[:, 0] < _MAX_DISTANCE) & (distances[:, 0] < 0.85 * distances[:, 1]))
    # Many points matched to one would all agree on a mapping that shrinks the frame to it.
    targets, firsts = np.unique(nearest[matched, 0], return_index=True)
    if len(targets) < _FEWEST_AGREEING:
        return None
    true_shape = np.array([aspect**0.5, aspect**-0.5, 1], np.float32)
    here, there = first.points[matched[firsts]] * true_shape[:2], second.points[targets] * true_shape[:2]

    similarity, agreeing = cv2.estimateAffinePartial2D(
        here, there, ransacReprojThreshold=_LOOSE, maxIters=300, refineIters=2
    )
    if similarity is None or agreeing.sum() < _FEWEST_AGREEING:
        return None
    mappings = [np.vstack([similarity, (0, 0, 1)])]
    errors = np.linalg.norm(here @ similarity[:, :2].T + similarity[:, 2] - there, axis=1)
    if np.median(errors[agreeing.ravel() > 0]) > _TIGHT / 3 and agreeing.sum() >= _ENOUGH_FOR_PERSPECTIVE:
        near = errors < 3 * _LOOSE
        homography, closely = cv2.findHomography(here[near], there[near], cv2.RANSAC, _TIGHT, maxIters=30)
        if homography is not None and closely.sum() >= max((errors < _TIGHT).sum(), _ENOUGH_FOR_PERSPECTIVE):
            mappings.insert(0, homography)
    return next(filter(is_plausible, (each * true_shape / true_shape[:, None] for each in mappings)), None)


def is_plausible(mapping: np.ndarray) -> bool:
    """Whether a frame is not mirrored, and is nowhere scaled by more than two either way."""
    depths = _CORNERS @ mapping[2]
    determinant = cv2.determinant(mapping)
    return bool(depths.min() > 0 and 0.25 * depths.max() ** 3 < determinant < 4 * depths.min() ** 3)
