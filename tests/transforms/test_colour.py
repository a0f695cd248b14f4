import colorsys

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from transform_helpers import create_noise_image

from ssl_da import transforms


@pytest.mark.parametrize("factor", [0.6, 1.4])
@pytest.mark.parametrize(
    ("parameter", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_colour_factors_match_pillow(parameter, enhancer, factor):
    pixels = create_noise_image(16)
    expected = enhancer(Image.fromarray(pixels)).enhance(factor)
    actual = transforms.jitter_colour(pixels / 255, **{parameter: factor})
    np.testing.assert_allclose(255 * actual, expected, atol=1.5)


@pytest.mark.parametrize("turns", [-0.4, 0.1, 0.5])
def test_hue_shift_matches_colorsys_and_pillow(turns):
    pixels = create_noise_image(12)
    pixels[0, :3] = [[0, 0, 0], [90, 90, 90], [200, 200, 10]]
    actual = np.asarray(transforms.jitter_colour(pixels / 255, hue=turns))
    hsv_pixels = [colorsys.rgb_to_hsv(*rgb) for rgb in pixels.reshape(-1, 3) / 255]
    expected = [colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in hsv_pixels]
    np.testing.assert_allclose(actual.reshape(-1, 3), expected, atol=1e-5)
    hue, saturation, value = Image.fromarray(pixels).convert("HSV").split()
    shifted_hue = hue.point(lambda level: round(level + 255 * turns) % 255)
    pillow_image = Image.merge("HSV", [shifted_hue, saturation, value]).convert("RGB")
    np.testing.assert_allclose(255 * actual, pillow_image, atol=10)
