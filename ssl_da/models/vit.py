"""The vision transformer of DINOv2 (Oquab et al., 2024)."""

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import traverse_util
from jax import Array, lax

from ssl_da.models import conversion, layers
from ssl_da.models.network import Network

_WEIGHT_INIT = nn.initializers.normal(0.02)
_DINOV2_CONTAINERS = conversion.WRAPPER_MODULES | {
    "attention",
    "embeddings",
    "mlp",
    "output",
    "patch_embeddings",
}
_DINOV2_DENSE_LAYERS = ("query", "key", "value", "dense", "fc1", "fc2")
_DINOV2_NORM_LAYERS = ("norm1", "norm2", "layernorm")


def convert_dinov2_weights(tensors: conversion.StateDict) -> conversion.Variables:
    """Converts the state dict of a `transformers.Dinov2Model`.

    Args:
      tensors: Tensors with names such as "encoder.layer.0.mlp.fc1.weight".

    Returns:
      The collection "params", without the mask token, which only pretraining uses.
    """
    flat_variables = {}
    for name, tensor in tensors.items():
        name = name.replace("layer_scale", "scale").removesuffix(".lambda1")
        *modules, leaf = conversion.parse_torch_name(name, _DINOV2_CONTAINERS)
        layer_name = modules[-1] if modules else ""
        if leaf == "mask_token":
            continue
        if leaf == "weight" and layer_name == "projection":
            leaf, tensor = "kernel", conversion.convert_conv_kernel(tensor)
        elif leaf == "weight" and layer_name in _DINOV2_DENSE_LAYERS:
            leaf, tensor = "kernel", tensor.T
        elif leaf == "weight" and layer_name in _DINOV2_NORM_LAYERS:
            leaf = "scale"
        flat_variables["params", *modules, leaf] = tensor
    return traverse_util.unflatten_dict(flat_variables)


def _create_bicubic_matrix(input_size: int, output_size: int) -> np.ndarray:
    """Returns PyTorch's bicubic resampling as [output, input]. `jax.image` uses another kernel."""
    centres = (np.arange(output_size)[:, None] + 0.5) * input_size / output_size - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    # Keys' cubic convolution kernel with a = -0.75, at the distance t.
    t = np.abs(taps - centres)
    weights = np.where(t <= 1, (1.25 * t - 2.25) * t * t + 1, -0.75 * (t - 1) * (t - 2) ** 2)
    one_hot_taps = np.eye(input_size)[taps.clip(0, input_size - 1).astype(int)]
    return np.einsum("ot,oti->oi", weights, one_hot_taps)


class TransformerBlock(nn.Module):
    """Applies pre-norm self-attention and an MLP, each with LayerScale and a residual connection.

    Attributes:
      batch_size: The number of images, N.
      num_heads: The number of attention heads.
      mlp_width: The hidden width of the MLP.
      epsilon: The epsilon of layer normalization.
      dtype: The compute dtype. The residual stream stays float32.
    """

    batch_size: int
    num_heads: int
    mlp_width: int
    epsilon: float
    dtype: jnp.dtype

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        """Transforms the float32 tokens of all images, [N * T, D]."""
        width = tokens.shape[1]

        def apply_norm(name: str, inputs: Array) -> Array:
            return nn.LayerNorm(epsilon=self.epsilon, dtype=self.dtype, name=name)(inputs)

        def apply_dense(name: str, inputs: Array, features: int = width) -> Array:
            return layers.Dense(features, _WEIGHT_INIT, name=name)(inputs)

        normalized = apply_norm("norm1", tokens)
        head_shape = (self.batch_size, -1, self.num_heads, width // self.num_heads)
        queries, keys, values = (
            apply_dense(name, normalized).reshape(head_shape) for name in ("query", "key", "value")
        )
        attended = layers.compute_attention(queries, keys, values)
        attention_scale = self.param("scale1", nn.initializers.ones, (width,))
        tokens += attention_scale * apply_dense("dense", attended.reshape(tokens.shape))

        hidden = apply_dense("fc1", apply_norm("norm2", tokens), self.mlp_width)
        hidden = nn.gelu(hidden.astype(jnp.float32), approximate=False).astype(self.dtype)
        mlp_scale = self.param("scale2", nn.initializers.ones, (width,))
        return tokens + mlp_scale * apply_dense("fc2", hidden)


class Dinov2(Network):
    """Concatenates the class token and the mean patch token, as DINOv2's linear classifier does.

    The defaults are those of ViT-S/14. There are `2 * width` features.

    Attributes:
      patch_size: The height and width of a patch, in pixels.
      trained_grid_size: The patches per side that the position embeddings were trained for. They
        are resampled to the input's grid.
      width: The token dimension.
      depth: The number of transformer blocks.
      num_heads: The number of attention heads. It must divide `width`.
      mlp_width: The hidden width of each block's MLP.
      epsilon: The epsilon of layer normalization.
    """

    patch_size: int = 14
    trained_grid_size: int = 37
    width: int = 384
    depth: int = 12
    num_heads: int = 6
    mlp_width: int = 1536
    epsilon: float = 1e-6

    @nn.compact
    def convolve(self, maps: Array, training: layers.LayerContext | None) -> Array:
        projection = layers.Conv(
            self.width, self.patch_size, stride=self.patch_size, use_bias=True, name="projection"
        )
        patches = layers.to_images(projection(maps))
        batch_size, grid_size = patches.shape[:2]
        tokens = self._create_tokens(patches).reshape(-1, self.width)
        for index in range(self.depth):
            block = TransformerBlock(
                batch_size=batch_size,
                num_heads=self.num_heads,
                mlp_width=self.mlp_width,
                epsilon=self.epsilon,
                dtype=maps.dtype,
                name=f"layer_{index}",
            )
            tokens = block(tokens)
        tokens = nn.LayerNorm(epsilon=self.epsilon, name="layernorm")(tokens)
        tokens = tokens.reshape(batch_size, -1, self.width)
        patch_tokens = tokens[:, 1:].reshape(batch_size, grid_size, grid_size, -1)
        # Repeated at every position, the class token is unchanged by average pooling.
        class_tokens = jnp.broadcast_to(tokens[:, :1, None], patch_tokens.shape)
        return layers.from_images(jnp.concatenate([class_tokens, patch_tokens], -1))

    def summarize(self, maps: Array, training: layers.LayerContext | None) -> Array:
        return layers.average_pool(maps)

    @nn.nowrap
    def _create_tokens(self, patches: Array) -> Array:
        """Prepends the class token to patches [N, G, G, D] and adds the position embeddings."""
        batch_size, grid_size = patches.shape[:2]
        trained_size = self.trained_grid_size
        class_token = self.param("cls_token", _WEIGHT_INIT, (1, 1, self.width))
        embeddings = self.param(
            "position_embeddings", _WEIGHT_INIT, (1, 1 + trained_size**2, self.width)
        )
        grid_embeddings = embeddings[0, 1:].reshape(trained_size, trained_size, -1)
        resampling = _create_bicubic_matrix(trained_size, grid_size)
        patches += jnp.einsum(
            "ah,bw,hwd->abd",
            resampling,
            resampling,
            grid_embeddings,
            precision=lax.Precision.HIGHEST,
        )
        class_token = jnp.broadcast_to(class_token + embeddings[:, :1], (batch_size, 1, self.width))
        return jnp.concatenate([class_token, patches.reshape(batch_size, -1, self.width)], 1)
