"""Tests the choice of background for transparent images."""

import numpy as np
import pytest

from ssl_da.data.decode import decode_image

SIZE = 24


def make_drawing(*colours):
    """Returns RGBA pixels with a square of each grey level, on transparent white."""
    pixels = np.full((SIZE, SIZE, 4), (255, 255, 255, 0), np.uint8)
    for index, colour in enumerate(colours):
        pixels[2:10, 2 + 10 * index : 10 + 10 * index] = (colour, colour, colour, 255)
    return pixels


@pytest.mark.parametrize(
    ("colours", "background"),
    [([0], 255), ([150], 255), ([255], 0), ([230], 0), ([255, 150], 0), ([255, 0], 128), ([], 255)],
)
@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257), np.float32(1 / 255)])
def test_background_contrasts_with_drawing(colours, background, factor):
    pixels = make_drawing(*colours)
    expected = np.where(pixels[..., 3:] > 0, pixels[..., :3], background)
    np.testing.assert_array_equal(decode_image(pixels * factor, SIZE), expected)


def test_white_shape_with_dark_outline_stays_on_white():
    pixels = make_drawing(0)
    pixels[3:9, 3:9] = 255
    np.testing.assert_array_equal(decode_image(pixels, SIZE), pixels[..., :3])


def test_all_zero_alpha_is_ignored():
    pixels = make_drawing(90)
    pixels[..., 3] = 0
    np.testing.assert_array_equal(decode_image(pixels, SIZE), pixels[..., :3])


def test_version_1_composites_onto_white():
    assert (decode_image(make_drawing(255), SIZE, version=1) == 255).all()
