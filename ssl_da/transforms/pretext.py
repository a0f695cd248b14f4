"""The jigsaw and rotation transforms of Bucci et al., and the sampling of their labels."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from ssl_da.transforms.colour import to_grey


def _compute_tile_layout(length: int, grid: int) -> tuple[int, int]:
    """Returns the tile size and the margin before the first tile, which centres the grid."""
    return length // grid, length % grid // 2


def jigsaw(image: Array, permutation: Array) -> Array:
    """Permutes the tiles of an image.

    If the grid does not divide the image size, the remaining border pixels are unchanged.

    Args:
      image: [H, W, C].
      permutation: Integers [grid * grid]. Position t of the grid, in row-major order, receives
        tile `permutation[t]`.

    Returns:
      An image with the same shape and dtype.
    """
    grid = math.isqrt(len(permutation))
    tile_height, top = _compute_tile_layout(image.shape[0], grid)
    tile_width, left = _compute_tile_layout(image.shape[1], grid)
    region = jnp.asarray(image)[top : top + grid * tile_height, left : left + grid * tile_width]
    tiles = region.reshape(grid, tile_height, grid, tile_width, -1).swapaxes(1, 2)
    tiles = tiles.reshape(grid * grid, tile_height, tile_width, -1)
    tiles = tiles.take(permutation, axis=0, mode="clip")
    tiles = tiles.reshape(grid, grid, tile_height, tile_width, -1).swapaxes(1, 2)
    return lax.dynamic_update_slice(image, tiles.reshape(region.shape), (top, left, 0))


def grey_tiles(image: Array, chosen: Array) -> Array:
    """Converts selected jigsaw tiles, and the border pixels next to them, to greyscale.

    Args:
      image: [H, W, 3].
      chosen: A boolean mask [grid, grid] of the tiles to convert.

    Returns:
      [H, W, 3].
    """
    grid = len(chosen)

    def compute_tile_indices(length: int) -> Array:
        tile_size, margin = _compute_tile_layout(length, grid)
        return jnp.clip((jnp.arange(length) - margin) // tile_size, 0, grid - 1)

    height, width = image.shape[:2]
    pixel_mask = chosen[compute_tile_indices(height)][:, compute_tile_indices(width)]
    return jnp.where(pixel_mask[..., None], to_grey(image), image)


def rotate(image: Array, quarter_turns: Array | int) -> Array:
    """Rotates an image counter-clockwise by a multiple of 90 degrees.

    Args:
      image: A square image [S, S, C].
      quarter_turns: An integer from 0 to 3, which may be traced.

    Returns:
      An image with the same shape and dtype.
    """
    image = jnp.where(quarter_turns % 2 == 1, jnp.rot90(image), image)
    return jnp.where(quarter_turns >= 2, image[::-1, ::-1], image)


def draw_pretext_labels(key: Array, beta: Array | float, label_counts: Sequence[int]) -> Array:
    """Samples one image's label for each pretext task. Label 0 is the identity transform.

    With probability `beta`, all labels are 0. Otherwise one uniformly selected task receives a
    uniformly sampled label, which may also be 0.

    Args:
      key: A PRNG key.
      beta: The probability of selecting no task.
      label_counts: The number of labels of each task, including 0.

    Returns:
      Int32 [len(label_counts)], with at most one nonzero entry.
    """
    skip_key, task_key, label_key = jax.random.split(key, 3)
    task_indices = jnp.arange(len(label_counts))
    labels = jax.random.randint(label_key, task_indices.shape, 0, jnp.array(label_counts))
    is_selected = task_indices == jax.random.choice(task_key, task_indices)
    is_skipped = jax.random.bernoulli(skip_key, beta)
    return jnp.where(is_selected & ~is_skipped, labels, 0)
