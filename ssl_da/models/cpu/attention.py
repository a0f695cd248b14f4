"""Attention as two batched matrix products, with operands in the layout of XLA's fast kernel."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from ssl_da.runtime.fusion import call_unfused

_matmul_float32 = functools.partial(jnp.matmul, preferred_element_type=jnp.float32)
_SWAP_TOKENS_AND_HEADS = (0, 2, 1, 3)
_TOKENS_LAST = (0, 2, 3, 1)


def _transpose_unfused(array: Array, axes: tuple[int, ...]) -> Array:
    return call_unfused(lambda array: array.transpose(axes), array)


def compute_attention(queries: Array, keys: Array, values: Array) -> Array:
    """Implements `layers.compute_attention`."""
    head_width = keys.shape[3]
    queries = _transpose_unfused(queries, _SWAP_TOKENS_AND_HEADS)
    scores = _matmul_float32(queries, _transpose_unfused(keys, _TOKENS_LAST))
    weights = jax.nn.softmax(scores * head_width**-0.5).astype(values.dtype)
    outputs = _matmul_float32(weights, _transpose_unfused(values, _SWAP_TOKENS_AND_HEADS))
    return _transpose_unfused(outputs.astype(values.dtype), _SWAP_TOKENS_AND_HEADS)
