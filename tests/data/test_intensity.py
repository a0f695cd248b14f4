"""Tests scaling pixels of any range to 8 bits."""

import numpy as np
import pytest

from ssl_da.data.decode import VERSION
from ssl_da.data.intensity import convert_to_uint8

RAMP = np.tile(np.arange(256), (16, 1))


def convert_pixels(pixels, dtype):
    return convert_to_uint8(pixels.astype(dtype), VERSION).astype(int)


@pytest.mark.parametrize("maximum", [70, 120, 255])
@pytest.mark.parametrize(
    ("dtype", "factor"),
    [("u2", 1), (">u2", 257), ("i8", 1), ("f4", 1), ("f4", 1 / 255), ("f2", 1), ("u2", 16.06)],
)
def test_brightness_is_preserved_at_evident_bit_depth(dtype, factor, maximum):
    expected = RAMP.clip(0, maximum)
    np.testing.assert_array_equal(convert_pixels(expected * factor, dtype), expected)


@pytest.mark.parametrize(("dtype", "factor"), [("u2", 257), ("f4", 1 / 255)])
def test_rescaled_8_bit_data_is_not_amplified(dtype, factor):
    np.testing.assert_array_equal(convert_pixels(RAMP // 32 * factor, dtype), RAMP // 32)


def test_full_range_16_bit_data_is_divided_by_257():
    pixels = np.random.default_rng(0).integers(3000, 20_000, (16, 16))
    np.testing.assert_array_equal(convert_pixels(pixels, "u2"), np.rint(pixels / 257))


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("f4", -1, 1), ("f4", 0, 1e-6), ("f4", 0, 9), ("f8", 1e12, 1e12 + 1), ("i2", -1020, 1020)],
)
def test_other_ranges_are_stretched(dtype, low, high):
    np.testing.assert_array_equal(convert_pixels(low + RAMP / 255 * (high - low), dtype), RAMP)


def test_small_counts_are_stretched():
    np.testing.assert_array_equal(convert_pixels(RAMP // 16 + 5, "u2"), RAMP // 16 * 17)


@pytest.mark.parametrize(("offset", "span"), [(0, 300), (100, 5), (1000, 40), (60_000, 255)])
def test_narrow_range_keeps_contrast(offset, span):
    scaled = convert_pixels(offset + RAMP * span // 255, "u2")
    assert np.ptp(scaled) >= 32
    assert (np.diff(scaled) >= 0).all()
    assert (scaled.mean() > 128) == (offset == 60_000)


@pytest.mark.parametrize(
    ("dtype", "value", "expected_value"),
    [("u2", 65535, 255), ("f4", np.nan, 0), ("f4", np.inf, 255), ("f4", -3.4e38, 0)],
)
def test_outlier_does_not_change_other_pixels(dtype, value, expected_value):
    pixels, expected = RAMP.astype(dtype), RAMP.copy()
    pixels[0, 9], expected[0, 9] = value, expected_value
    np.testing.assert_array_equal(convert_pixels(pixels, dtype), expected)


@pytest.mark.parametrize(
    ("value", "expected"), [(0, 0), (np.nan, 0), (-5, 0), (90, 90), (1e9, 255)]
)
def test_constant_image_is_scaled(value, expected):
    assert (convert_pixels(np.full((4, 4), value), "f4") == expected).all()


def test_alpha_is_scaled_independently_of_colour():
    pixels = np.dstack([RAMP, RAMP, RAMP, np.full_like(RAMP, 65535)])
    np.testing.assert_array_equal(convert_pixels(pixels, "u2"), pixels.clip(0, 255))
