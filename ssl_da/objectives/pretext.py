"""Pretext tasks, in which a linear head predicts the transform that was applied to an image."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.typing import Initializer
from jax import Array

from ssl_da import losses, transforms
from ssl_da.errors import UserError
from ssl_da.models import layers
from ssl_da.objectives.term import Context, Metrics, Term, create_accuracy_metric
from ssl_da.transforms.permutations import get_max_permutation_count


class Pretext(Term):
    """Transforms a random subset of its views' images, and classifies the transform.

    Its config entry has a weight for each stream, such as `source_weight` and `target_weight`.

    Attributes:
      head_init: The initializer of the head's kernel. It is set from the backbone.
    """

    head_init: Initializer | None = dataclasses.field(default=None, kw_only=True)

    def scalar_names(self) -> tuple[str, ...]:
        return tuple(f"{stream}_weight" for stream in self.streams)

    def num_labels(self) -> int:
        """Returns the number of transforms, including the identity."""
        raise NotImplementedError

    def transform(self, images: Array, labels: Array) -> Array:
        """Applies the transforms.

        Args:
          images: float [N, H, W, 3].
          labels: int32 [N] in [0, num_labels). Label 0 must be the identity.

        Returns:
          Images of the same shape.
        """
        raise NotImplementedError

    @nn.compact
    def compute_logits(self, features: Array) -> Array:
        """Returns the logits [N, num_labels] for features [N, D]."""
        return layers.Dense(self.num_labels(), self.head_init, name="head")(features)

    def __call__(self, context: Context) -> tuple[Array, Metrics]:
        loss = jnp.zeros(())
        metrics = {}
        for view in self.views():
            forward_pass = context.passes[view]
            logits = self.compute_logits(forward_pass.features)
            labels = forward_pass.pretext_labels[str(self.name)]
            mask = forward_pass.untouched(exclude=self.name)
            weight = context.scalars[f"{view.stream}_weight"]
            loss += weight * losses.cross_entropy(logits, labels, mask, context.axis_name)
            metrics[f"{view.stream}_accuracy"] = create_accuracy_metric(logits, labels, mask)
        return loss, metrics


class Jigsaw(Pretext):
    """Predicts the permutation of an image's tiles.

    Attributes:
      grid: The number of tiles per side.
      permutations: The number of permutations, excluding the identity.
    """

    grid: int = 3
    permutations: int = 30

    def __post_init__(self) -> None:
        max_count = get_max_permutation_count(self.grid)
        if not 1 <= self.permutations <= max_count:
            raise UserError(
                f"loss.jigsaw.permutations must be from 1 to {max_count} for "
                f"augment.grid={self.grid}; got {self.permutations}."
            )
        super().__post_init__()

    def setup(self) -> None:
        self.permutation_table = self.variable(
            "state",
            "permutations",
            transforms.max_hamming_permutations,
            self.grid,
            self.permutations,
        )

    def num_labels(self) -> int:
        return self.permutations + 1

    def transform(self, images: Array, labels: Array) -> Array:
        return jax.vmap(transforms.jigsaw)(images, self.permutation_table.value[labels])


class Rotation(Pretext):
    """Predicts the number of quarter turns by which an image was rotated."""

    def num_labels(self) -> int:
        return 4

    def transform(self, images: Array, labels: Array) -> Array:
        return jax.vmap(transforms.rotate)(images, labels)
