"""A plausible depth map for a clear picture: its sky, a ground plane, and what stands on it.

It need not be true. It must change where the picture's own edges are, as real haze does.
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

SIDE = 192
FARTHEST_GROUND = 0.8


def find_sky(picture: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Smooth, bright or blue regions that hang from the top edge and leave the bottom alone."""
    red, green, blue = picture.transpose(2, 0, 1)
    roughness = cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).max(2)
    colour = (blue > green - 0.03) & (blue > red - 0.08) & ((blue > 0.55) | (blue > red + 0.12))
    likely = colour & (roughness < np.where(blue > 0.7, 0.13, 0.06))
    regions = cv2.connectedComponents(cv2.erode(likely.astype(np.uint8), np.ones((2, 2), np.uint8)))[1]
    hanging = np.isin(regions, np.setdiff1d(regions[1], [0])).astype(np.uint8)
    sky = cv2.dilate(
        cv2.morphologyEx(hanging, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8)), np.ones((3, 3), np.uint8)
    )
    believable = sky[: SIDE // 16].mean() > 0.45 and sky[-SIDE // 8 :].mean() < 0.1
    return sky.astype(bool) & believable


def sky_share(depth: Tensor) -> Tensor:
    """0 on the ground and 1 in the sky, for a depth map of `guess_depth` that may have been resampled."""
    return ((depth - FARTHEST_GROUND) / (1 - FARTHEST_GROUND)).clamp(0, 1)


def guess_depth(picture: NDArray[np.uint8]) -> tuple[NDArray[np.float32], bool]:
    """Depth from 0 (near) to 1 (sky) at 192×192, and whether the picture has a sky."""
    small = cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    sky = find_sky((small / 255).astype(np.float32))
    skyline = sky.mean(0)
    horizon = np.quantile(skyline, 0.85)
    # The higher something rises above the horizon, the nearer its foot.
    foot = cv2.blur((horizon + 0.6 * np.maximum(horizon - skyline, 0))[None], (9, 1))
    below = np.maximum(np.linspace(0, 1, SIDE)[:, None], foot) - horizon
    depth = FARTHEST_GROUND / (1 + 4 * below / (1 - horizon))
    return np.where(sky, 1, depth).astype(np.float32), bool(sky.any())
