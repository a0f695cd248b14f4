"""Conversion to and from the [C, H, W, N] layout, and per-channel operations on it."""

import jax
import jax.numpy as jnp
from jax import Array

from ssl_da.runtime.fusion import call_unfused, from_bits, to_bits

CHANNEL_AXIS = 0
_MAX_CHUNK_COUNT = 8


@jax.custom_vjp
def from_nhwc(images: Array) -> Array:
    """Converts [N, H, W, C] to [C, H, W, N]."""
    batch_size, height, width, channel_count = images.shape
    # Transposes in two steps, because only a 2-D transpose has a fast kernel.
    pixels = call_unfused(lambda bits: bits.reshape(batch_size, -1).T, to_bits(images))
    pixels = pixels.reshape(-1, channel_count, batch_size)
    planes = call_unfused(lambda bits: from_bits(bits.swapaxes(0, 1)), pixels)
    return planes.reshape(channel_count, height, width, batch_size)


def to_nhwc(maps: Array) -> Array:
    """Converts [C, H, W, N] to [N, H, W, C]."""
    return maps.swapaxes(0, 3)


# The bitcast to integers is not differentiable.
from_nhwc.defvjp(
    lambda images: (from_nhwc(images), None), lambda _, output_grad: (to_nhwc(output_grad),)
)


def broadcast_per_group(values: Array, maps: Array) -> Array:
    """Repeats per-group values for each image of the group.

    Args:
      values: [groups, C].
      maps: [C, H, W, N], in equal, contiguous groups.

    Returns:
      An array that broadcasts against `maps`.
    """
    if len(values) == 1:
        return values.T[:, None, None]
    # If fused into the pass over the maps, the repeat would be recomputed for each pixel.
    group_size = maps.shape[3] // len(values)
    return call_unfused(lambda values: jnp.repeat(values.T, group_size, 1), values)[:, None, None]


def compute_channel_sums(left: Array, right: Array, group_count: int) -> tuple[Array, Array]:
    """Sums `left` and `left * right` over the pixels of each group of images.

    Args:
      left: [C, H, W, N].
      right: The same shape.
      group_count: The number of equal, contiguous groups in the batch.

    Returns:
      The two sums, each float32 [groups, C].
    """
    channel_count, height, width, batch_size = left.shape
    # Adding chunks may combine different images only if they belong to the same group.
    divisible_length = height * width * (batch_size if group_count == 1 else 1)
    chunk_count = max(n for n in range(1, _MAX_CHUNK_COUNT + 1) if divisible_length % n == 0)

    def split_chunks(matrix: Array) -> list[Array]:
        chunks = jnp.split(to_bits(matrix), chunk_count, axis=1)
        return [from_bits(chunk).astype(jnp.float32) for chunk in chunks]

    def add_chunks(left: Array, right: Array) -> tuple[Array, Array]:
        left_chunks = split_chunks(left)
        products = [a * b for a, b in zip(left_chunks, split_chunks(right), strict=True)]
        return sum(left_chunks[1:], left_chunks[0]), sum(products[1:], products[0])

    def sum_groups(partial_sums: Array) -> Array:
        if group_count > 1:
            partial_sums = partial_sums.reshape(channel_count, -1, batch_size).sum(1)
        return partial_sums.reshape(channel_count, group_count, -1).sum(2).T

    # A reduction materializes its whole input in float32, so elementwise sums shrink it first.
    left_sums, product_sums = call_unfused(
        add_chunks, left.reshape(channel_count, -1), right.reshape(channel_count, -1)
    )
    return sum_groups(left_sums), sum_groups(product_sums)
