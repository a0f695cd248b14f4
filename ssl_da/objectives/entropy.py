"""Unsupervised losses on the class predictions of images that no pretext task transformed."""

import jax.numpy as jnp
from jax import Array

from ssl_da import losses
from ssl_da.objectives.term import Context, Metrics, Term


class _PredictionLoss(Term):
    """Sums a function of the class logits over the term's streams."""

    def compute_loss(self, logits: Array, mask: Array, axis_name: str | None) -> Array:
        raise NotImplementedError

    def __call__(self, context: Context) -> tuple[Array, Metrics]:
        loss = jnp.zeros(())
        for view in self.views():
            forward_pass = context.passes[view]
            mask = forward_pass.untouched()
            loss += self.compute_loss(forward_pass.logits, mask, context.axis_name)
        return loss, {}


class Entropy(_PredictionLoss):
    """Minimizes `losses.entropy`.

    Attributes:
      per_class: Whether to divide the loss by the number of classes, as SSG's authors do.
    """

    per_class: bool = False

    def compute_loss(self, logits: Array, mask: Array, axis_name: str | None) -> Array:
        divisor = logits.shape[1] if self.per_class else 1
        return losses.entropy(logits, mask, axis_name) / divisor


class Impurity(_PredictionLoss):
    """Minimizes `losses.impurity`, which sharpens the temperature-scaled predictions."""

    def compute_loss(self, logits: Array, mask: Array, axis_name: str | None) -> Array:
        return losses.impurity(logits, mask, axis_name)


class Diversity(_PredictionLoss):
    """Minimizes `losses.imbalance`, so that entropy minimization does not merge classes.

    It assumes that the classes of the stream are balanced.
    """

    def compute_loss(self, logits: Array, mask: Array, axis_name: str | None) -> Array:
        return losses.imbalance(logits, mask, axis_name)
