"""Caffe's AlexNet, and the two context-free networks that apply it to a 3x3 grid of tiles."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import traverse_util
from jax import Array, lax

from ssl_da.models import conversion, layers
from ssl_da.models.layers import LayerContext
from ssl_da.models.network import Network

# Caffe's weights expect centred pixels on a scale of 0 to 255, where this is a standard deviation.
_INPUT_SCALE = 57.6
_CONV_INIT = nn.initializers.normal(0.01)
# The output channels, kernel size, padding and groups of each convolution.
_CONV_SPECS = ((96, 11, 0, 1), (256, 5, 2, 2), (384, 3, 1, 1), (384, 3, 1, 2), (256, 3, 1, 2))
_POOLED_STAGE_COUNT = 2
_HIDDEN_WIDTH = 4096
_CFN_TILE_WIDTH = 1024
_RESPONSE_NORM_SIZE = 5
_RESPONSE_NORM_ALPHA = 1e-4
_GRID_SIZE = 3
TILE_COUNT = _GRID_SIZE**2


def convert_caffe_weights(tensors: conversion.StateDict) -> conversion.Variables:
    """Converts the state dict of a PyTorch port of CaffeNet.

    Args:
      tensors: Tensors with names such as "features.conv1.weight" and "classifier.fc6.bias".

    Returns:
      The collection "params".
    """
    flat_variables = {}
    for name, tensor in tensors.items():
        *modules, leaf = conversion.parse_torch_name(name, conversion.WRAPPER_MODULES)
        layer_name = modules[-1] if modules else ""
        if leaf == "weight" and layer_name.startswith("conv"):
            leaf, tensor = "kernel", conversion.convert_conv_kernel(tensor)
        elif leaf == "weight" and layer_name.startswith("fc"):
            leaf, tensor = "kernel", tensor.T
        flat_variables["params", *modules, leaf] = tensor
    return traverse_util.unflatten_dict(flat_variables)


def _apply_max_pool(maps: Array) -> Array:
    """Pools 3x3 with stride 2 in Caffe's ceil mode. Zero padding requires non-negative maps."""
    padding = (0, 1 - maps.shape[1] % 2)
    return layers.max_pool(jnp.pad(maps, [(0, 0), padding, padding, (0, 0)]), size=3, stride=2)


def _normalize_local_response(maps: Array) -> Array:
    """Computes x / (1 + alpha * mean(x ** 2 over neighbouring channels)) ** 0.75."""
    channel_axis = layers.get_channel_axis()
    channel_count = layers.get_channel_count(maps)
    x = maps.astype(jnp.float32)
    radius = _RESPONSE_NORM_SIZE // 2
    padding = [(radius, radius) if axis == channel_axis else (0, 0) for axis in range(maps.ndim)]
    squares = jnp.pad(x * x, padding)
    window_sums = sum(
        lax.slice_in_dim(squares, offset, offset + channel_count, axis=channel_axis)
        for offset in range(_RESPONSE_NORM_SIZE)
    )
    inverse_root = lax.rsqrt(1 + _RESPONSE_NORM_ALPHA / _RESPONSE_NORM_SIZE * window_sums)
    return (x * inverse_root * jnp.sqrt(inverse_root)).astype(maps.dtype)


def _apply_convolutions(maps: Array, training: LayerContext | None, *, first_stride: int) -> Array:
    """Applies conv1 to conv5, each of which is one stage for the stage hook."""
    maps = (maps.astype(jnp.float32) * _INPUT_SCALE).astype(maps.dtype)
    for stage_index, (width, size, padding, groups) in enumerate(_CONV_SPECS):
        conv = layers.Conv(
            width,
            size,
            stride=first_stride if stage_index == 0 else 1,
            padding=padding,
            use_bias=True,
            groups=groups,
            kernel_init=_CONV_INIT,
            name=f"conv{stage_index + 1}",
        )
        maps = nn.relu(conv(maps))
        if stage_index < _POOLED_STAGE_COUNT:
            maps = _normalize_local_response(_apply_max_pool(maps))
        maps = layers.apply_stage_hook(maps, training, stage_index)
    return maps


def _apply_hidden_layer(
    features: Array, training: LayerContext | None, *, layer_number: int, width: int = _HIDDEN_WIDTH
) -> Array:
    """Applies the layer "fc<number>", a ReLU and, in training, dropout."""
    features = nn.relu(layers.Dense(width, name=f"fc{layer_number}")(features))
    return layers.dropout(features, training.keys, layer_number) if training else features


class AlexNet(Network):
    """Computes the 4,096 activations of fc7."""

    @nn.compact
    def convolve(self, maps: Array, training: LayerContext | None) -> Array:
        return _apply_convolutions(maps, training, first_stride=4)

    @nn.compact
    def summarize(self, maps: Array, training: LayerContext | None) -> Array:
        features = layers.flatten(_apply_max_pool(maps), channels_first=True)
        features = _apply_hidden_layer(features, training, layer_number=6)
        return _apply_hidden_layer(features, training, layer_number=7)


def _split_tiles(maps: Array) -> Array:
    """Stacks the jigsaw tiles on the batch axis: tile t of image n has the index t * N + n."""
    tile_size = maps.shape[1] // _GRID_SIZE
    margin = maps.shape[1] % _GRID_SIZE // 2
    spans = [slice(margin + i * tile_size, margin + (i + 1) * tile_size) for i in range(_GRID_SIZE)]
    tiles = [maps[:, rows, columns] for rows in spans for columns in spans]
    return jnp.concatenate(tiles, layers.get_batch_axis())


def _merge_tiles(tile_maps: Array) -> Array:
    """Inverts `_split_tiles`."""
    tiles = jnp.split(tile_maps, TILE_COUNT, layers.get_batch_axis())
    rows = [jnp.concatenate(tiles[i : i + _GRID_SIZE], 2) for i in range(0, TILE_COUNT, _GRID_SIZE)]
    return jnp.concatenate(rows, 1)


def _concatenate_tile_features(features: Array) -> Array:
    """Rearranges [TILE_COUNT * N, D] to [N, TILE_COUNT * D]."""
    return jnp.concatenate(jnp.split(features, TILE_COUNT), 1)


def _create_tile_context(training: LayerContext | None) -> LayerContext | None:
    """Splits each image's key into one key per tile, in the order of `_split_tiles`."""
    if not training:
        return None
    keys = jax.vmap(lambda key: jax.random.split(key, TILE_COUNT), out_axes=1)(training.keys)
    return dataclasses.replace(training, keys=keys.ravel())


class ContextFreeNetwork(Network):
    """Computes fc7 from separately encoded tiles: the CFN of Noroozi and Favaro, 2016."""

    @nn.compact
    def convolve(self, maps: Array, training: LayerContext | None) -> Array:
        # A stage hook expects one batch entry per image, so it is not applied to tiles.
        return _merge_tiles(_apply_convolutions(_split_tiles(maps), None, first_stride=2))

    @nn.compact
    def summarize(self, maps: Array, training: LayerContext | None) -> Array:
        features = layers.flatten(_apply_max_pool(_split_tiles(maps)), channels_first=True)
        tile_context = _create_tile_context(training)
        features = _apply_hidden_layer(
            features, tile_context, layer_number=6, width=_CFN_TILE_WIDTH
        )
        return _apply_hidden_layer(_concatenate_tile_features(features), training, layer_number=7)


class ClassificationContextFreeNetwork(ContextFreeNetwork):
    """Concatenates the fc7 activations of all tiles: the C-CFN of Bucci et al."""

    @nn.compact
    def summarize(self, maps: Array, training: LayerContext | None) -> Array:
        # Without the last pooling, 64-pixel tiles match the input size of AlexNet's fc6.
        features = layers.flatten(_split_tiles(maps), channels_first=True)
        tile_context = _create_tile_context(training)
        features = _apply_hidden_layer(features, tile_context, layer_number=6)
        features = _apply_hidden_layer(features, tile_context, layer_number=7)
        return _concatenate_tile_features(features)
