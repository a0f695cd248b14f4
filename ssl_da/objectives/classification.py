"""The supervised cross-entropy loss."""

import jax.numpy as jnp
from jax import Array

from ssl_da import losses
from ssl_da.objectives.term import Context, Metrics, Term, create_accuracy_metric


class Classification(Term):
    """Sums the mean cross-entropy of each labelled stream.

    Attributes:
      ordered_only: Whether to exclude the images that a pretext task transformed.
    """

    ordered_only: bool = True

    def __call__(self, context: Context) -> tuple[Array, Metrics]:
        loss = jnp.zeros(())
        metrics = {}
        for view in self.views():
            forward_pass = context.get_labelled_pass(view)
            logits, labels = forward_pass.logits, forward_pass.labels
            mask = forward_pass.untouched() if self.ordered_only else None
            loss += losses.cross_entropy(
                logits, labels, mask, context.axis_name, weights=forward_pass.weights
            )
            metrics[f"{view.stream}_accuracy"] = create_accuracy_metric(logits, labels, mask)
        return loss, metrics
