"""A loss term defined outside the package, with views, a parameter, state and `refresh`."""

import jax.numpy as jnp
from flax import linen as nn

from ssl_da import Term, losses
from ssl_da.objectives.term import View
from ssl_da.transforms import weak_augment


def augment_and_invert(key, image, settings):
    """Applies `weak_augment` to a uint8 image [H, W, 3] and inverts its colours."""
    return 1 - weak_augment(key, image, settings)


class Agreement(Term):
    """Penalizes the squared distance between the logits of a target image and of its inverse."""

    def views(self):
        return View("target"), View("target", augment_and_invert)

    @nn.compact
    def __call__(self, context):
        self.variable("state", "epoch_count", jnp.zeros, ())
        self.variable("state", "image_count", jnp.zeros, ())
        progress = self.variable("state", "progress", jnp.zeros, ())
        progress.value = jnp.float32(context.progress)
        scale = self.param("scale", nn.initializers.ones, ())
        logits, inverted_logits = (context.passes[view].logits for view in self.views())
        squared_distances = ((scale * logits - inverted_logits) ** 2).sum(-1)
        return losses.masked_mean(squared_distances, axis_name=context.axis_name), {}

    def refresh(self, state, target_logits):
        return {
            **state,
            "epoch_count": state["epoch_count"] + 1,
            "image_count": len(target_logits()),
        }
