"""Slides a window vertically over [C, H, W, N] maps, optionally by row for cache locality."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from ssl_da.models.cpu import windows
from ssl_da.models.cpu.windows import Window
from ssl_da.runtime.fusion import from_bits, to_bits


def _create_row_reader(maps: Array) -> Callable[[Array], Array]:
    """Returns a function from a row index to its bits [C, W * N], or zeros if out of range."""
    channel_count, height, width, batch_size = maps.shape
    flat_maps = maps.reshape(channel_count, -1)
    row_length = width * batch_size

    def read_row(row_index: Array) -> Array:
        bits = to_bits(flat_maps)  # Outside the loop, this would cost one copy per reader.
        row = lax.dynamic_slice_in_dim(
            bits, row_index * row_length, row_length, axis=1, allow_negative_indices=False
        )
        return jnp.where((row_index >= 0) & (row_index < height), row, 0)

    return read_row


def _create_window_reader(maps: Array, window: Window) -> Callable[[Array], Array]:
    """Returns a function from a window position to its stacked rows [size * C, 1, W, N]."""
    read_row = _create_row_reader(maps)

    def read_window(position: Array) -> Array:
        top = position * window.stride - window.padding
        rows = jnp.concatenate([read_row(top + offset) for offset in range(window.size)])
        return from_bits(rows).reshape(-1, 1, *maps.shape[2:])

    return read_window


def map_windows(
    function: Callable[[Array], Array], maps: Array, window: Window, *, is_rowwise: bool
) -> Array:
    """Applies a function at every vertical position of a window.

    Args:
      function: Maps the stacked rows at R positions, [size * C, R, W, N], to [K, R, W', N].
      maps: [C, H, W, N].
      window: The sliding window.
      is_rowwise: Whether to loop over positions (R = 1) instead of processing all at once.

    Returns:
      The results at all H' positions, [K, H', W', N].
    """
    if not is_rowwise:
        return function(windows.unfold_axis(maps, 1, window))
    read_window = _create_window_reader(maps, window)
    compute_row = jax.jit(lambda position: to_bits(function(read_window(position))))
    height = window.count_positions(maps.shape[1])
    channel_count, _, width, batch_size = compute_row.eval_shape(jnp.int32(0)).shape

    def write_row(position: Array, buffer: Array) -> Array:
        row = compute_row(position).reshape(channel_count, -1)
        start = position * width * batch_size
        return lax.dynamic_update_slice_in_dim(
            buffer, row, start, axis=1, allow_negative_indices=False
        )

    # The fill value is arbitrary. XLA would share a buffer of zeros between layers and copy it.
    buffer = jnp.full((channel_count, height * width * batch_size), to_bits(maps[0, 0, 0, 0]))
    outputs = from_bits(lax.fori_loop(0, height, write_row, buffer))
    return outputs.reshape(channel_count, height, width, batch_size)


def sum_windows(
    function: Callable[[Array, Array], Array],
    maps: Array,
    output_grad: Array,
    window: Window,
    *,
    is_rowwise: bool,
) -> Array:
    """Sums a function over every vertical position of a window.

    Args:
      function: Receives the stacked rows at R positions, [size * C, R, W, N], and the matching R
        rows of `output_grad`. Returns its sum over those positions.
      maps: [C, H, W, N].
      output_grad: [K, H', W', N], with one row per window position.
      window: The sliding window.
      is_rowwise: Whether to loop over positions (R = 1) instead of processing all at once.

    Returns:
      The sum over all H' positions.
    """
    if not is_rowwise:
        return function(windows.unfold_axis(maps, 1, window), output_grad)
    read_window = _create_window_reader(maps, window)
    read_grad_row = _create_window_reader(output_grad, windows.IDENTITY_WINDOW)

    @jax.jit
    def compute_term(position: Array) -> Array:
        return function(read_window(position), read_grad_row(position))

    def add_term(position: Array, total: Array) -> Array:
        return total + compute_term(position)

    zeros = jnp.zeros_like(compute_term.eval_shape(jnp.int32(0)))
    return lax.fori_loop(0, output_grad.shape[1], add_term, zeros)
