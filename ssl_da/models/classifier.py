"""A backbone with its classification head: the whole inference model."""

from collections.abc import Callable

import jax.numpy as jnp
from flax import linen as nn
from jax import Array
from ml_collections import ConfigDict

from ssl_da.models import layers
from ssl_da.models.backbones import get_backbone
from ssl_da.models.graph import HeadInputs
from ssl_da.models.heads import Head, HeadOutputs, apply_linear_head, create_head
from ssl_da.models.network import Network
from ssl_da.transforms.geometry import resize

BACKBONE_SCOPE = "backbone"
"""The name of the backbone's module in checkpoints."""
STANDARDIZATION_COLLECTION = "frozen"
"""The optional variable collection with the `centre` [D] and scalar `scale` of the features."""

_SYMMETRIC_MEAN_AND_STD = (0.5, 0.5, 0.5)


class Classifier(nn.Module):
    """Maps images to float32 features [N, D] and class logits [N, C].

    Attributes:
      backbone: A name in `BACKBONES`.
      num_classes: The number of classes, C. With 0, there is no head.
      dtype: The backbone's compute dtype.
      imagenet_logits: Whether the features are the logits of the backbone's ImageNet classifier.
      symmetric_input: Whether pixels are normalized to [-1, 1] instead of as the backbone defines.
      head: The classification head.
    """

    backbone: str
    num_classes: int
    dtype: str = "float32"
    imagenet_logits: bool = False
    symmetric_input: bool = False
    head: Head = apply_linear_head

    def __call__(self, images: Array) -> tuple[Array, Array]:
        """Returns the features and logits of images [N, H, W, 3] in [0, 1], in evaluation mode."""
        features = self.encode(images)
        return features, self.classify_features(features)

    def encode(self, images: Array, training: layers.LayerContext | None = None) -> Array:
        """Applies the backbone.

        Args:
          images: float [N, H, W, 3] in [0, 1].
          training: The context of a training pass, or None for evaluation.

        Returns:
          Features, float32 [N, D].
        """
        maps = layers.from_images(self._normalize_pixels(images, jnp.asarray))
        return self._summarize_maps(self._convolve_maps(maps, training), training)

    def compute_feature_maps(self, stored_images: Array, image_size: int) -> Array:
        """Applies the backbone up to its last spatial feature maps, in evaluation mode.

        Args:
          stored_images: Decoded images, uint8 [N, S, S, 3].
          image_size: The side length that they are resized to.

        Returns:
          Feature maps in the platform's layout; see `layers.to_images`.
        """
        # In the layout of feature maps, each filter tap is vectorized over all images.
        maps = resize(layers.from_images(stored_images), image_size, axes=(1, 2)) / 255
        return self._convolve_maps(self._normalize_pixels(maps, layers.broadcast_per_channel), None)

    def classify_maps(self, maps: Array) -> tuple[Array, Array]:
        """Returns the features [N, D] and logits [N, C] for `compute_feature_maps`' result."""
        features = self._summarize_maps(maps, None)
        return features, self.classify_features(features)

    def compute_outputs(self, stored_images: Array, image_size: int) -> tuple[Array, Array]:
        """Runs the evaluation pass: `compute_feature_maps`, then `classify_maps`."""
        return self.classify_maps(self.compute_feature_maps(stored_images, image_size))

    def classify_features(self, features: Array) -> Array:
        """Returns logits [N, C] for features [N, D], after any stored standardization."""
        if self.has_variable(STANDARDIZATION_COLLECTION, "centre"):
            statistics = self.variables[STANDARDIZATION_COLLECTION]
            features = (features - statistics["centre"]) / statistics["scale"]
        return self.apply_head(features).logits

    @nn.compact
    def apply_head(self, features: Array, inputs: HeadInputs | None = None) -> HeadOutputs:
        """Applies the head.

        Args:
          features: float32 [N, D].
          inputs: The labels, domains and hints of a training batch; None in evaluation.

        Returns:
          The logits and any auxiliary outputs.
        """
        if not self.num_classes:
            return HeadOutputs(logits=features[:, :0])
        backbone = get_backbone(self.backbone)
        return self.head(features, inputs, num_classes=self.num_classes, backbone=backbone)

    @nn.nowrap
    def remove_head(self) -> "Classifier":
        """Returns a copy that has the backbone only."""
        return self.clone(num_classes=0, head=apply_linear_head)

    @nn.compact
    def _convolve_maps(self, maps: Array, training: layers.LayerContext | None) -> Array:
        return self._create_network().convolve(maps, training)

    @nn.compact
    def _summarize_maps(self, maps: Array, training: layers.LayerContext | None) -> Array:
        return self._create_network().summarize(maps, training).astype(jnp.float32)

    @nn.nowrap
    def _create_network(self) -> Network:
        options = {"imagenet_logits": True} if self.imagenet_logits else {}
        return get_backbone(self.backbone).build(**options, name=BACKBONE_SCOPE)

    @nn.nowrap
    def _normalize_pixels(
        self, pixels: Array, broadcast_channels: Callable[[Array], Array]
    ) -> Array:
        backbone = get_backbone(self.backbone)
        mean, std = backbone.mean, backbone.std
        if self.symmetric_input:
            mean = std = _SYMMETRIC_MEAN_AND_STD
        centred = pixels - broadcast_channels(jnp.array(mean))
        return (centred / broadcast_channels(jnp.array(std))).astype(self.dtype)


def build_classifier(
    config: ConfigDict, num_classes: int, num_domains: int, dtype: str
) -> Classifier:
    """Builds the classifier that `config.model` describes.

    Args:
      config: A resolved config.
      num_classes: The number of classes.
      num_domains: The number of domains, which sizes a graph head.
      dtype: The backbone's compute dtype.

    Returns:
      An unbound module.
    """
    return Classifier(
        backbone=config.model.backbone,
        num_classes=num_classes,
        dtype=dtype,
        imagenet_logits=config.model.imagenet_logits,
        symmetric_input=config.model.symmetric_input,
        head=create_head(config, num_domains),
    )
