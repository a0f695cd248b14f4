"""The only module that calls `jax.pmap` and moves arrays to and from its devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import jax_utils
from jax import Array, lax

from ssl_da.runtime import distributed
from ssl_da.runtime.platform import is_cpu

AXIS_NAME = "batch"


def pmap(function: Callable[..., Any], donate_argnums: tuple[int, ...] = ()) -> Callable[..., Any]:
    """Compiles `function` for all devices, over the axis `AXIS_NAME`.

    Args:
      function: The per-device function.
      donate_argnums: The arguments to donate on an accelerator. On a CPU, XLA copies a donated
        array before updating it, which is slower than not donating.

    Returns:
      A function whose arguments have a leading device axis, from `replicate`, `shard`
      or `add_device_axis`.
    """
    cpu_function = jax.pmap(function, axis_name=AXIS_NAME)
    if not donate_argnums:
        return cpu_function
    donating_function = jax.pmap(function, axis_name=AXIS_NAME, donate_argnums=donate_argnums)
    return lambda *args: cpu_function(*args) if is_cpu() else donating_function(*args)


def replicate[T](tree: T) -> T:
    """Copies a pytree to every local device, adding a leading device axis."""
    # The same axis name as pmap's outputs gives the same sharding, which avoids a second trace.
    return jax_utils.replicate(tree, axis_name=AXIS_NAME)


def unreplicate[T](tree: T) -> T:
    """Copies the first device's replica to the host. The copy stays valid after donation."""
    replicas = jax.device_get(jax.tree.map(lambda leaf: leaf.addressable_data(0), tree))
    return jax.tree.map(lambda leaf: np.array(leaf[0]), replicas)


@functools.cache
def _get_local_sharding() -> jax.NamedSharding:
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (AXIS_NAME,))
    return jax.NamedSharding(mesh, jax.P(AXIS_NAME))


def add_device_axis(rows: np.ndarray) -> np.ndarray:
    """Reshapes this host's rows [N, ...] to [local devices, N / local devices, ...].

    A pmapped function transfers such a host array itself, which for small arrays is faster than
    `shard`.
    """
    return rows.reshape(jax.local_device_count(), -1, *rows.shape[1:])


def shard(rows: np.ndarray) -> Array:
    """Transfers this host's rows [N, ...] to its devices, in the shape of `add_device_axis`."""
    shards = jax.device_put(add_device_axis(rows), _get_local_sharding())
    # A CPU call with pending inputs runs on another thread, outside the heap of `allocator`.
    return shards.block_until_ready() if is_cpu() else shards


def unshard(tree: Any) -> Any:
    """Concatenates the rows of all devices and hosts: [devices, N, ...] to NumPy [total N, ...]."""

    def gather_rows(leaf: Array) -> np.ndarray:
        local_rows = np.asarray(leaf).reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:])
        return distributed.all_gather_rows(local_rows)

    return jax.tree.map(gather_rows, tree)


def interleave_batches(batches: np.ndarray) -> np.ndarray:
    """Orders several batches so that `shard` gives each device an equal part of each.

    Args:
      batches: [group_count, N].

    Returns:
      This host's part, [group_count * N / host count].
    """
    by_device = batches.reshape(len(batches), jax.device_count(), -1).swapaxes(0, 1)
    return distributed.get_local_rows(by_device.ravel())


def get_global_positions(example_count: int, group_count: int, axis_name: str | None) -> Array:
    """Computes the positions that this device's examples had before `interleave_batches`.

    Args:
      example_count: The number of examples on this device.
      group_count: The number of batches that were interleaved.
      axis_name: The device axis, or None outside `pmap`.

    Returns:
      int32 [example_count], indices into the concatenated global batches.
    """
    device_count = lax.axis_size(axis_name) if axis_name else 1
    device_index = lax.axis_index(axis_name) if axis_name else 0
    positions = jnp.arange(example_count * device_count).reshape(group_count, device_count, -1)
    return positions[:, device_index].ravel()
