"""Winograd convolution of [C, H, W, N] maps, for 3x3 and 5x5 kernels with stride 1.

These are F(4x4, 3x3) and F(2x2, 5x5) of Lavin and Gray, 2016, which need a quarter and a third of
the multiplications. Input patches of 6x6 pixels and the kernel are transformed to 36 interpolation
points, multiplied with one matrix product per point, and transformed back to output tiles.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_da.models.cpu import windows
from ssl_da.runtime.fusion import call_unfused

_PATCH_SIZE = 6
_POINT_COUNT = _PATCH_SIZE**2
# The sixth point is infinity. These give smaller rounding errors than the usual 0, ±1 and ±2.
_INTERPOLATION_POINTS = (0, 1, -1, 2, -0.5)
_KERNEL_SIZES = (3, 5)
# Below these sizes, the transforms cost more than the saved multiplications.
_MIN_CHANNEL_COUNT = 64
_MIN_TILE_COUNT = 32
_MIN_OUTPUT_SIZE = 4


def _create_vandermonde_matrix(coefficient_count: int) -> np.ndarray:
    """Returns the matrix from a polynomial's coefficients to its values at the six points."""
    finite_rows = np.vander(_INTERPOLATION_POINTS, coefficient_count, increasing=True)
    infinity_row = np.eye(coefficient_count)[-1]
    return np.vstack([finite_rows, infinity_row]).astype(np.float32)


_PATCH_TRANSFORM = np.linalg.inv(
    _create_vandermonde_matrix(_PATCH_SIZE).astype(np.float64)
).T.astype(np.float32)


def _create_kernel_transform(size: int) -> np.ndarray:
    """Returns [36, size * size], with points in the column-major order of `_transform_maps`."""
    vandermonde = _create_vandermonde_matrix(size)
    return np.einsum("ri,cj->crij", vandermonde, vandermonde).reshape(_POINT_COUNT, -1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Tiling:
    """Describes the grid of square tiles that covers the output."""

    output_height: int
    output_width: int
    tile_size: int
    row_count: int
    column_count: int


def _compute_tiling(maps: Array, kernel: Array, padding: int) -> _Tiling:
    window = windows.Window(size=len(kernel), stride=1, padding=padding)
    output_height = window.count_positions(maps.shape[1])
    output_width = window.count_positions(maps.shape[2])
    tile_size = _PATCH_SIZE + 1 - window.size
    return _Tiling(
        output_height=output_height,
        output_width=output_width,
        tile_size=tile_size,
        row_count=math.ceil(output_height / tile_size),
        column_count=math.ceil(output_width / tile_size),
    )


def is_applicable(maps: Array, kernel: Array, stride: int, padding: int) -> bool:
    """Returns whether Winograd's algorithm supports a convolution and makes it faster.

    It is never used for bfloat16, whose products are cheap and whose rounding errors the transforms
    would amplify.

    Args:
      maps: [C, H, W, N].
      kernel: [size, size, C, K].
      stride: The step between kernel positions.
      padding: The number of zero pixels added on each side.
    """
    if len(kernel) not in _KERNEL_SIZES or stride > 1 or maps.dtype != jnp.float32:
        return False
    tiling = _compute_tiling(maps, kernel, padding)
    return (
        min(kernel.shape[2:]) >= _MIN_CHANNEL_COUNT
        and min(tiling.output_height, tiling.output_width) >= _MIN_OUTPUT_SIZE
        and tiling.row_count * tiling.column_count * maps.shape[3] >= _MIN_TILE_COUNT
    )


def _combine_arrays(matrix: np.ndarray, arrays: Sequence[Array], axis: int) -> Array:
    """Computes one weighted sum of `arrays` per matrix row, along a new `axis`."""
    # A product with the stacked arrays would not vectorize.
    broadcast_axes = tuple(other for other in range(arrays[0].ndim + 1) if other != axis)
    terms = [
        jnp.expand_dims(array, axis) * np.expand_dims(column, broadcast_axes)
        for array, column in zip(arrays, matrix.T, strict=True)
    ]
    return sum(terms[1:], terms[0])


def _transform_maps(maps: Array, matrix: np.ndarray, tiling: _Tiling, padding: int = 0) -> Array:
    """Transforms each tile, or each patch if `matrix` has six columns, to [36, C, tiles]."""
    channel_count, height, width, batch_size = maps.shape
    tap_count = matrix.shape[1]
    tile_size, column_count = tiling.tile_size, tiling.column_count
    padded_column_count = column_count + (tap_count - 1) // tile_size
    bottom_padding = tile_size * (tiling.row_count - 1) + tap_count - height - padding
    right_padding = tile_size * padded_column_count - width - padding
    pad_width = [
        (0, 0),
        (padding, bottom_padding),
        (padding * batch_size, right_padding * batch_size),
    ]
    lines = maps.reshape(channel_count, height, -1)
    if np.any(pad_width):
        lines = call_unfused(functools.partial(jnp.pad, pad_width=pad_width), lines)

    def transform_vertically(lines: Array) -> Array:
        taps = windows.slice_offsets(lines, axis=1, size=tap_count, stride=tile_size)
        return _combine_arrays(matrix, taps, axis=0)

    def transform_horizontally(lines: Array) -> Array:
        offsets = [divmod(tap, tile_size) for tap in range(tap_count)]
        taps = [lines[:, tile : tile + column_count, pixel] for tile, pixel in offsets]
        return _combine_arrays(matrix, taps, axis=0)

    lines = call_unfused(transform_vertically, lines)
    lines = lines.reshape(-1, padded_column_count, tile_size, batch_size)
    return call_unfused(transform_horizontally, lines).reshape(_POINT_COUNT, channel_count, -1)


def _transform_points(points: Array, matrix: np.ndarray, tiling: _Tiling) -> Array:
    """Applies the transpose of `_transform_maps`. It sums overlaps and does not crop padding."""
    channel_count, tile_size = points.shape[1], tiling.tile_size
    tap_count = matrix.shape[1]
    overlap = (tap_count - 1) // tile_size
    padded_matrix = np.pad(matrix, [(0, 0), (0, -tap_count % tile_size)])
    # [tile_size, (shift, point)]: a patch contributes to its own tile and `overlap` later ones.
    shift_matrix = np.hstack(np.split(padded_matrix.T, overlap + 1))

    def transform_axis(points: Array) -> Array:
        shifted_points = [
            jnp.pad(point, [(0, 0), (shift, overlap - shift), (0, 0)])
            for shift in range(overlap + 1)
            for point in points
        ]
        return _combine_arrays(shift_matrix, shifted_points, axis=2)

    line_count = _PATCH_SIZE * channel_count * tiling.row_count
    points = points.reshape(_PATCH_SIZE, line_count, tiling.column_count, -1)
    lines = call_unfused(transform_axis, points)
    batch_size = lines.shape[3]
    lines = lines.reshape(_PATCH_SIZE, channel_count, tiling.row_count, -1)
    maps = call_unfused(transform_axis, lines)
    return maps.reshape(channel_count, tile_size * (tiling.row_count + overlap), -1, batch_size)


def _transform_kernel(kernel: Array) -> Array:
    """Transforms [size, size, A, B] to [36, A, B]."""
    size = len(kernel)
    points = _create_kernel_transform(size) @ kernel.reshape(size**2, -1)
    return points.reshape(-1, *kernel.shape[2:])


@functools.partial(jax.jit, static_argnums=2)
def _compute_output(maps: Array, kernel: Array, padding: int) -> Array:
    """Convolves float32 maps [C, H, W, N] with a kernel [size, size, C, K], at stride 1."""
    tiling = _compute_tiling(maps, kernel, padding)
    kernel_points = _transform_kernel(call_unfused(jnp.matrix_transpose, kernel))
    output_points = kernel_points @ _transform_maps(maps, _PATCH_TRANSFORM, tiling, padding)
    outputs = _transform_points(output_points, _create_vandermonde_matrix(tiling.tile_size), tiling)
    return outputs[:, : tiling.output_height, : tiling.output_width]


def _conv_forward(maps: Array, kernel: Array, padding: int) -> tuple[Array, tuple[Array, Array]]:
    return _compute_output(maps, kernel, padding), (maps, kernel)


@functools.partial(jax.jit, static_argnums=0)
def _conv_backward(
    padding: int, residuals: tuple[Array, Array], output_grad: Array
) -> tuple[Array, Array]:
    maps, kernel = residuals
    height, width = maps.shape[1:3]
    tiling = _compute_tiling(maps, kernel, padding)
    grad_points = _transform_maps(output_grad, _create_vandermonde_matrix(tiling.tile_size), tiling)
    input_points = _transform_maps(maps, _PATCH_TRANSFORM, tiling, padding)
    correlations = jnp.einsum("pct,pkt->pck", input_points, grad_points).reshape(_POINT_COUNT, -1)
    kernel_grad = (_create_kernel_transform(len(kernel)).T @ correlations).reshape(kernel.shape)
    input_grad_points = _transform_kernel(kernel) @ grad_points
    input_grad = _transform_points(input_grad_points, _PATCH_TRANSFORM, tiling)
    return input_grad[:, padding : padding + height, padding : padding + width], kernel_grad


conv = jax.custom_vjp(_compute_output, nondiff_argnums=(2,))
conv.defvjp(_conv_forward, _conv_backward)
