import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from transform_helpers import create_keys, create_noise_image

from ssl_da import transforms
from ssl_da.transforms.geometry import resize


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("size", [17, 36, 50])
def test_resized_crop_and_flip_match_pillow(seed, size):
    pixels = create_noise_image(40, seed)
    box = transforms.random_crop_box(jax.random.key(seed), 0.3)
    top, left, height, width = np.asarray(box, float)
    corners = np.clip(40 * np.array([left, top, left + width, top + height]), 0, 40)
    expected = Image.fromarray(pixels).resize(
        (size, size), Image.Resampling.BILINEAR, tuple(corners)
    )
    np.testing.assert_allclose(transforms.resized_crop(pixels, box, size), expected, atol=1.01)
    flipped = transforms.resized_crop(pixels, jnp.array([top, left + width, height, -width]), size)
    np.testing.assert_allclose(flipped, np.asarray(expected)[:, ::-1], atol=1.01)


def test_resize_matches_pillow():
    pixels = create_noise_image(124)
    expected = Image.fromarray(pixels).resize((111, 111), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(resize(pixels, 111), expected, atol=1.01)


def test_crop_boxes_are_in_bounds_and_span_area_and_aspect_ranges():
    boxes = jax.vmap(lambda key: transforms.random_crop_box(key, 0.8))(create_keys(2000))
    top, left, height, width = np.asarray(boxes).T
    assert min(top.min(), left.min()) >= 0
    assert max((top + height).max(), (left + width).max()) <= 1 + 1e-6
    assert 0.8 - 1e-6 <= (height * width).min() < 0.81
    assert 0.75 <= (width / height).min() < 0.85
    assert 1.18 < (width / height).max() <= 4 / 3
