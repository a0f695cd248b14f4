"""The optimizer, whose hyperparameters are traced arguments of the train step."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from flax import struct, traverse_util
from jax import Array

from ssl_da.models.classifier import BACKBONE_SCOPE
from ssl_da.models.heads import HEAD_SCOPE
from ssl_da.objectives.method import CLASSIFIER_SCOPE, LossScalars

type PathPredicate = Callable[[tuple[str, ...]], bool]
"""Selects parameters by their path within the collection "params"."""

_BACKBONE_PATH = (CLASSIFIER_SCOPE, BACKBONE_SCOPE)
_GRAPH_NODES_PATH = (CLASSIFIER_SCOPE, HEAD_SCOPE, "nodes")
_DROP_FACTOR = 0.1


@struct.dataclass(kw_only=True)
class Hyperparameters:
    """The traced scalars of the train step. Runs that differ only in these share its compilation.

    Attributes:
      seed: The seed of the run.
      total_steps: The length of the run.
      drop_interval: The interval between drops of the learning rate, in step decay.
      learning_rate: The backbone's peak learning rate.
      momentum: SGD's momentum.
      weight_decay: The coefficient of the coupled weight decay.
      loss: The scalars of the loss terms.
      max_drop_count: The maximum number of drops of the learning rate.
      head_rate_factor: Multiplies the updates of all parameters outside the backbone.
      node_decay: Replaces `weight_decay` for the nodes of a graph head.
      warmup_steps: The length of the linear warm-up.
    """

    seed: Any
    total_steps: Any
    drop_interval: Any
    learning_rate: Any
    momentum: Any
    weight_decay: Any
    loss: LossScalars
    max_drop_count: Any = 1
    head_rate_factor: Any = 1.0
    node_decay: Any = 0.0
    warmup_steps: Any = 0


def _create_masked_transform(
    predicate: PathPredicate, transform: optax.GradientTransformation
) -> optax.GradientTransformation:
    def create_mask(params: Any) -> Any:
        return traverse_util.path_aware_map(
            lambda path, _: predicate(tuple(map(str, path))), params
        )

    return optax.masked(transform, create_mask)


def _apply_stateless_transform(
    transform: optax.GradientTransformation, updates: Any, params: Any
) -> Any:
    return transform.update(updates, transform.init(params), params)[0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer:
    """The static settings of SGD or Adam with coupled weight decay.

    Attributes:
      name: "sgd" or "adam".
      nesterov: Whether SGD uses Nesterov momentum.
      cosine_decay: Whether the learning rate follows a half cosine instead of step decay.
    """

    name: str
    nesterov: bool
    cosine_decay: bool = False

    def compute_learning_rate(self, step: Array | int, hyperparameters: Hyperparameters) -> Array:
        """Returns the backbone's learning rate at `step`."""
        # Optax's schedules do not accept a traced length.
        if self.cosine_decay:
            decay = (1 + jnp.cos(jnp.pi * step / hyperparameters.total_steps)) / 2
        else:
            drop_count = jnp.minimum(
                step // hyperparameters.drop_interval, hyperparameters.max_drop_count
            )
            decay = _DROP_FACTOR**drop_count
        warmup = jnp.minimum((step + 1) / (hyperparameters.warmup_steps + 1), 1)
        return hyperparameters.learning_rate * decay * warmup

    def create_transform(
        self,
        step: Array | int,
        hyperparameters: Hyperparameters,
        is_frozen: PathPredicate = lambda path: False,
    ) -> optax.GradientTransformation:
        """Creates the Optax transformation of one step.

        Args:
          step: The index of the step, from 0.
          hyperparameters: The traced hyperparameters.
          is_frozen: Selects the parameters that receive no update.

        Returns:
          A transformation whose state has the same structure for every argument.
        """
        learning_rate = self.compute_learning_rate(step, hyperparameters)
        if self.name == "adam":
            base_optimizer = optax.adam(learning_rate)
        else:
            base_optimizer = optax.sgd(learning_rate, hyperparameters.momentum, self.nesterov)
        preprocess = optax.chain(
            _create_masked_transform(
                lambda path: path != _GRAPH_NODES_PATH,
                optax.add_decayed_weights(hyperparameters.weight_decay),
            ),
            _create_masked_transform(
                lambda path: path == _GRAPH_NODES_PATH,
                optax.add_decayed_weights(hyperparameters.node_decay),
            ),
            _create_masked_transform(is_frozen, optax.set_to_zero()),
        )
        scale_head_updates = _create_masked_transform(
            lambda path: path[:2] != _BACKBONE_PATH, optax.scale(hyperparameters.head_rate_factor)
        )
        # The structure of this chain's state is part of the checkpoint format, so the stateless
        # transformations must not add their placeholder states to it.
        chain = optax.chain(
            optax.stateless(
                lambda updates, params: _apply_stateless_transform(preprocess, updates, params)
            ),
            base_optimizer,
        )

        def compute_updates(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
            updates, state = chain.update(gradients, state, params)
            return _apply_stateless_transform(scale_head_updates, updates, params), state

        return optax.GradientTransformation(chain.init, compute_updates)
