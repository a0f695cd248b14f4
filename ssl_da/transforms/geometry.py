"""Cropping and resizing."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from ssl_da.runtime.fusion import call_unfused

_MAX_ASPECT_RATIO = 4 / 3
_CROP_ATTEMPTS = 10


def random_crop_box(key: Array, min_area: float) -> Array:
    """Samples a crop of a square image, as torchvision's `RandomResizedCrop` does.

    The area is uniform in [min_area, 1] and the aspect ratio log-uniform in [3/4, 4/3]. The first
    of ten samples that fits in the image is used, or the full image if none does.

    Args:
      key: A PRNG key.
      min_area: The smallest crop, as a fraction of the image area.

    Returns:
      Float32 [4]: the top, left, height and width, as fractions of the image size.
    """
    area_key, aspect_key, corner_key = jax.random.split(key, 3)
    areas = jax.random.uniform(area_key, (_CROP_ATTEMPTS,), minval=min_area)
    ratios = _MAX_ASPECT_RATIO ** jax.random.uniform(aspect_key, (_CROP_ATTEMPTS,), minval=-1)
    extents = jnp.sqrt(jnp.stack([areas / ratios, areas * ratios], axis=1))
    is_valid = (extents <= 1).all(axis=1)
    extent = jnp.where(is_valid.any(), extents[is_valid.argmax()], 1)
    corner = jax.random.uniform(corner_key, (2,)) * (1 - extent)
    return jnp.concatenate([corner, extent])


def _resample_axis(
    image: Array, *, axis: int, start: Array | float, extent: Array | float, size: int
) -> Array:
    """Applies Pillow's triangle filter along one axis, as a sum of weighted gathers."""
    length = image.shape[axis]
    step = extent * length / size
    centres = start * length + (jnp.arange(size) + 0.5) * step - 0.5
    radius = jnp.maximum(jnp.abs(step), 1)
    tap_count = math.ceil(2 * max(length / size, 1))
    indices = jnp.floor(centres - radius).astype(int) + 1 + jnp.arange(tap_count)[:, None]
    weights = jnp.maximum(1 - jnp.abs(indices - centres) / radius, 0)
    weights = jnp.where((indices >= 0) & (indices < length), weights, 0)
    weights = jnp.expand_dims(weights / weights.sum(0), range(2, image.ndim + 1 - axis))
    terms = [jnp.take(image, indices[i], axis, mode="clip") * weights[i] for i in range(tap_count)]
    return sum(terms[1:], terms[0])


def resized_crop(image: Array, box: Array, size: int) -> Array:
    """Crops an image and resizes the crop with Pillow's antialiased bilinear filter.

    Args:
      image: [H, W, C].
      box: The top, left, height and width, as fractions of the image size. A negative width flips
        the crop horizontally; `left` is then its right edge.
      size: The output height and width, in pixels.

    Returns:
      Float32 [size, size, C], in the value range of `image`.
    """
    top, left, height, width = box
    image = _resample_axis(image, axis=0, start=top, extent=height, size=size)
    return _resample_axis(image, axis=1, start=left, extent=width, size=size)


def resize(image: Array, size: int, axes: tuple[int, int] = (0, 1)) -> Array:
    """Resizes an image or a batch with Pillow's antialiased bilinear filter.

    Args:
      image: An array with two spatial axes.
      size: The output height and width, in pixels.
      axes: The height and width axes.

    Returns:
      A float32 array in the value range of `image`, or `image` itself if it has that size.
    """
    for axis in axes:
        if image.shape[axis] != size:
            resample = functools.partial(_resample_axis, axis=axis, start=0, extent=1, size=size)
            image = call_unfused(resample, image)
    return image


def ten_crops(image: Array, size: int) -> Array:
    """Crops the four corners and the centre, and appends their horizontal flips.

    Args:
      image: A square image [S, S, C].
      size: The height and width of each crop, at most S.

    Returns:
      [10, size, size, C].
    """
    margin = len(image) - size
    offsets = [(0, 0), (0, margin), (margin, 0), (margin, margin), (margin // 2, margin // 2)]
    crops = jnp.stack([image[top : top + size, left : left + size] for top, left in offsets])
    return jnp.concatenate([crops, crops[:, :, ::-1]])
