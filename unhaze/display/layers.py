"""The pixels of any source, upright, as layers that are read a window at a time."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import cv2
import numpy as np

from unhaze.core.report import Reason
from unhaze.errors import PictureError
from unhaze.formats.exif import read_orientation
from unhaze.formats.source import Source, UnsuitedError
from unhaze.formats.still import Still
from unhaze.pixels.kernels import Window
from unhaze.pixels.planes import Planes
from unhaze.pixels.raster import Raster
from unhaze.pixels.samples import Samples

if TYPE_CHECKING:  # GDAL is slow to import, and large for a drone that meets no TIFF
    from unhaze.formats.tiff.file import Tiff

_COLOUR_PHOTOGRAPHS = (None, Reason.ALREADY_DEHAZED)


class NoPreviewError(PictureError):
    """It is no picture that unhaze can decode."""

    code = "no_preview"


@dataclass(frozen=True)
class Layer:
    """A picture or one of its overviews. `read` decodes whole blocks, for a window's pixels and mask."""

    height: int
    width: int
    read: Callable[[Window], tuple[np.ndarray, np.ndarray | None]]
    block: tuple[int, int] = (1, 1)


@dataclass(frozen=True)
class Layers:
    """`size` is the upright picture's height and width, and `held` the bytes of it that are in memory."""

    size: tuple[int, int]
    samples: Samples
    dtype: np.dtype
    layers: list[Layer]
    held: int = 0


def layers_of(source: Source[Any]) -> Layers:
    """A TIFF stays in its file, and anything else is decoded now. A video gives its first frame."""
    try:
        return _of_tiff(cast("Tiff", source)) if hasattr(source, "layers_to_show") else _of_decoded(source)
    except UnsuitedError as error:
        raise NoPreviewError(f"it cannot be shown: {error.reason.text}") from None


def _of_tiff(tiff: "Tiff") -> Layers:
    samples, stored = tiff.layers_to_show()
    images = [each.codec.image for each in stored]
    layers = [
        Layer(*image.size, each.read, (image.block_height, image.block_width))
        for each, image in zip(stored, images, strict=True)
        if bool(each.mask) == bool(stored[0].mask)
    ]
    return Layers(images[0].size, samples, np.dtype(images[0].dtype), layers)


def _of_decoded(source: Source[Any]) -> Layers:
    raster, size = _decode(source), (source.header.height, source.header.width)
    orientation = read_orientation(source.exif) if isinstance(source, Still) else 1
    pixels = _upright(raster.pixels, orientation)
    mask = None if raster.mask is None else _upright(raster.mask, orientation)

    def read(window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        return np.ascontiguousarray(pixels[window.slices]), None if mask is None else mask[window.slices]

    samples, layer = (
        replace(raster.samples.in_colour(), inside=None),
        Layer(len(pixels), pixels.shape[1], read),
    )
    return Layers(size[::-1] if orientation > 4 else size, samples, pixels.dtype, [layer], pixels.nbytes)


def _decode(source: Source[Any]) -> Raster:
    if isinstance(source, Still) and source.header.copy_reason not in _COLOUR_PHOTOGRAPHS:
        # Our own decoders expect colour, which grey frames, masks and the like need not have.
        with suppress(cv2.error):
            flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
            if (pixels := cv2.imdecode(np.frombuffer(source.data, np.uint8), flags)) is not None:
                return Raster(pixels, Samples((2, 1, 0)))
    if (reason := source.header.copy_reason) and reason not in _COLOUR_PHOTOGRAPHS:
        raise UnsuitedError(reason)
    view = next(iter(source.views()))
    if isinstance(view, Planes):
        return Raster(_rgb_of(view))
    assert isinstance(view, Raster)
    return view


def _rgb_of(frame: Planes) -> np.ndarray:
    size, chroma = (frame.width, len(frame.luma)), frame.width // frame.across
    planes = [frame.luma[:, : frame.width], frame.blue[:, :chroma], frame.red[:, :chroma]]
    merged = cv2.merge([cv2.resize(plane, size) for plane in planes])
    return cv2.transform(merged, 255 * frame.coding.matrices[0]).clip(0, 255).astype(np.uint8)


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A view, turned and mirrored as EXIF's orientation asks."""
    turned = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return turned[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
