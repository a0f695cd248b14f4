"""The primitive operations of `layers` for GPUs and TPUs, on maps of shape [N, H, W, C].

The package `cpu` implements the same interface for maps of shape [C, H, W, N].
"""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax

CHANNEL_AXIS = 3


def from_nhwc(images: Array) -> Array:
    """Returns `images`, which are already in this platform's layout."""
    return images


def to_nhwc(maps: Array) -> Array:
    """Returns `maps`, which are already [N, H, W, C]."""
    return maps


def _get_precision(operand: Array) -> lax.Precision | None:
    """Prevents GPUs and TPUs from rounding float32 operands to 10 or 7 mantissa bits."""
    return lax.Precision.HIGHEST if operand.dtype == jnp.float32 else None


def matmul(inputs: Array, kernel: Array) -> Array:
    """Multiplies `inputs` [N, I] by a float32 `kernel` [I, O], in the dtype of `inputs`."""
    return jnp.matmul(inputs, kernel.astype(inputs.dtype), precision=_get_precision(inputs))


def conv(maps: Array, kernel: Array, stride: int, padding: int) -> Array:
    """Convolves maps with a square kernel.

    Args:
      maps: [N, H, W, C].
      kernel: Float32 [size, size, C, K].
      stride: The step between kernel positions.
      padding: The number of zero pixels added on each side.

    Returns:
      [N, H', W', K], in the dtype of `maps`.
    """
    return lax.conv_general_dilated(
        maps,
        kernel.astype(maps.dtype),
        window_strides=(stride, stride),
        padding=[(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=_get_precision(maps),
    )


def compute_attention(queries: Array, keys: Array, values: Array) -> Array:
    """Implements `layers.compute_attention`."""
    return nn.dot_product_attention(
        queries, keys, values, precision=_get_precision(queries), force_fp32_for_softmax=True
    ).astype(values.dtype)


def max_pool(maps: Array, size: int, stride: int, padding: int) -> Array:
    """Implements `layers.max_pool`."""
    return nn.max_pool(maps, (size, size), (stride, stride), [(padding, padding)] * 2)


def compute_channel_sums(left: Array, right: Array, group_count: int) -> tuple[Array, Array]:
    """Sums `left` and `left * right` over the pixels of each group of images.

    Args:
      left: [N, H, W, C].
      right: The same shape.
      group_count: The number of equal, contiguous groups in the batch.

    Returns:
      The two sums, each float32 [groups, C].
    """
    grouped_shape = (group_count, -1, left.shape[CHANNEL_AXIS])
    left = left.astype(jnp.float32).reshape(grouped_shape)
    right = right.astype(jnp.float32).reshape(grouped_shape)
    return left.sum(1), (left * right).sum(1)


def broadcast_per_group(values: Array, maps: Array) -> Array:
    """Repeats per-group values for each image of the group.

    Args:
      values: [groups, C].
      maps: [N, H, W, C], in equal, contiguous groups.

    Returns:
      An array that broadcasts against `maps`.
    """
    return jnp.repeat(values, len(maps) // len(values), 0)[:, None, None]
