"""Batch normalization across devices, with PyTorch's constants and per-group statistics.

The papers run one forward pass per domain, so that each is normalized by its own statistics.
Here the domains are groups within a single pass, which is equivalent and faster.
"""

import functools

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax

from ssl_da.models import layers

_MOMENTUM = 0.9
_EPSILON = 1e-5


class BatchNorm(nn.Module):
    """Normalizes each channel of feature maps, and applies a learned scale and bias.

    Attributes:
      training: The context of a training pass, which uses the statistics of each group and updates
        the collection "batch_stats". None uses the running statistics.
    """

    training: layers.LayerContext | None

    @nn.compact
    def __call__(self, maps: Array) -> Array:
        shape = (layers.get_channel_count(maps),)
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "var", jnp.ones, shape)
        if not self.training or self.is_initializing():
            gain = scale * lax.rsqrt(running_variance.value + _EPSILON)
            return _apply_affine(maps, gain[None], (bias - running_mean.value * gain)[None])
        group_count, axis_name = self.training.group_count, self.training.axis_name
        maps, means, variances = _normalize_groups(maps, scale, bias, group_count, axis_name)
        running_mean.value = _update_moving_average(running_mean.value, means)
        running_variance.value = _update_moving_average(running_variance.value, variances)
        return maps


def _update_moving_average(average: Array, group_values: Array) -> Array:
    """Applies one update for each row of `group_values` [groups, C], in order."""
    group_count = len(group_values)
    weights = (1 - _MOMENTUM) * _MOMENTUM ** jnp.arange(group_count)[::-1]
    return _MOMENTUM**group_count * average + (weights[:, None] * group_values).sum(0)


def _apply_affine(maps: Array, scale: Array, shift: Array) -> Array:
    """Computes `maps * scale + shift` for `scale` and `shift` of shape [groups, C]."""
    broadcast = layers.get_platform_ops().broadcast_per_group
    return (maps * broadcast(scale, maps) + broadcast(shift, maps)).astype(maps.dtype)


def _count_group_pixels(maps: Array, group_count: int, axis_name: str | None) -> int:
    """Returns the number of values per group and channel, over all devices."""
    device_count = lax.axis_size(axis_name) if axis_name else 1
    return maps.size // layers.get_channel_count(maps) // group_count * device_count


def _compute_global_means(sums: tuple[Array, Array], maps: Array, axis_name: str | None) -> Array:
    """Converts two per-device sums [groups, C] to means over all devices, with one collective."""
    stacked_sums = jnp.stack(sums)
    if axis_name:
        stacked_sums = lax.psum(stacked_sums, axis_name)
    return stacked_sums / _count_group_pixels(maps, len(sums[0]), axis_name)


def _normalize_forward(
    maps: Array, scale: Array, bias: Array, group_count: int, axis_name: str | None
) -> tuple[tuple[Array, Array, Array], tuple[Array, ...]]:
    sums = layers.get_platform_ops().compute_channel_sums(maps, maps, group_count)
    mean, mean_square = _compute_global_means(sums, maps, axis_name)
    variance = jnp.maximum(mean_square - mean * mean, 0)
    inverse_std = lax.rsqrt(variance + _EPSILON)
    gain = scale * inverse_std
    normalized = _apply_affine(maps, gain, bias - mean * gain)
    pixel_count = _count_group_pixels(maps, group_count, axis_name)
    unbiased_variance = variance * (pixel_count / max(pixel_count - 1, 1))
    return (normalized, mean, unbiased_variance), (maps, gain, mean, inverse_std)


def _normalize_backward(
    group_count: int,
    axis_name: str | None,
    residuals: tuple[Array, ...],
    cotangents: tuple[Array, ...],
) -> tuple[Array, Array, Array]:
    """Computes the gradients in closed form from the input, with two sums and one pass."""
    ops = layers.get_platform_ops()
    maps, gain, mean, inverse_std = residuals
    output_grad = cotangents[0]
    bias_grad, correlation = ops.compute_channel_sums(output_grad, maps, group_count)
    scale_grad = (correlation - mean * bias_grad) * inverse_std
    mean_bias_grad, mean_scale_grad = _compute_global_means(
        (bias_grad, scale_grad), maps, axis_name
    )
    slope = gain * inverse_std * mean_scale_grad
    offset = slope * mean - gain * mean_bias_grad
    input_grad = (
        output_grad * ops.broadcast_per_group(gain, maps)
        - maps * ops.broadcast_per_group(slope, maps)
        + ops.broadcast_per_group(offset, maps)
    )
    return input_grad.astype(maps.dtype), scale_grad.sum(0), bias_grad.sum(0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def _normalize_groups(
    maps: Array, scale: Array, bias: Array, group_count: int, axis_name: str | None
) -> tuple[Array, Array, Array]:
    """Returns normalized maps, and each group's non-differentiable mean and unbiased variance."""
    return _normalize_forward(maps, scale, bias, group_count, axis_name)[0]


_normalize_groups.defvjp(_normalize_forward, _normalize_backward)
