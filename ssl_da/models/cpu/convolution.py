"""Convolution of [C, H, W, N] maps as matrix products.

The input rows under the kernel are stacked as channels. If the convolution preserves the spatial
size, one product applies all kernel columns, and its results are shifted and summed. Otherwise the
columns are unfolded too. K is the number of output channels.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from ssl_da.models.cpu import rows, windows, winograd
from ssl_da.models.cpu.windows import Window
from ssl_da.runtime.fusion import call_unfused

# With fewer pixels per row, the time of a product is dominated by reading the kernel.
_MIN_ROW_PIXELS = 200
# Each row rewrites the whole gradient accumulator, so a row must be this many times larger.
_MIN_ROW_TO_ACCUMULATOR_RATIO = 4


def _matmul_float32(left: Array, right: Array, *, transpose_right: bool = False) -> Array:
    """Multiplies matrices. XLA selects its fast bfloat16 kernel only for a float32 result."""
    contracting_axes = ((1,), (1 if transpose_right else 0,))
    dimension_numbers = (contracting_axes, ((), ()))
    return lax.dot_general(left, right, dimension_numbers, preferred_element_type=jnp.float32)


def _flatten_pixels(maps: Array) -> Array:
    return maps.reshape(len(maps), -1)


def _preserves_size(window: Window) -> bool:
    return window.stride == 1 and window.size == 2 * window.padding + 1


def _get_column_shifts(window: Window, batch_size: int) -> list[int]:
    """Returns the offset of each kernel column within a flattened row [W * N]."""
    return [(column - window.padding) * batch_size for column in range(window.size)]


def _apply_kernel_matrix(maps: Array, matrix: Array, window: Window) -> Array:
    """Convolves with [(column, K), (row, C)] if size-preserving, else [K, (column, row, C)]."""
    width, batch_size = maps.shape[2:]
    output_channels = len(matrix) // window.size if _preserves_size(window) else len(matrix)
    is_rowwise = window.count_positions(width) * batch_size >= _MIN_ROW_PIXELS

    def convolve_rows(stacked_rows: Array) -> Array:
        if _preserves_size(window):
            products = _matmul_float32(matrix, _flatten_pixels(stacked_rows))
            products = products.reshape(window.size, -1, width * batch_size)
            outputs = windows.sum_shifted(products, _get_column_shifts(window, batch_size))
        else:
            patches = windows.unfold_axis(stacked_rows, 2, window)
            outputs = _matmul_float32(matrix, _flatten_pixels(patches))
        outputs = outputs.astype(maps.dtype)
        if not is_rowwise:  # The loop over rows is already a fusion boundary.
            outputs = call_unfused(lambda outputs: outputs, outputs)
        return outputs.reshape(output_channels, stacked_rows.shape[1], -1, batch_size)

    return rows.map_windows(convolve_rows, maps, window, is_rowwise=is_rowwise)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _compute_output(maps: Array, kernel: Array, stride: int, padding: int) -> Array:
    size, _, input_channels, output_channels = kernel.shape
    window = Window(size, stride, padding)
    if _preserves_size(window):
        matrix = kernel.swapaxes(1, 2).reshape(size * input_channels, -1)
    else:
        matrix = kernel.swapaxes(0, 1).reshape(-1, output_channels)
    # Only an unfused float32 matrix has a fast transpose; a fused one compiles to a scalar loop.
    matrix = call_unfused(jnp.transpose, matrix).astype(maps.dtype)
    return _apply_kernel_matrix(maps, matrix, window)


def _compute_kernel_gradient(maps: Array, output_grad: Array, window: Window) -> Array:
    size, input_channels = window.size, len(maps)
    output_channels, _, width, batch_size = output_grad.shape
    row_pixels = width * batch_size

    def correlate_rows(stacked_rows: Array, grad_rows: Array) -> Array:
        if not _preserves_size(window):
            stacked_rows = windows.unfold_axis(stacked_rows, 2, window)
        elif size > 1:
            shifts = _get_column_shifts(window, batch_size)[::-1]
            stack_shifted = functools.partial(windows.stack_shifted, shifts=shifts)
            grad_rows = call_unfused(stack_shifted, grad_rows.reshape(-1, row_pixels))
            grad_rows = grad_rows.reshape(size * output_channels, -1)
        return _matmul_float32(
            _flatten_pixels(stacked_rows), _flatten_pixels(grad_rows), transpose_right=True
        )

    accumulator_width = size * min(input_channels, output_channels)
    min_row_pixels = max(_MIN_ROW_PIXELS, _MIN_ROW_TO_ACCUMULATOR_RATIO * accumulator_width)
    gradient = rows.sum_windows(
        correlate_rows, maps, output_grad, window, is_rowwise=row_pixels >= min_row_pixels
    )
    if _preserves_size(window):
        return gradient.reshape(size, input_channels, size, output_channels).swapaxes(1, 2)
    return gradient.reshape(size, size, input_channels, output_channels).swapaxes(0, 1)


def _compute_input_gradient(
    maps: Array, kernel: Array, output_grad: Array, window: Window
) -> Array:
    input_channels, output_channels = kernel.shape[2:]
    if _preserves_size(window):
        flipped_kernel = kernel[::-1, ::-1].astype(maps.dtype).transpose(1, 2, 0, 3)
        matrix = flipped_kernel.reshape(window.size * input_channels, -1)
        return _apply_kernel_matrix(output_grad, matrix, window)

    def fold_patches(patch_grads: Array) -> Array:
        return windows.overlap_add(list(patch_grads), maps.shape, window).astype(maps.dtype)

    matrix = kernel.reshape(-1, output_channels).astype(maps.dtype)
    patch_grads = _matmul_float32(matrix, _flatten_pixels(output_grad))
    patch_grads = patch_grads.reshape(-1, input_channels, *output_grad.shape[1:])
    return call_unfused(fold_patches, patch_grads)


def _conv_forward(
    maps: Array, kernel: Array, stride: int, padding: int
) -> tuple[Array, tuple[Array, Array]]:
    return _compute_output(maps, kernel, stride, padding), (maps, kernel)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _conv_backward(
    stride: int, padding: int, residuals: tuple[Array, Array], output_grad: Array
) -> tuple[Array, Array]:
    maps, kernel = residuals
    window = Window(len(kernel), stride, padding)
    input_grad = _compute_input_gradient(maps, kernel, output_grad, window)
    return input_grad, _compute_kernel_gradient(maps, output_grad, window)


_convolve_directly = jax.custom_vjp(_compute_output, nondiff_argnums=(2, 3))
_convolve_directly.defvjp(_conv_forward, _conv_backward)


def conv(maps: Array, kernel: Array, stride: int, padding: int) -> Array:
    """Convolves maps with a square kernel, by Winograd's algorithm where that is faster.

    Args:
      maps: [C, H, W, N].
      kernel: Float32 [size, size, C, K].
      stride: The step between kernel positions.
      padding: The number of zero pixels added on each side.

    Returns:
      [K, H', W', N], in the dtype of `maps`.
    """
    if winograd.is_applicable(maps, kernel, stride, padding):
        return winograd.conv(maps, kernel, padding)
    return _convolve_directly(maps, kernel, stride, padding)


# Automatic differentiation would compute the kernel's gradient transposed and then copy it.
@jax.custom_vjp
def matmul(inputs: Array, kernel: Array) -> Array:
    """Multiplies `inputs` [N, I] by a float32 `kernel` [I, O], in the dtype of `inputs`."""
    return _matmul_float32(inputs, kernel.astype(inputs.dtype)).astype(inputs.dtype)


def _matmul_forward(inputs: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return matmul(inputs, kernel), (inputs, kernel)


def _matmul_backward(residuals: tuple[Array, Array], output_grad: Array) -> tuple[Array, Array]:
    inputs, kernel = residuals
    input_grad = _matmul_float32(output_grad, kernel.astype(inputs.dtype), transpose_right=True)
    return input_grad.astype(inputs.dtype), call_unfused(_matmul_float32, inputs.T, output_grad)


matmul.defvjp(_matmul_forward, _matmul_backward)
