"""Pure loss functions, for any JAX training loop.

Inside `pmap` or `shard_map`, pass `axis_name` to average over the global batch, and average the
gradients over the same axis.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.special
from jax import Array, lax
from jax.typing import ArrayLike

__all__ = [
    "class_weights",
    "cross_entropy",
    "entropy",
    "imbalance",
    "impurity",
    "masked_mean",
    "reversal_ramp",
    "reverse_gradient",
]

_MIN_LOG_ARGUMENT = 1e-12


def masked_mean(values: Array, mask: Array | None = None, axis_name: str | None = None) -> Array:
    """Computes sum(mask * values) / max(sum(mask), 1) over the first axis.

    Args:
      values: [N, ...].
      mask: A boolean mask [N] of the rows to include, or None for all.
      axis_name: The device axis to average over, or None for a single device.

    Returns:
      The mean, of shape `values.shape[1:]`. It is 0 if the mask selects no row.
    """
    if mask is None:
        mask = jnp.ones(len(values), bool)
    total = jnp.where(mask, values.T, 0).T.sum(0)
    count = mask.sum()
    if axis_name:
        total, count = lax.psum((total, count), axis_name)
    return total / jnp.maximum(count, 1)


def cross_entropy(
    logits: Array,
    labels: Array,
    mask: Array | None = None,
    axis_name: str | None = None,
    *,
    weights: ArrayLike = 1,
) -> Array:
    """Computes the masked mean of -weight * log softmax(logits)[label].

    Args:
      logits: [N, C].
      labels: Class indices [N].
      mask: A boolean mask [N] of the rows to include, or None for all.
      axis_name: The device axis to average over, or None for a single device.
      weights: A scalar or [N]. The sum is divided by the number of rows, not by their weights.

    Returns:
      A float32 scalar.
    """
    values = optax.softmax_cross_entropy_with_integer_labels(logits.astype(jnp.float32), labels)
    return masked_mean(weights * values, mask, axis_name)


def entropy(logits: Array, mask: Array | None = None, axis_name: str | None = None) -> Array:
    """Computes the masked mean of -sum(p log p), where p = softmax(logits).

    Grandvalet and Bengio, 2004, minimize it on unlabelled examples.

    Args:
      logits: [N, C].
      mask: A boolean mask [N] of the rows to include, or None for all.
      axis_name: The device axis to average over, or None for a single device.

    Returns:
      A float32 scalar, in nats.
    """
    log_probabilities = jax.nn.log_softmax(logits.astype(jnp.float32))
    entropies = -(jnp.exp(log_probabilities) * log_probabilities).sum(-1)
    return masked_mean(entropies, mask, axis_name)


def imbalance(logits: Array, mask: Array | None = None, axis_name: str | None = None) -> Array:
    """Computes sum(q log(C q)), where q is the masked mean of softmax(logits).

    This is the KL divergence of the mean prediction from the uniform distribution. Its sum with
    `entropy` is the information maximization loss of Krause et al., 2010.

    Args:
      logits: [N, C].
      mask: A boolean mask [N] of the rows to include, or None for all.
      axis_name: The device axis to average over, or None for a single device.

    Returns:
      A float32 scalar, which is 0 if all classes have the same mean probability.
    """
    marginal = masked_mean(jax.nn.softmax(logits.astype(jnp.float32)), mask, axis_name)
    return (marginal * jnp.log(jnp.maximum(len(marginal) * marginal, _MIN_LOG_ARGUMENT))).sum()


def impurity(
    logits: Array,
    mask: Array | None = None,
    axis_name: str | None = None,
    *,
    temperature: ArrayLike = 2.5,
) -> Array:
    """Computes the masked mean of the Gini impurity 1 - sum(p^2), where p = softmax(logits / T).

    This is the class confusion of Jin et al., 2020, without their per-class normalization, which
    biases predictions towards rare and absent classes.

    Args:
      logits: [N, C].
      mask: A boolean mask [N] of the rows to include, or None for all.
      axis_name: The device axis to average over, or None for a single device.
      temperature: The softmax temperature T.

    Returns:
      A float32 scalar.
    """
    probabilities = jax.nn.softmax(logits.astype(jnp.float32) / temperature)
    return masked_mean(1 - (probabilities * probabilities).sum(-1), mask, axis_name)


def class_weights(logits: Any) -> Any:
    """Computes the class weights gamma of partial domain adaptation (Cao et al., 2018).

    Args:
      logits: The target's logits [N, C]. A NumPy array is processed on the host, so that a new N
        causes no compilation.

    Returns:
      Float32 [C]: the mean of softmax(logits), divided by its maximum. Classes that are absent from
      the target get weights near 0.
    """
    softmax = scipy.special.softmax if isinstance(logits, np.ndarray) else jax.nn.softmax
    marginal = softmax(logits.astype(jnp.float32), axis=-1).mean(0)
    return marginal / marginal.max()


@jax.custom_jvp
def reverse_gradient(x: Array, strength: ArrayLike = 1.0) -> Array:
    """Applies the gradient reversal layer of Ganin and Lempitsky, 2015.

    Args:
      x: Any array.
      strength: A scalar. It receives no gradient.

    Returns:
      `x`, with its gradient multiplied by `-strength`.
    """
    return x


def _reverse_tangent(tangent: Array, output: Array, x: Array, strength: Array) -> Array:
    return (-strength * tangent).astype(tangent.dtype)


reverse_gradient.defjvps(_reverse_tangent, None)


def reversal_ramp(progress: ArrayLike) -> Array:
    """Computes the schedule of the gradient reversal strength, 2 / (1 + exp(-10 p)) - 1.

    Args:
      progress: The completed fraction of training p, from 0 to 1.

    Returns:
      A value that increases from 0 to almost 1.
    """
    return jnp.tanh(5 * progress)
