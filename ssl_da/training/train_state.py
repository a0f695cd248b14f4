"""The train state, and its creation from random weights, pretrained weights or a checkpoint."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct, traverse_util
from jax import Array

from ssl_da.data.batch import Batch, LabelledBatch
from ssl_da.objectives.hooks import WeightAveraging
from ssl_da.objectives.method import CLASSIFIER_SCOPE, Method, StreamSpec
from ssl_da.objectives.term import Metrics
from ssl_da.runtime import distributed, parallel
from ssl_da.storage.run_store import RunStore
from ssl_da.storage.weights import AVERAGED_COLLECTION
from ssl_da.training.optimizer import Hyperparameters, Optimizer
from ssl_da.training.pretrained_weights import PretrainedWeights
from ssl_da.utils.trees import Variables, create_host_zeros, get_submodule_variables

# Step i uses the key `fold_in(seed, i)`, so initialization uses the largest value.
_INIT_KEY_INDEX = 2**32 - 1


@struct.dataclass(kw_only=True)
class TrainState:
    """The state that the train step updates.

    Attributes:
      step: The number of completed steps, int32.
      variables: The method's variables.
      optimizer_state: The Optax state.
      metrics: Each device's metric totals since they were last logged.
    """

    step: Any
    variables: Variables
    optimizer_state: Any
    metrics: Metrics


def _create_dummy_batch(method: Method, stream: StreamSpec) -> Batch:
    inputs = method.encoder.create_dummy_inputs(stream.group_count)
    zeros = jnp.zeros(stream.group_count, jnp.int32)
    if stream.is_labelled:
        return LabelledBatch(inputs=inputs, domains=zeros, indices=zeros, labels=zeros)
    return Batch(inputs=inputs, domains=zeros, indices=zeros)


@functools.partial(jax.jit, static_argnums=0)
def _initialize_method(method: Method, hyperparameters: Hyperparameters) -> tuple[Any, Any]:
    """Returns the metrics and variables of a pass over one dummy example per group."""
    batches = {stream.name: _create_dummy_batch(method, stream) for stream in method.streams}
    key = jax.random.fold_in(jax.random.key(hyperparameters.seed), _INIT_KEY_INDEX)

    def initialize_replica(_: Array) -> tuple[Any, Any]:
        (_, metrics), variables = method.init_with_output(
            key, batches, key, hyperparameters.loss, 0.0
        )
        return metrics, variables

    # Terms reduce over the device axis, so that axis must be bound.
    replicas = jax.vmap(initialize_replica, axis_name=parallel.AXIS_NAME)(jnp.zeros(1))
    return jax.tree.map(lambda leaf: leaf[0], replicas)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _create_random_variables(
    method: Method, excluded_paths: frozenset[Any], hyperparameters: Hyperparameters
) -> dict[Any, Array]:
    """Returns flat variables. XLA eliminates the random draws for `excluded_paths`."""
    _, variables = _initialize_method(method, hyperparameters)
    flat_variables = traverse_util.flatten_dict(variables)
    return {path: leaf for path, leaf in flat_variables.items() if path not in excluded_paths}


def _add_weight_average(method: Method, variables: Variables) -> Variables:
    if not method.get_terms(WeightAveraging):
        return variables
    return {**variables, AVERAGED_COLLECTION: get_submodule_variables(variables, CLASSIFIER_SCOPE)}


def create_zero_state(
    method: Method, optimizer: Optimizer, hyperparameters: Hyperparameters
) -> TrainState:
    """Returns a state of NumPy zeros, with the structure and shapes of a run's state."""
    metrics, variables = _initialize_method.eval_shape(method, hyperparameters)
    optimizer_state = jax.eval_shape(
        lambda params: optimizer.create_transform(0, hyperparameters).init(params),
        variables["params"],
    )
    return TrainState(
        step=np.int32(0),
        variables=create_host_zeros(_add_weight_average(method, variables)),
        optimizer_state=create_host_zeros(optimizer_state),
        metrics=create_host_zeros(metrics),
    )


def create_initial_state(
    zero_state: TrainState,
    method: Method,
    hyperparameters: Hyperparameters,
    pretrained: PretrainedWeights,
) -> TrainState:
    """Creates the state at step 0.

    Args:
      zero_state: The result of `create_zero_state`.
      method: The method to initialize.
      hyperparameters: The hyperparameters, including the seed.
      pretrained: The weights that replace random ones. Only the primary host reads them.

    Returns:
      The state, on the host.
    """

    def create_variables() -> Variables:
        expected = get_submodule_variables(zero_state.variables, CLASSIFIER_SCOPE)
        classifier_variables = traverse_util.flatten_dict(pretrained.load_variables(expected))
        flat_variables = {
            (collection, CLASSIFIER_SCOPE, *path): leaf
            for (collection, *path), leaf in classifier_variables.items()
        }
        flat_variables |= jax.device_get(
            _create_random_variables(method, frozenset(flat_variables), hyperparameters)
        )
        return _add_weight_average(method, traverse_util.unflatten_dict(flat_variables))

    variables = distributed.broadcast_from_primary(create_variables, zero_state.variables)
    return dataclasses.replace(zero_state, variables=variables)


def restore_state(zero_state: TrainState, run_store: RunStore, step: int) -> TrainState:
    """Restores a checkpoint.

    Args:
      zero_state: The result of `create_zero_state`.
      run_store: The acquired workdir.
      step: The step of the checkpoint.

    Returns:
      The state, on the host.
    """
    return TrainState(
        step=np.int32(step),
        variables=run_store.restore_variables(step, zero_state.variables),
        optimizer_state=run_store.restore_optimizer_state(step, zero_state.optimizer_state),
        metrics=zero_state.metrics,
    )
