"""Scales the pixels of one image, of any dtype and range, to uint8."""

import math

import numpy as np

# The value of white in unit floats and in 8-, 12- and 16-bit data. Containers rarely declare which
# of these they hold. With so few candidates, most images of a dataset select the same one.
_WHITE_LEVELS = (1, 255, 4095, 65535)
# A smaller maximum is no evidence of the white level: such data is typically counts or a mask.
_MIN_MAXIMUM_BY_WHITE_LEVEL = {1: 1 / 16, 255: 64}
# Resampling moves floats outside their nominal range by up to this fraction of it.
MAX_FLOAT_OVERSHOOT = 0.1
# Data of more than 8 bits is amplified until its maximum is at least this fraction of white.
_MIN_PEAK_FRACTION = 1 / 4
_MIN_OUTPUT_SPAN = 32
# This fraction of the values at each end may be outliers, such as a sensor's hot pixels. They are
# clipped if the other values span less than `_MIN_INLIER_SPAN_FRACTION` of the whole range.
_OUTLIER_FRACTION = 0.001
_MIN_INLIER_SPAN_FRACTION = 1 / 32
# Raster formats mark missing data with the extreme values of float32.
_MAX_VALID_MAGNITUDE = np.float32(1e30)


def _find_white_level(maximum: float, dtype: np.dtype) -> int | None:
    tolerance = 1 + MAX_FLOAT_OVERSHOOT if dtype.kind == "f" else 1
    return next((level for level in _WHITE_LEVELS if maximum <= level * tolerance), None)


def _is_rescaled_8_bit(values: np.ndarray) -> bool:
    """Returns whether `values` are 8-bit values times 257 (uint16) or divided by 255 (floats)."""
    if values.dtype.kind != "f":
        return _is_uint16(values) and not (values % 257).any()
    if values.min() < 0 or not 0.5 / 255 < values.max() <= 1:
        return False
    levels = values * np.float32(255)
    return bool(np.abs(levels - np.rint(levels)).max() < 1e-3)


def _find_range(values: np.ndarray) -> tuple[float, float]:
    """Returns the minimum and maximum, without outliers that would hide all other values."""
    low, high = float(values.min()), float(values.max())
    if low >= 0 and high <= 255 and values.dtype.kind != "f":
        return low, high
    outlier_count = min(math.ceil(values.size * _OUTLIER_FRACTION), (values.size - 1) // 2)
    ranks = [outlier_count, values.size - 1 - outlier_count]
    inlier_low, inlier_high = map(float, np.partition(values, ranks)[ranks])
    if 0 < inlier_high - inlier_low < (high - low) * _MIN_INLIER_SPAN_FRACTION:
        return inlier_low, inlier_high
    return low, high


def _find_black_and_white_levels(values: np.ndarray) -> tuple[float, float]:
    """Returns the values that map to 0 and to 255, given an image's valid values [N]."""
    is_float = values.dtype.kind == "f"
    if values.size == 0 or _is_rescaled_8_bit(values):
        return 0, 1 if is_float else 65535
    low, high = _find_range(values)
    span = high - low
    level = _find_white_level(high, values.dtype)
    if span == 0:
        return 0, level or high
    min_value = -MAX_FLOAT_OVERSHOOT * high if is_float else 0
    if level is None or low < min_value or high < _MIN_MAXIMUM_BY_WHITE_LEVEL.get(level, 0):
        return low, high
    white = level if level <= 255 else min(level, high / _MIN_PEAK_FRACTION)
    window = span * 255 / _MIN_OUTPUT_SPAN
    if window >= white:
        return 0, white
    # The narrower window keeps the relative position of the values: dark images stay dark.
    black = low - (window - span) * min(max(low / (white - span), 0), 1)
    return black, black + window


def _map_to_uint8(pixels: np.ndarray, black: float, white: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        scaled = pixels.astype(np.result_type(pixels.dtype, np.float32))
        scaled -= black
        scaled *= 255 / (white - black)
    np.nan_to_num(scaled, copy=False)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def _is_uint16(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2


def _scale_colour(colour: np.ndarray, is_visible: np.ndarray | None = None) -> np.ndarray:
    values = colour.ravel() if is_visible is None else colour[is_visible].ravel()
    if values.dtype.kind == "f":
        values = values[np.abs(values) < _MAX_VALID_MAGNITUDE]
    return _map_to_uint8(colour, *_find_black_and_white_levels(values))


def convert_to_uint8(pixels: np.ndarray, version: int) -> np.ndarray:
    """Scales an image to 8 bits, using only its own values.

    The white level is the first of 1, 255, 4,095 and 65,535 that holds the maximum. Dim and
    low-contrast images are amplified, and any other range is stretched to [0, 255]. NaN is black.

    Args:
      pixels: Real values [H, W] or [H, W, C]. With 2 or 4 channels, the last is alpha.
      version: The decoder version. Version 1 scales uint16 and unit floats by their dtype alone.

    Returns:
      uint8 pixels of the same shape. uint8 input is returned unchanged.
    """
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind == "b":
        return pixels.astype(np.uint8) * 255
    if version == 1:
        if _is_uint16(pixels):
            return _map_to_uint8(pixels, 0, 65535)
        if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:
            return np.rint(pixels * 255.0).astype(np.uint8)
    if pixels.ndim == 2 or pixels.shape[-1] not in (2, 4):
        return _scale_colour(pixels)
    max_alpha = float(np.nan_to_num(pixels[..., -1]).max())
    opaque_level = _find_white_level(max_alpha, pixels.dtype) or max_alpha
    alpha = _map_to_uint8(pixels[..., -1], 0, opaque_level)
    return np.dstack([_scale_colour(pixels[..., :-1], alpha > 0 if alpha.any() else None), alpha])
