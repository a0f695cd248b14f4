"""Controls operator fusion in XLA's CPU compiler."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ssl_da.runtime.platform import is_cpu


def call_unfused[T](function: Callable[..., T], *operands: Any) -> T:
    """Calls a function so that its operands and results are materialized in memory on a CPU.

    Otherwise XLA fuses reshapes into loops that then do not vectorize, recomputes a producer in
    each consumer, and retains large float32 intermediates for the backward pass. On a CPU it
    removes `optimization_barrier` before fusion, but never fuses across a conditional.

    Args:
      function: A traceable function.
      *operands: Its arguments, as pytrees of arrays.

    Returns:
      `function(*operands)`.
    """
    if not is_cpu():
        return function(*operands)
    jitted_function = jax.jit(function)

    def create_zeros(*operands: Any) -> T:
        return jax.tree.map(jnp.zeros_like, jitted_function.eval_shape(*operands))

    # The barrier prevents constant folding of the predicate. The false branch never runs.
    predicate = lax.optimization_barrier(jnp.array(True))
    return lax.cond(predicate, jitted_function, create_zeros, *operands)


def to_bits(array: Array) -> Array:
    """Bitcasts bfloat16 to uint16, and returns other dtypes unchanged.

    XLA converts bfloat16 to float32 even to copy it, but copies integers directly.
    """
    return lax.bitcast_convert_type(array, jnp.uint16) if array.dtype == jnp.bfloat16 else array


def from_bits(array: Array) -> Array:
    """Inverts `to_bits`."""
    return lax.bitcast_convert_type(array, jnp.bfloat16) if array.dtype == jnp.uint16 else array
