"""The train step that every method shares."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import optax
from jax import Array, lax

from ssl_da.data.batch import Batch
from ssl_da.objectives.hooks import ParameterFreezing, WeightAveraging
from ssl_da.objectives.method import CLASSIFIER_SCOPE, Method
from ssl_da.runtime import parallel
from ssl_da.storage.weights import AVERAGED_COLLECTION
from ssl_da.training.optimizer import Hyperparameters, Optimizer
from ssl_da.training.train_state import TrainState
from ssl_da.utils.trees import get_submodule_variables


@functools.cache
def compile_train_step(
    method: Method, optimizer: Optimizer
) -> Callable[..., tuple[TrainState, Array]]:
    """Compiles the train step for all devices.

    Args:
      method: Computes the loss.
      optimizer: Computes the updates.

    Returns:
      A function from the replicated state, the sharded batches by stream name and the replicated
      hyperparameters to the next state and the loss. On an accelerator it donates the state.
    """

    def is_frozen(path: tuple[str, ...]) -> bool:
        return any(term.is_frozen(path) for term in method.get_terms(ParameterFreezing).values())

    def train_step(
        state: TrainState, batches: Mapping[str, Batch], hyperparameters: Hyperparameters
    ) -> tuple[TrainState, Array]:
        key = jax.random.fold_in(jax.random.key(hyperparameters.seed), state.step)
        progress = state.step / hyperparameters.total_steps

        def compute_loss(params: Any) -> tuple[Array, Any]:
            (loss, metrics), mutated_variables = method.apply(
                {**state.variables, "params": params},
                batches,
                key,
                hyperparameters.loss,
                progress,
                mutable=["batch_stats", "state"],
            )
            return loss, (metrics, mutated_variables)

        params = state.variables["params"]
        compute_gradients = jax.value_and_grad(compute_loss, has_aux=True)
        (loss, (metrics, mutated_variables)), gradients = compute_gradients(params)
        if lax.axis_size(parallel.AXIS_NAME) > 1:  # On one CPU device, pmean copies every gradient.
            gradients = lax.pmean(gradients, parallel.AXIS_NAME)
        transform = optimizer.create_transform(state.step, hyperparameters, is_frozen)
        updates, optimizer_state = transform.update(gradients, state.optimizer_state, params)
        variables = {
            **state.variables,
            **mutated_variables,
            "params": optax.apply_updates(params, updates),
        }
        for name, term in method.get_terms(WeightAveraging).items():
            step_size = term.compute_step_size(
                state.step, hyperparameters.total_steps, hyperparameters.loss.terms[name]
            )
            variables[AVERAGED_COLLECTION] = optax.incremental_update(
                get_submodule_variables(variables, CLASSIFIER_SCOPE),
                variables[AVERAGED_COLLECTION],
                step_size,
            )
        next_state = TrainState(
            step=state.step + 1,
            variables=variables,
            optimizer_state=optimizer_state,
            metrics={name: total.merge(metrics[name]) for name, total in state.metrics.items()},
        )
        return next_state, loss

    return parallel.pmap(train_step, donate_argnums=(0,))
