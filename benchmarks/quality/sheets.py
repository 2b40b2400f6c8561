"""Contact sheets, for what no score can tell: how real haze looks afterwards."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from unhaze_training.data.folders import read_rgb

SIDE, ROWS = 230, 6


def draw(paths: Sequence[Path], methods: Sequence[Callable[[np.ndarray], np.ndarray]], out: Path) -> None:
    """Pages in `out`, with each picture by each of the methods, side by side."""
    out.mkdir(parents=True, exist_ok=True)
    for number, first in enumerate(range(0, len(paths), 2 * ROWS), 1):
        page = Image.new("RGB", (2 * len(methods) * SIDE, ROWS * SIDE), "white")
        for index, path in enumerate(paths[first : first + 2 * ROWS]):
            picture, left, top = read_rgb(path), index % 2 * len(methods) * SIDE, index // 2 * SIDE
            for column, method in enumerate(methods):
                tile = ImageOps.fit(Image.fromarray(method(picture)), (SIDE - 2, SIDE - 2))
                page.paste(tile, (left + column * SIDE, top))
            ImageDraw.Draw(page).text((left + 3, top + 2), path.stem, "yellow")
        page.save(out / f"{number}.png")
