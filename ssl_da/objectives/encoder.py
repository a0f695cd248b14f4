"""The interface through which a method turns a stream's stored inputs into features."""

from collections.abc import Sequence
from typing import Protocol

from jax import Array

from ssl_da.models.classifier import Classifier
from ssl_da.models.layers import LayerContext
from ssl_da.objectives.term import View


class Encoder(Protocol):
    """Encodes either images, with a trainable backbone, or a frozen backbone's features.

    Implementations are hashable, because they are part of the compiled step's cache key.
    """

    @property
    def image_size(self) -> int:
        """The side length of the backbone's input."""
        ...

    def create_dummy_inputs(self, example_count: int) -> Array:
        """Returns zeros with the shape and dtype of `Batch.inputs`, to initialize variables."""
        ...

    def create_view_inputs(self, view: View, stored_inputs: Array, keys: Array) -> Array:
        """Applies a view's augmentation.

        Args:
          view: The view.
          stored_inputs: `Batch.inputs` of the view's stream, [N, ...].
          keys: A PRNG key for each example, [N].

        Returns:
          The inputs of `encode`, [N, ...].
        """
        ...

    def can_share_forward_pass(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Returns whether views with these input shapes are concatenated into one pass."""
        ...

    def encode(self, classifier: Classifier, inputs: Array, training: LayerContext | None) -> Array:
        """Computes features.

        Args:
          classifier: The bound classifier.
          inputs: The result of `create_view_inputs`.
          training: The context of a training pass, or None for a teacher view.

        Returns:
          float32 [N, D].
        """
        ...
