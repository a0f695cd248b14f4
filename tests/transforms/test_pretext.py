import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from transform_helpers import create_keys, create_noise_image

from ssl_da import transforms


@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotate_matches_pillow(quarter_turns):
    pixels = create_noise_image(9)
    expected = Image.fromarray(pixels).rotate(90 * quarter_turns)
    np.testing.assert_array_equal(transforms.rotate(pixels, quarter_turns), expected)


@pytest.mark.parametrize(("size", "grid"), [(12, 2), (13, 2), (12, 3), (32, 3), (16, 4), (19, 4)])
def test_jigsaw_matches_pillow_crop_and_paste(size, grid):
    permutation = np.random.default_rng(size).permutation(grid * grid)
    pixels = create_noise_image(size)
    image = Image.fromarray(pixels)
    tile_size, margin = size // grid, size % grid // 2
    offsets = [margin + index * tile_size for index in range(grid)]
    corners = [(left, top) for top in offsets for left in offsets]
    expected = image.copy()
    for position, tile_index in enumerate(permutation):
        left, top = corners[tile_index]
        tile = image.crop((left, top, left + tile_size, top + tile_size))
        expected.paste(tile, corners[position])
    np.testing.assert_array_equal(transforms.jigsaw(jnp.array(pixels), permutation), expected)


def test_grey_tiles_match_pillow():
    expected = Image.fromarray(create_noise_image(12))
    expected.paste(expected.crop((8, 4, 12, 8)).convert("L"), (8, 4))
    tile_mask = jnp.zeros((3, 3), bool).at[1, 2].set(True)
    actual = transforms.grey_tiles(create_noise_image(12) / 255, tile_mask)
    np.testing.assert_allclose(255 * actual, expected, atol=0.51)


@pytest.mark.parametrize(
    ("beta", "label_counts"), [(0.4, [4]), (0.0, [31]), (1.0, [4]), (0.6, [31, 4])]
)
def test_pretext_label_frequencies_match_beta(beta, label_counts):
    sample_labels = jax.vmap(lambda key: transforms.draw_pretext_labels(key, beta, label_counts))
    labels = np.asarray(sample_labels(create_keys(20000)))
    assert (labels > 0).sum(1).max() <= 1
    for task_index, label_count in enumerate(label_counts):
        frequencies = np.bincount(labels[:, task_index], minlength=label_count)[1:] / len(labels)
        expected = (1 - beta) / len(label_counts) / label_count
        np.testing.assert_allclose(frequencies, expected, rtol=0.35 if label_count > 4 else 0.1)
    identity_probability = beta + (1 - beta) * np.mean([1 / count for count in label_counts])
    assert (labels == 0).all(1).mean() == pytest.approx(identity_probability, abs=0.01)
