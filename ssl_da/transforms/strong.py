"""Strong augmentation, which preserves an object's shape but not its pose, colour or texture."""

import jax
import jax.numpy as jnp
from jax import Array

from ssl_da.runtime.fusion import call_unfused
from ssl_da.transforms import colour

_MAX_ROTATION_RADIANS = 0.35  # Much less than the 90-degree steps of the rotation task.
_MAX_SHEAR = 0.2
_MAX_TRANSLATION = 0.1  # As a fraction of the image size.
_MIN_SCALE = 0.7
_MAX_SCALE = 1.15
_MAX_COLOUR_JITTER = 0.4
_MAX_CUTOUT_SIZE = 0.4  # As a fraction of the image size.
_CUTOUT_FILL_VALUE = 0.5
_EDGE_SATURATION_RATIO = 4.0  # A gradient of this many times the mean is drawn black.
_EDGE_EPSILON = 1e-3
_SOLARIZE_THRESHOLD = 0.6
_STYLE_COUNT = 6  # Four transforms, and the identity twice.


def warp_affine(image: Array, matrix: Array, shift: Array) -> Array:
    """Applies an affine transform with bilinear interpolation and edge replication.

    Args:
      image: A square image [S, S, C].
      matrix: [2, 2]. The output pixel at p = (row, column), relative to the centre, is sampled from
        the input at `matrix @ p + shift`.
      shift: [2], in pixels.

    Returns:
      [S, S, C].
    """
    size = len(image)
    centre = (size - 1) / 2
    offsets = jnp.arange(size) - centre
    rows, columns = (
        jnp.clip(a * offsets[:, None] + b * offsets + c + centre, 0, size - 1)
        for (a, b), c in zip(matrix, shift, strict=True)
    )
    top = jnp.minimum(rows.astype(int), size - 2)
    left = jnp.minimum(columns.astype(int), size - 2)
    row_fraction = (rows - top)[..., None]
    column_fraction = (columns - left)[..., None]
    pixels = image.reshape(size * size, -1)
    top_left, top_right, bottom_left, bottom_right = (
        pixels.take(top * size + left + offset, axis=0, mode="clip")
        for offset in (0, 1, size, size + 1)
    )
    upper = (1 - row_fraction) * (top_left + column_fraction * (top_right - top_left))
    lower = row_fraction * (bottom_left + column_fraction * (bottom_right - bottom_left))
    return upper + lower


def _render_edges(image: Array) -> Array:
    """Draws the gradient magnitude as dark lines on a white background."""
    luma = jnp.pad(colour.to_grey(image)[..., 0], 1, mode="edge")
    magnitude = jnp.hypot(luma[2:, 1:-1] - luma[:-2, 1:-1], luma[1:-1, 2:] - luma[1:-1, :-2])
    edges = jnp.clip(magnitude / (_EDGE_SATURATION_RATIO * magnitude.mean() + _EDGE_EPSILON), 0, 1)
    return jnp.broadcast_to(1 - edges[..., None] ** 2, image.shape)


def _apply_random_affine(key: Array, image: Array, is_enabled: Array) -> Array:
    """Applies a random rotation, shear, scale, horizontal flip and translation."""
    samples = is_enabled * jax.random.uniform(key, (6,), minval=-1)
    rotation, shear, zoom, flip, *translation = samples
    cos = jnp.cos(_MAX_ROTATION_RADIANS * rotation)
    sin = jnp.sin(_MAX_ROTATION_RADIANS * rotation)
    scale = jnp.where(zoom < 0, _MIN_SCALE**-zoom, _MAX_SCALE**zoom)
    flip_sign = jnp.where(flip < 0, -1, 1)
    shear = _MAX_SHEAR * shear
    matrix = scale * jnp.array([[cos, -sin * flip_sign], [sin + shear, cos * flip_sign]])
    return warp_affine(image, matrix, _MAX_TRANSLATION * len(image) * jnp.stack(translation))


def _apply_style(image: Array, style_index: Array) -> Array:
    """Applies greyscale (1), edges (2), inversion (3), solarization (4) or else the identity."""
    solarized = jnp.where(image < _SOLARIZE_THRESHOLD, image, 1 - image)
    styled_images = [colour.to_grey(image), _render_edges(image), 1 - image, solarized]
    for index, styled_image in enumerate(styled_images, 1):
        image = jnp.where(style_index == index, styled_image, image)
    return image


def _apply_random_cutout(key: Array, image: Array, is_enabled: Array) -> Array:
    """Fills a square of random position and size with grey."""
    centre_row, centre_column, relative_size = jax.random.uniform(key, (3,))
    coordinates = (jnp.arange(len(image)) + 0.5) / len(image)
    radius = is_enabled * relative_size * _MAX_CUTOUT_SIZE / 2
    row_mask = (jnp.abs(coordinates - centre_row) < radius)[:, None]
    column_mask = jnp.abs(coordinates - centre_column) < radius
    return jnp.where((row_mask & column_mask)[..., None], _CUTOUT_FILL_VALUE, image)


def distort(key: Array, image: Array, chance: Array | float = 1.0) -> Array:
    """Applies a random affine transform and flip, a style change, colour jitter and a cutout.

    Args:
      key: A PRNG key.
      image: A square image [S, S, 3] in [0, 1].
      chance: The probability of applying the transforms. The unchanged images let a model use
        colour and orientation where those determine the class.

    Returns:
      [S, S, 3] in [0, 1].
    """
    enable_key, affine_key, colour_key, style_key, cutout_key = jax.random.split(key, 5)
    is_enabled = jax.random.bernoulli(enable_key, chance)
    image = call_unfused(_apply_random_affine, affine_key, image, is_enabled)
    style_index = is_enabled * jax.random.randint(style_key, (), 0, _STYLE_COUNT)
    image = call_unfused(_apply_style, image, style_index)
    jitter = is_enabled * jax.random.uniform(
        colour_key, (4,), minval=-_MAX_COLOUR_JITTER, maxval=_MAX_COLOUR_JITTER
    )
    brightness, contrast, saturation, hue = jitter + jnp.array([1, 1, 1, 0])
    image = colour.jitter_colour(image, brightness, contrast, saturation, hue)
    return _apply_random_cutout(cutout_key, image, is_enabled)
