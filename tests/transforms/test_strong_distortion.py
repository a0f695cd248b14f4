"""Tests of the affine warp and the random distortion in `ssl_da.transforms.strong`."""

import jax
import numpy as np
import pytest
import scipy.ndimage

from ssl_da.transforms import strong


def test_warp_matches_scipy_affine_transform():
    image = np.random.default_rng(0).random((15, 15, 3), np.float32)
    matrix = np.array([[0.9, -0.3], [0.2, -1.1]])
    shift = np.array([1.5, -0.7])
    centre = np.array([7, 7])
    offset = centre + shift - matrix @ centre
    expected_channels = [
        scipy.ndimage.affine_transform(channel, matrix, offset, order=1, mode="nearest")
        for channel in np.moveaxis(image, -1, 0)
    ]
    actual = jax.jit(strong.warp_affine)(image, matrix, shift)
    np.testing.assert_allclose(actual, np.stack(expected_channels, -1), atol=1e-5)


def test_distort_applies_with_given_probability_and_preserves_range():
    image = np.random.default_rng(0).random((12, 12, 3), np.float32)
    keys = jax.random.split(jax.random.key(0), 400)
    outputs = np.asarray(jax.jit(jax.vmap(lambda key: strong.distort(key, image, 0.7)))(keys))
    is_unchanged = np.abs(outputs - image).max((1, 2, 3)) < 1e-4
    assert is_unchanged.mean() == pytest.approx(0.3, abs=0.07)
    assert outputs.min() >= 0
    assert outputs.max() <= 1
