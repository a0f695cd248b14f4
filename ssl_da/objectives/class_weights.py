"""The class weights gamma of partial adaptation (Cao et al., 2018)."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from ssl_da import losses
from ssl_da.objectives.hooks import Examples, Preparation


class ClassWeights(Preparation):
    """Weights each labelled example by the estimated frequency of its class in the target.

    The weights are re-estimated after each epoch, and apply once the progress reaches the scalar
    `start`. Estimates from an untrained head reinforce their own errors and collapse to one class.
    """

    def scalar_names(self) -> tuple[str, ...]:
        return ("start",)

    @nn.compact
    def prepare(self, examples: Examples, scalars: Mapping[str, Array]) -> Examples:
        gamma = self.variable("state", "gamma", jnp.ones, examples.num_classes)
        if examples.labels is None:
            return examples
        factors = jnp.where(examples.progress < scalars["start"], 1, gamma.value[examples.labels])
        return dataclasses.replace(examples, weights=examples.weights * factors)

    def refresh(self, state: Any, target_logits: Callable[[], np.ndarray]) -> Any:
        return {"gamma": losses.class_weights(target_logits())}
