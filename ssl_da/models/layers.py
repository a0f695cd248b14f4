"""Platform-independent layers for backbones.

The layers operate on "maps": feature maps in the platform's layout, which is [N, H, W, C] on
accelerators and [C, H, W, N] on CPUs. A backbone receives maps and ends with `average_pool` or
`flatten`. Parameters are float32, with the same names and shapes on every platform.
"""

import dataclasses
from collections.abc import Callable, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.typing import Initializer
from jax import Array

from ssl_da.models import cpu, standard
from ssl_da.runtime.platform import is_cpu

_HE_NORMAL = nn.initializers.he_normal()
# The CPU convolution processes one row of all images at a time; longer rows exceed the cache.
_MAX_CPU_ROW_PIXELS = 16384


@dataclasses.dataclass(frozen=True)
class LayerContext:
    """Holds the inputs that layers need in a training pass. Evaluation passes None instead.

    Attributes:
      keys: One PRNG key per image, [N].
      group_count: The number of equal, contiguous groups in the batch. BatchNorm computes
        separate statistics for each.
      axis_name: The device axis to reduce over, or None for a single device.
      stage_hook: Called as `stage_hook(stage_index, maps)` after each stage; returns the new maps.
    """

    keys: Array
    group_count: int = 1
    axis_name: str | None = None
    stage_hook: Callable[[int, Array], Array] | None = None


def apply_stage_hook(maps: Array, training: LayerContext | None, stage_index: int) -> Array:
    """Passes the output of a backbone stage through `training.stage_hook`.

    Args:
      maps: The output of the stage, with one batch entry per image.
      training: The context of a training pass, or None for evaluation.
      stage_index: The zero-based index of the stage.

    Returns:
      The result of the hook, or `maps` in evaluation or if no hook is set.
    """
    if training is None or training.stage_hook is None:
        return maps
    return training.stage_hook(stage_index, maps)


def get_platform_ops() -> ModuleType:
    """Returns the module that implements the primitive operations: `cpu` or `standard`."""
    return cpu if is_cpu() else standard


def can_share_forward_pass(shapes: Sequence[tuple[int, ...]]) -> bool:
    """Returns whether batches of these shapes [N, H, W, C] run faster when concatenated."""
    if len({shape[1:] for shape in shapes}) != 1:
        return False
    row_pixels = sum(batch_size * width for batch_size, _, width, _ in shapes)
    return not is_cpu() or row_pixels <= _MAX_CPU_ROW_PIXELS


def get_channel_axis() -> int:
    """Returns the channel axis of maps: 0 on CPUs and 3 elsewhere."""
    return get_platform_ops().CHANNEL_AXIS


def get_batch_axis() -> int:
    """Returns the batch axis of maps: 3 on CPUs and 0 elsewhere."""
    return 3 - get_channel_axis()


def get_channel_count(maps: Array) -> int:
    """Returns the number of channels of `maps`."""
    return maps.shape[get_channel_axis()]


def from_images(images: Array) -> Array:
    """Converts [N, H, W, C] to maps, in which axes 1 and 2 are still the height and width."""
    return get_platform_ops().from_nhwc(images)


def to_images(maps: Array) -> Array:
    """Converts maps to [N, H, W, C]."""
    return get_platform_ops().to_nhwc(maps)


def broadcast_per_channel(values: Array) -> Array:
    """Reshapes a vector [C] to broadcast against maps."""
    return jnp.expand_dims(values, [axis for axis in range(4) if axis != get_channel_axis()])


def average_pool(maps: Array) -> Array:
    """Averages maps over the height and width, to float32 features [N, C]."""
    return flatten(maps.mean((1, 2), dtype=jnp.float32, keepdims=True))


def flatten(maps: Array, *, channels_first: bool = False) -> Array:
    """Flattens maps to one vector per image.

    Args:
      maps: Feature maps in the platform's layout.
      channels_first: Whether to use PyTorch's element order (C, H, W) instead of (H, W, C).

    Returns:
      Features [N, H * W * C].
    """
    images = to_images(maps)
    if channels_first:
        images = jnp.moveaxis(images, 3, 1)
    return images.reshape(len(images), -1)


def max_pool(maps: Array, size: int, stride: int, padding: int = 0) -> Array:
    """Takes the maximum over square windows.

    Args:
      maps: Feature maps in the platform's layout.
      size: The height and width of the window.
      stride: The step between windows.
      padding: The number of pixels of negative infinity added on each side.

    Returns:
      The pooled maps, in the input's dtype.
    """
    return get_platform_ops().max_pool(maps, size, stride, padding)


def matmul(inputs: Array, kernel: Array) -> Array:
    """Multiplies `inputs` [N, I] by a float32 `kernel` [I, O], in the dtype of `inputs`."""
    return get_platform_ops().matmul(inputs, kernel)


def compute_attention(queries: Array, keys: Array, values: Array) -> Array:
    """Computes scaled dot-product attention, with a float32 softmax.

    Args:
      queries: [N, tokens, heads, head_width].
      keys: The same shape.
      values: The same shape.

    Returns:
      An array with the shape and dtype of `values`.
    """
    return get_platform_ops().compute_attention(queries, keys, values)


def dropout(inputs: Array, keys: Array, layer_index: int, rate: float = 0.5) -> Array:
    """Applies dropout with a mask that is independent of the number of devices.

    Args:
      inputs: Activations [N, ...].
      keys: One PRNG key per row, [N].
      layer_index: Folded into the keys, so that each layer has its own mask.
      rate: The probability of zeroing an element.

    Returns:
      The masked activations, divided by `1 - rate`.
    """

    def sample_mask(key: Array) -> Array:
        layer_key = jax.random.fold_in(key, layer_index)
        return jax.random.bernoulli(layer_key, 1 - rate, inputs.shape[1:])

    return jnp.where(jax.vmap(sample_mask)(keys), inputs / (1 - rate), 0)


class Conv(nn.Module):
    """Convolves maps with a square kernel, in the input's dtype.

    Attributes:
      features: The number of output channels.
      size: The height and width of the kernel.
      stride: The step between kernel positions.
      padding: The number of zero pixels added on each side.
      use_bias: Whether to add a bias.
      groups: The number of channel groups that are convolved separately.
      kernel_init: The initializer of the kernel [size, size, C / groups, features].
    """

    features: int
    size: int
    stride: int = 1
    padding: int = 0
    use_bias: bool = False
    groups: int = 1
    kernel_init: Initializer = _HE_NORMAL

    @nn.compact
    def __call__(self, maps: Array) -> Array:
        kernel_shape = (self.size, self.size, get_channel_count(maps) // self.groups, self.features)
        kernel = self.param("kernel", self.kernel_init, kernel_shape)
        group_kernels = jnp.split(kernel, self.groups, axis=3)
        group_inputs = jnp.split(maps, self.groups, get_channel_axis())
        group_outputs = [
            get_platform_ops().conv(inputs, group_kernel, self.stride, self.padding)
            for inputs, group_kernel in zip(group_inputs, group_kernels, strict=True)
        ]
        maps = jnp.concatenate(group_outputs, get_channel_axis())
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, (self.features,))
            maps = (maps + broadcast_per_channel(bias)).astype(maps.dtype)
        return maps


class Dense(nn.Module):
    """Applies a linear layer to [N, I], in the input's dtype.

    Attributes:
      features: The number of outputs.
      kernel_init: The kernel initializer; the bias is then initialized to zero. If None, both are
        uniform in +-1/sqrt(I), as in PyTorch.
    """

    features: int
    kernel_init: Initializer | None = None

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        input_width = inputs.shape[-1]
        default_init = create_torch_initializer(input_width)
        bias_init = nn.initializers.zeros if self.kernel_init else default_init
        kernel_init = self.kernel_init or default_init
        kernel = self.param("kernel", kernel_init, (input_width, self.features))
        bias = self.param("bias", bias_init, (self.features,))
        return (matmul(inputs, kernel) + bias).astype(inputs.dtype)


def create_torch_initializer(fan_in: int) -> Callable[..., Array]:
    """Returns PyTorch's default initializer for linear layers: uniform in +-1/sqrt(fan_in)."""

    def sample_uniform(key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, shape, minval=-1) / fan_in**0.5

    return sample_uniform
