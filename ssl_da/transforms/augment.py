"""The standard training augmentation."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from ssl_da.transforms import colour, geometry, pretext

_MAX_HUE_SHIFT = 0.5  # In full turns.


@dataclasses.dataclass(frozen=True)
class Augment:
    """Configures the training augmentation. The defaults are those of Bucci et al. for ResNets.

    Attributes:
      size: The output height and width, in pixels.
      min_area: The smallest crop, as a fraction of the image area.
      flip: The probability of a horizontal flip.
      jitter: The largest change of the brightness, contrast and saturation factors, and of the hue.
      grey_tile: The probability of converting each tile to greyscale.
      grid: The number of tiles per side.
      strong: The probability of also applying `distort` to a source image.
    """

    size: int
    min_area: float = 0.8
    flip: float = 0.5
    jitter: float = 0.4
    grey_tile: float = 0.1
    grid: int = 3
    strong: float = 0.0


def weak_augment(key: Array, image: Array, settings: Augment) -> Array:
    """Applies a random resized crop, horizontal flip, colour jitter and greyscale tiles.

    Args:
      key: A PRNG key.
      image: A square uint8 image [S, S, 3].
      settings: The augmentation's configuration. It must be static under `jax.jit`.

    Returns:
      Float32 [settings.size, settings.size, 3] in [0, 1].
    """
    crop_key, flip_key, factor_key, hue_key, grey_key = jax.random.split(key, 5)
    if settings.min_area < 1 or settings.flip:
        box = geometry.random_crop_box(crop_key, settings.min_area)
        top, left, height, width = box
        flipped_box = jnp.stack([top, left + width, height, -width])
        box = jnp.where(jax.random.bernoulli(flip_key, settings.flip), flipped_box, box)
        image = geometry.resized_crop(image, box, settings.size) / 255
    else:
        image = geometry.resize(image, settings.size) / 255
    if settings.jitter:
        brightness, contrast, saturation = jax.random.uniform(
            factor_key, (3,), minval=max(1 - settings.jitter, 0), maxval=1 + settings.jitter
        )
        hue = min(settings.jitter, _MAX_HUE_SHIFT) * jax.random.uniform(hue_key, minval=-1)
        image = colour.jitter_colour(image, brightness, contrast, saturation, hue)
    if settings.grey_tile:
        grid_shape = (settings.grid, settings.grid)
        tile_mask = jax.random.bernoulli(grey_key, settings.grey_tile, grid_shape)
        image = pretext.grey_tiles(image, tile_mask)
    return image
