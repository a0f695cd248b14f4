"""Sliding-window operations on [C, H, W, N] maps, and their transposes."""

import dataclasses
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from ssl_da.runtime.fusion import call_unfused, from_bits, to_bits

# The (low, high, interior) padding of `lax.pad` for an unchanged axis.
_NO_PADDING = (0, 0, 0)


@dataclasses.dataclass(frozen=True)
class Window:
    """Describes a square sliding window.

    Attributes:
      size: The height and width.
      stride: The step between positions.
      padding: The number of pixels added on each side of the input.
    """

    size: int
    stride: int
    padding: int

    def count_positions(self, length: int) -> int:
        """Returns the output length for an input axis of `length` pixels."""
        return (length + 2 * self.padding - self.size) // self.stride + 1


IDENTITY_WINDOW = Window(size=1, stride=1, padding=0)


def pad_bits(array: Array, axes: Sequence[int], padding: int, fill_value: float = 0) -> Array:
    """Pads an array in the representation of `to_bits`.

    Args:
      array: A floating-point array.
      axes: The axes to pad.
      padding: The number of elements added at each end.
      fill_value: The value of the added elements.

    Returns:
      The bits of the padded array.
    """
    config = [(padding, padding, 0) if axis in axes else _NO_PADDING for axis in range(array.ndim)]
    return lax.pad(to_bits(array), to_bits(jnp.array(fill_value, array.dtype)), config)


def slice_offsets(array: Array, axis: int, size: int, stride: int) -> list[Array]:
    """Slices an array once for each offset within an unpadded sliding window.

    Args:
      array: The input.
      axis: The axis that the window slides along.
      size: The length of the window.
      stride: The step between positions.

    Returns:
      `size` arrays. Array i holds the element at offset i of every window position.
    """
    span = (array.shape[axis] - size) // stride * stride + 1
    return [lax.slice_in_dim(array, offset, offset + span, stride, axis) for offset in range(size)]


def unfold_axis(maps: Array, axis: int, window: Window) -> Array:
    """Stacks the pixels under a sliding window as channels (im2col along one axis).

    Args:
      maps: [C, H, W, N].
      axis: 1 for the height or 2 for the width.
      window: The sliding window.

    Returns:
      Maps with `window.size * C` channels and one entry per window position along `axis`.
    """
    if window == IDENTITY_WINDOW:
        return maps

    def stack_offsets(lines: Array) -> Array:
        padded = pad_bits(lines, axes=[1], padding=window.padding)
        return from_bits(jnp.concatenate(slice_offsets(padded, 1, window.size, window.stride)))

    # Given an axis of length 1, XLA selects different layouts around `call_unfused` and copies.
    lines = maps.reshape(math.prod(maps.shape[:axis]), maps.shape[axis], -1)
    stacked = call_unfused(stack_offsets, lines)
    return stacked.reshape(-1, *maps.shape[1:axis], stacked.shape[1], *maps.shape[axis + 1 :])


def overlap_add(offset_values: Sequence[Array], shape: Sequence[int], window: Window) -> Array:
    """Accumulates per-offset values at the input pixels that they correspond to (col2im).

    Args:
      offset_values: Float32 [C, H', W', N] for each offset of the window, in row-major order.
      shape: The input's shape. Only the height and width are used.
      window: The sliding window.

    Returns:
      Float32 [C, H, W, N].
    """

    def get_padding(offset: int, axis: int) -> tuple[int, int, int]:
        span = (offset_values[0].shape[axis] - 1) * window.stride + 1
        low = offset - window.padding
        return low, shape[axis] - span - low, window.stride - 1

    terms = []
    for index, values in enumerate(offset_values):
        row, column = divmod(index, window.size)
        config = [_NO_PADDING, get_padding(row, axis=1), get_padding(column, axis=2), _NO_PADDING]
        terms.append(lax.pad(values, jnp.float32(0), config))
    return sum(terms[1:], terms[0])


def stack_shifted(matrix: Array, shifts: Sequence[int]) -> Array:
    """Concatenates horizontally shifted, zero-filled copies of a matrix.

    Args:
      matrix: [R, L].
      shifts: The number of columns to shift each copy left; negative values shift right.

    Returns:
      [len(shifts) * R, L].
    """
    bits = to_bits(matrix)

    def shift_left(shift: int) -> Array:
        zeros = jnp.zeros_like(bits[:, : abs(shift)])
        parts = [bits[:, shift:], zeros] if shift >= 0 else [zeros, bits[:, :shift]]
        return jnp.concatenate(parts, axis=1)

    return from_bits(jnp.concatenate([shift_left(shift) for shift in shifts]))


def sum_shifted(matrices: Array, shifts: Sequence[int]) -> Array:
    """Sums horizontally shifted, zero-filled matrices.

    Args:
      matrices: Float32 [len(shifts), R, L].
      shifts: The number of columns to shift each matrix left; negative values shift right.

    Returns:
      Float32 [R, L].
    """
    terms = [
        lax.pad(matrix, jnp.float32(0), [_NO_PADDING, (-shift, shift, 0)])
        for matrix, shift in zip(matrices, shifts, strict=True)
    ]
    return sum(terms[1:], terms[0])
