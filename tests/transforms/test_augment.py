import jax
import numpy as np
import pytest
from transform_helpers import create_keys

from ssl_da import transforms


def test_flip_and_grey_tile_frequencies_match_settings():
    image = np.zeros((12, 12, 3), np.uint8)
    image[..., 0] = np.arange(100, 220, 10)
    settings = transforms.Augment(12, min_area=1.0, jitter=0.0)
    augment_images = jax.vmap(lambda key: transforms.weak_augment(key, image, settings))
    views = np.asarray(augment_images(create_keys(2000)))
    is_grey = views[:, ::4, ::4, 1] > 0
    assert is_grey.mean() == pytest.approx(0.1, abs=0.01)
    assert is_grey.any(axis=(1, 2)).mean() == pytest.approx(1 - 0.9**9, abs=0.04)
    is_flipped = views[:, 0, 0, 0] > views[:, 0, 1, 0]
    assert is_flipped.mean() == pytest.approx(0.5, abs=0.04)
