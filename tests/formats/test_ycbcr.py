import itertools

import numpy as np
import pytest
import simplejpeg

from tests.support.pictures import clear_picture, decode, difference, hazy_picture
from unhaze.pixels.ycbcr import planes

SHARING = {"444": (1, 1), "422": (1, 2), "420": (2, 2)}
TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


@pytest.mark.parametrize("layout", SHARING)
@pytest.mark.parametrize("width", [2, 62, 64, 202])
def test_planes_follow_the_jfif_equations_even_at_the_corners_of_the_colour_cube(layout, width):
    pixels = np.random.default_rng(0).integers(0, 256, (40, width, 3), np.uint8)
    pixels[:16] = np.repeat(list(itertools.product((0, 255), repeat=3)), 2, axis=0)[:, None]
    exact = pixels @ TO_YCBCR.T + (0, 128, 128)
    rows, columns = SHARING[layout]
    chroma = exact.reshape(-1, rows, width // columns, columns, 3).mean(axis=(1, 3))
    for plane, expected in zip(
        planes(pixels, layout), (exact[..., 0], chroma[..., 1], chroma[..., 2]), strict=True
    ):
        assert np.abs(plane - expected).max() < 0.52


@pytest.mark.parametrize("layout", SHARING)
@pytest.mark.parametrize("size", [(2502, 1606), (2501, 1605)], ids=["even", "odd"])
def test_a_large_frame_keeps_its_size_layout_and_edges(fixed_dehazer, layout, size):
    source = simplejpeg.encode_jpeg(hazy_picture(*size), 95, colorsubsampling=layout)
    output = fixed_dehazer.process(source, "a.jpg").data
    assert simplejpeg.decode_jpeg_header(output) == simplejpeg.decode_jpeg_header(source)
    assert difference(decode(output)[-9:, -9:], clear_picture(*size)[-9:, -9:]) < 3
