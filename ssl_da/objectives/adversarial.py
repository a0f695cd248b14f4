"""Domain-adversarial training (DANN; Ganin and Lempitsky, 2015)."""

from typing import ClassVar

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from ssl_da import losses
from ssl_da.data.batch import SOURCE_STREAM
from ssl_da.models import layers
from ssl_da.objectives.term import Context, LabelledPass, Metrics, Term, create_mean_metric

_HIDDEN_WIDTH = 1024


class Discriminator(nn.Module):
    """The three-layer domain discriminator of PADA (Cao et al., 2018)."""

    @nn.compact
    def __call__(self, features: Array, keys: Array) -> Array:
        """Applies the discriminator, with dropout.

        Args:
          features: [N, D].
          keys: A dropout key for each example, [N].

        Returns:
          [N], the logit of being a source image.
        """
        hidden = features
        for layer_number in (1, 2):
            dense = layers.Dense(
                _HIDDEN_WIDTH, nn.initializers.normal(0.01), name=f"fc{layer_number}"
            )
            hidden = layers.dropout(nn.relu(dense(hidden)), keys, layer_number)
        return layers.Dense(1, nn.initializers.normal(0.3), name="fc3")(hidden)[:, 0]


class Adversarial(Term):
    """Trains a discriminator of the source stream, and reverses its gradient to the backbone.

    The scalar `max_reversal` is the final lambda. It scales the backbone's gradient, not the loss.
    """

    min_stream_count: ClassVar[int] = 2

    def scalar_names(self) -> tuple[str, ...]:
        return "weight", "max_reversal"

    @nn.compact
    def __call__(self, context: Context) -> tuple[Array, Metrics]:
        strength = context.scalars["max_reversal"] * losses.reversal_ramp(context.progress)
        discriminator = Discriminator(name="discriminator")
        loss = jnp.zeros(())
        metrics = {"lambda": create_mean_metric(strength[None])}
        for view in self.views():
            forward_pass = context.passes[view]
            features = losses.reverse_gradient(forward_pass.features, strength)
            sign = 1 if view.stream == SOURCE_STREAM else -1
            margins = sign * discriminator(features, forward_pass.keys)
            weights = forward_pass.weights if isinstance(forward_pass, LabelledPass) else 1
            # Exclude pretext-transformed images: a task on one stream leaks the domain label.
            mask = forward_pass.untouched()
            loss += losses.masked_mean(weights * nn.softplus(-margins), mask, context.axis_name)
            metrics[f"{view.stream}_accuracy"] = create_mean_metric(margins > 0, mask)
        return loss, metrics
