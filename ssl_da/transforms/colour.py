"""Colour transforms, with torchvision's definitions.

They operate on separate channel planes, because loops over interleaved channels do not vectorize
on a CPU.
"""

import jax.numpy as jnp
from jax import Array

from ssl_da.runtime.fusion import call_unfused

type Planes = list[Array]

_MIN_CHROMA = 1e-12


def _split_planes(image: Array) -> Planes:
    return [image[..., channel] for channel in range(3)]


def _stack_planes(planes: Planes) -> Array:
    return call_unfused(lambda planes: jnp.stack(planes, axis=-1), planes)


def _compute_luma(planes: Planes) -> Array:
    red, green, blue = planes
    return 0.299 * red + 0.587 * green + 0.114 * blue


def to_grey(image: Array) -> Array:
    """Replaces all three channels of `image` [H, W, 3] with its ITU-R 601 luma."""
    return jnp.broadcast_to(_compute_luma(_split_planes(image))[..., None], image.shape)


def _shift_hue(planes: Planes, turns: Array | float) -> Planes:
    """Converts RGB to HSV, adds `turns` to the hue, and converts back."""
    red, green, blue = planes
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    hue_times_chroma = jnp.where(
        value == red,
        green - blue,
        jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    # In sectors of 60 degrees.
    hue = hue_times_chroma / jnp.maximum(chroma, _MIN_CHROMA) + 6 * turns

    def compute_plane(sector_offset: int) -> Array:
        sector = hue + sector_offset - 6 * jnp.floor((hue + sector_offset) / 6)
        return value - chroma * jnp.clip(jnp.minimum(sector, 4 - sector), 0, 1)

    return [compute_plane(sector_offset) for sector_offset in (5, 3, 1)]


def _blend_planes(planes: Planes, baseline: Array | float, factor: Array | float) -> Planes:
    return [jnp.clip(factor * plane + (1 - factor) * baseline, 0, 1) for plane in planes]


def jitter_colour(
    image: Array,
    brightness: Array | float = 1.0,
    contrast: Array | float = 1.0,
    saturation: Array | float = 1.0,
    hue: Array | float = 0.0,
) -> Array:
    """Adjusts the brightness, contrast, saturation and hue, in this order.

    Args:
      image: [H, W, 3] in [0, 1].
      brightness: A factor; 0 gives a black image.
      contrast: A factor; 0 gives a uniform image of the mean luma.
      saturation: A factor; 0 gives a greyscale image.
      hue: The shift of the HSV hue, in full turns.

    Returns:
      [H, W, 3] in [0, 1].
    """
    planes = call_unfused(lambda image: _blend_planes(_split_planes(image), 0, brightness), image)
    planes = _blend_planes(planes, _compute_luma(planes).mean(), contrast)
    planes = _blend_planes(planes, _compute_luma(planes), saturation)
    return _stack_planes(_shift_hue(planes, hue))
