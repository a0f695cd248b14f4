"""Max pooling of [C, H, W, N] maps, which saves the argmax for a fast backward pass."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from ssl_da.models.cpu import windows
from ssl_da.runtime.fusion import call_unfused, from_bits


def _max_pool_forward(
    maps: Array, size: int, stride: int, padding: int
) -> tuple[Array, tuple[Array, Array]]:
    def find_maxima(bits: Array) -> tuple[Array, Array]:
        slices = [
            pixels
            for rows in windows.slice_offsets(bits, axis=1, size=size, stride=stride)
            for pixels in windows.slice_offsets(rows, axis=2, size=size, stride=stride)
        ]
        maxima, *candidates = (from_bits(pixels).astype(jnp.float32) for pixels in slices)
        argmax = jnp.zeros(maxima.shape, jnp.uint8)
        for offset, candidate in enumerate(candidates, 1):
            argmax = jnp.where(candidate > maxima, jnp.uint8(offset), argmax)
            maxima = jnp.maximum(candidate, maxima)
        return maxima.astype(maps.dtype), argmax

    padded_bits = windows.pad_bits(maps, axes=[1, 2], padding=padding, fill_value=-math.inf)
    outputs, argmax = call_unfused(find_maxima, padded_bits)
    # The empty slice passes the input's height and width to the backward pass.
    return outputs, (argmax, maps[:0])


def _max_pool_backward(
    size: int, stride: int, padding: int, residuals: tuple[Array, Array], output_grad: Array
) -> tuple[Array]:
    argmax, empty_maps = residuals
    window = windows.Window(size, stride, padding)

    def scatter_gradient(argmax: Array, output_grad: Array) -> Array:
        offset_grads = [
            jnp.where(argmax == offset, output_grad.astype(jnp.float32), 0)
            for offset in range(size * size)
        ]
        return windows.overlap_add(offset_grads, empty_maps.shape, window).astype(output_grad.dtype)

    return (call_unfused(scatter_gradient, argmax, output_grad),)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def max_pool(maps: Array, size: int, stride: int, padding: int) -> Array:
    """Implements `layers.max_pool`."""
    return _max_pool_forward(maps, size, stride, padding)[0]


max_pool.defvjp(_max_pool_forward, _max_pool_backward)
