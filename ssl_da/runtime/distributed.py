"""Multi-host initialization, and host-level collectives for use between training steps.

Every host must call the collectives in the same order. On a single host they do not communicate.
"""

import contextlib
import functools
import json
import logging
import os
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from ssl_da.errors import UserError
from ssl_da.runtime.environment import is_flag_set

_MIN_MESSAGE_BYTES = 4096


class _PropagatedError(UserError):
    """Marks an error that every host has already received."""


@functools.cache
def initialize() -> None:
    """Connects to the cluster that the environment variables specify, if any.

    Cluster auto-detection runs only if SSL_DA_DETECT_CLUSTER is set. Hosts other than the primary
    then log only errors.

    Raises:
      UserError: If JAX_COORDINATOR_ADDRESS is set without a valid JAX_NUM_PROCESSES and
        JAX_PROCESS_ID, or SSL_DA_DETECT_CLUSTER is set outside a cluster.
    """
    address = os.environ.get("JAX_COORDINATOR_ADDRESS", "")
    should_detect_cluster = is_flag_set("SSL_DA_DETECT_CLUSTER")
    if (address or should_detect_cluster) and not jax.distributed.is_initialized():
        # The service would replace the SIGTERM handler that saves a checkpoint.
        jax.config.update("jax_enable_preemption_service", False)
        if should_detect_cluster:
            _connect_to_detected_cluster()
        else:
            _connect_to_coordinator(address)
    if jax.distributed.is_initialized() and not is_primary():
        logging.getLogger("ssl_da").setLevel(logging.ERROR)


def _owns_all_visible_gpus() -> bool:
    """Returns whether the scheduler runs one process on this node, or bound it to one GPU."""
    environment = os.environ
    visible_gpus = environment.get("CUDA_VISIBLE_DEVICES") or environment.get(
        "ROCR_VISIBLE_DEVICES"
    )
    if visible_gpus and "," not in visible_gpus:
        return True
    # Under mpirun, Slurm's variables describe Open MPI's daemons, and JAX ignores them too.
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in environment:
        return environment["OMPI_COMM_WORLD_LOCAL_SIZE"] == "1"
    task_count = environment.get("SLURM_NTASKS")
    return task_count is not None and task_count == environment.get("SLURM_STEP_NUM_NODES")


def _connect_to_detected_cluster() -> None:
    # With `local_device_ids=None`, JAX reads JAX_LOCAL_DEVICE_IDS, or else restricts the process
    # to the GPU whose index is its rank within the node. An empty list disables both.
    use_all_gpus = _owns_all_visible_gpus() and not os.environ.get("JAX_LOCAL_DEVICE_IDS")
    try:
        jax.distributed.initialize(local_device_ids=[] if use_all_gpus else None)
    except ValueError as error:
        raise UserError(
            f"SSL_DA_DETECT_CLUSTER is set, but JAX detected no valid cluster: {error} Start the "
            "command with srun or mpirun, or unset SSL_DA_DETECT_CLUSTER."
        ) from error


def _connect_to_coordinator(address: str) -> None:
    process_count = os.environ.get("JAX_NUM_PROCESSES", "")
    process_index = os.environ.get("JAX_PROCESS_ID", "")
    if not (
        process_count.isdecimal()
        and process_index.isdecimal()
        and int(process_index) < int(process_count)
    ):
        raise UserError(
            "JAX_COORDINATOR_ADDRESS is set, so JAX_NUM_PROCESSES must be the number of hosts and "
            "JAX_PROCESS_ID the zero-based index of this host; "
            f"got JAX_NUM_PROCESSES={process_count!r} and JAX_PROCESS_ID={process_index!r}."
        )
    # By default the coordinator listens on every network interface.
    is_loopback = address.startswith(("127.", "localhost:"))
    jax.distributed.initialize(
        coordinator_address=address,
        num_processes=int(process_count),
        process_id=int(process_index),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address if is_loopback else None,
    )


def is_primary() -> bool:
    """Returns whether this host has process index 0."""
    return jax.process_index() == 0


def get_local_rows(rows: np.ndarray) -> np.ndarray:
    """Returns this host's contiguous shard of `rows`. `all_gather_rows` is the inverse."""
    return np.array_split(rows, jax.process_count())[jax.process_index()]


def _all_gather_ragged(
    rows: np.ndarray, lengths: list[int], padded_length: int
) -> list[np.ndarray]:
    """Gathers arrays whose first axes have `lengths`, by padding them to a common length."""
    padding = [(0, padded_length - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    shards = multihost_utils.process_allgather(np.pad(rows, padding))
    return [shard[:length] for shard, length in zip(shards, lengths, strict=True)]


def _all_gather_messages(message: dict[str, Any]) -> list[dict[str, Any]]:
    payload = np.frombuffer(json.dumps(message).encode(), np.uint8)
    lengths = multihost_utils.process_allgather(np.int32(len(payload))).tolist()
    # Each distinct length is compiled separately, so pad to a power of two.
    padded_length = max(_MIN_MESSAGE_BYTES, 1 << max(lengths).bit_length())
    payloads = _all_gather_ragged(payload, lengths, padded_length)
    return [json.loads(host_payload.tobytes()) for host_payload in payloads]


def all_gather_values[T](value: T) -> list[T]:
    """Gathers one value from every host.

    Args:
      value: A JSON-serializable value.

    Returns:
      The values of all hosts, by process index.

    Raises:
      UserError: If another host has failed inside `propagate_errors`.
    """
    if jax.process_count() == 1:
        return [value]
    messages = _all_gather_messages({"value": value})
    for host_index, message in enumerate(messages):
        if "error" in message:
            raise _PropagatedError(f"Host {host_index}: {message['error']}")
    return [message["value"] for message in messages]


@contextlib.contextmanager
def propagate_errors() -> Generator[None]:
    """Sends a `UserError` or `OSError` to the other hosts, and re-raises it.

    They raise it from their next collective, instead of blocking indefinitely.
    """
    try:
        yield
    except (UserError, OSError) as error:
        if jax.process_count() > 1 and not isinstance(error, _PropagatedError):
            _all_gather_messages({"error": str(error)})
        raise


def all_gather_rows(rows: np.ndarray) -> np.ndarray:
    """Concatenates the rows of all hosts, by process index. Row counts may differ."""
    lengths = all_gather_values(len(rows))
    if len(lengths) == 1:
        return rows
    return np.concatenate(_all_gather_ragged(rows, lengths, max(lengths)))


def run_on_primary[T](function: Callable[[], T]) -> T:
    """Calls `function` on the primary host, and returns its JSON-serializable result on all."""
    result: Any = function() if is_primary() else None
    return all_gather_values(result)[0]


def broadcast_from_primary[T](function: Callable[[], T], template: T) -> T:
    """Computes a pytree of arrays on the primary host, and broadcasts it.

    Args:
      function: Returns the pytree. It is called only on the primary host.
      template: Arrays with the structure, shapes and dtypes of the result.

    Returns:
      The result of `function`, on every host.
    """
    tree = function() if is_primary() else template
    # Raises any error of `function` on the other hosts before they enter the broadcast.
    all_gather_values(None)
    if jax.process_count() == 1:
        return tree
    return multihost_utils.broadcast_one_to_all(tree)
