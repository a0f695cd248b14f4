"""Class activation maps (Zhou et al., 2016)."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ssl_da.models import layers
from ssl_da.models.classifier import Classifier
from ssl_da.runtime import parallel
from ssl_da.utils.trees import Variables

PREDICTED_CLASS = -1
"""The class index that requests the map of an image's predicted class."""


@functools.cache
def compile_activation_maps(
    classifier: Classifier, image_size: int
) -> Callable[..., tuple[Array, Array]]:
    """Compiles the computation of activation maps.

    A map is the product of the last feature maps and the logit's gradient, summed over channels.
    With average pooling and a linear head, this equals the map of Zhou et al.

    Args:
      classifier: The model.
      image_size: The side length of the backbone's input.

    Returns:
      A pmapped function from variables, uint8 images [N, S, S, 3] and class indices [N] to logits
      [N, C] and maps [N, h, w].
    """

    def compute_maps(
        variables: Variables, stored_images: Array, class_indices: Array
    ) -> tuple[Array, Array]:
        apply: Callable[..., Any] = functools.partial(classifier.apply, variables)
        feature_maps = apply(stored_images, image_size, method="compute_feature_maps").astype(
            jnp.float32
        )
        logits, compute_vjp = jax.vjp(
            lambda maps: apply(maps, method="classify_maps")[1], feature_maps
        )
        class_indices = jnp.where(
            class_indices == PREDICTED_CLASS, logits.argmax(-1), class_indices
        )
        (gradients,) = compute_vjp(jax.nn.one_hot(class_indices, logits.shape[1]))
        return logits, layers.to_images(gradients * feature_maps).sum(-1)

    return parallel.pmap(compute_maps)
