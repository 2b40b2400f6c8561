"""The small square that a network sees in place of the picture."""

import cv2
import numpy as np

from unhaze.pixels.kernels import WHITE, resize


def thumbnail(pixels: np.ndarray, size: int, visible: np.ndarray | None = None) -> np.ndarray:
    """Squeeze H × W × 3 or 4 pixels (uint8, uint16, float32) to size × size × 3 float32 in 0..1.

    It is the exact area mean, since sampling aliases on rows of crops; a side shorter than `size` is
    stretched bilinearly. `visible` (H × W bool, not all false) leaves the other pixels out, and mirrors
    the picture into their place, so that the network sees ground there and not a black or flat patch.
    """
    if visible is None:
        return resize(pixels, size, size)[..., :3] / np.float32(WHITE[pixels.dtype])
    mask = visible.view(np.uint8)
    cover = resize(mask[..., None], size, size)
    total = resize(cv2.copyTo(pixels, mask), size, size)[..., :3]
    small = total / (np.maximum(cover, 1e-12) * np.float32(WHITE[pixels.dtype]))
    return _mirror_into_holes(small, cover[..., 0] > 0)


def _mirror_into_holes(small: np.ndarray, known: np.ndarray) -> np.ndarray:
    while not known.all():
        _, labels = cv2.distanceTransformWithLabels(
            (~known).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        places = np.zeros((labels.max() + 1, 2), np.int64)
        places[labels[known]] = np.argwhere(known)
        holes, edge = np.argwhere(~known), places[labels[~known]]
        mirrored = np.clip(2 * edge - holes, 0, len(known) - 1)
        ready = known[tuple(mirrored.T)]
        if ready.sum() < 0.02 * len(holes):  # too little to mirror: spread the edge's colours
            mirrored, ready = edge, np.ones_like(ready)
        filled = tuple(holes[ready].T)
        small[filled] = small[tuple(mirrored[ready].T)]
        known[filled] = True
    return small
