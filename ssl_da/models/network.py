"""The base class of backbone networks."""

from flax import linen as nn
from jax import Array

from ssl_da.models.layers import LayerContext


class Network(nn.Module):
    """Encodes normalized images as feature vectors.

    The forward pass is split in two, so that activation maps can differentiate the logits with
    respect to the last feature maps.
    """

    def convolve(self, maps: Array, training: LayerContext | None) -> Array:
        """Computes the last feature maps that are spatially aligned with the image.

        Args:
          maps: Normalized images in the platform's layout (see `layers.from_images`).
          training: The context of a training pass, or None for evaluation.

        Returns:
          Feature maps in the same layout.
        """
        raise NotImplementedError

    def summarize(self, maps: Array, training: LayerContext | None) -> Array:
        """Reduces feature maps to one vector per image.

        Args:
          maps: The output of `convolve`.
          training: The context of a training pass, or None for evaluation.

        Returns:
          Features [N, D].
        """
        raise NotImplementedError
