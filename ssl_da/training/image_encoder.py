"""Training on images: the backbone is fine-tuned, and augmentation runs in the train step."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from ssl_da import transforms
from ssl_da.data.batch import SOURCE_STREAM
from ssl_da.data.store import Store, get_resident_budget, open_stores
from ssl_da.inference.predictor import Outputs, Predictor
from ssl_da.models import layers
from ssl_da.models.classifier import Classifier
from ssl_da.objectives.term import View
from ssl_da.training.data import DataRequest, TrainingData

# Folded into an example's key. It is far above the indices that `jax.random.split` uses.
_STRONG_AUGMENT_KEY_INDEX = 2**31
_MIN_AREA_FOR_STORED_SIZE = 0.5


@dataclasses.dataclass(frozen=True)
class ImageEncoder:
    """Implements `objectives.encoder.Encoder` for uint8 images [N, S, S, 3].

    Attributes:
      augment: The settings of the training augmentation.
    """

    augment: transforms.Augment

    @classmethod
    def from_config(cls, config: ConfigDict) -> Self:
        """Creates the encoder of a resolved config."""
        settings = {key: value for key, value in config.augment.items() if key != "beta"}
        return cls(transforms.Augment(config.data.image_size, **settings))

    @property
    def image_size(self) -> int:
        return self.augment.size

    @property
    def stored_size(self) -> int:
        """The side length of decoded images, at which the smallest crop is about `image_size`."""
        min_area = max(self.augment.min_area, _MIN_AREA_FOR_STORED_SIZE)
        return round(self.image_size / math.sqrt(min_area))

    def describe_model(self, backbone: str) -> str:
        """Returns a description of the trained part of the model, for the log."""
        return backbone

    def create_dummy_inputs(self, example_count: int) -> Array:
        return jnp.zeros((example_count, self.image_size, self.image_size, 3), jnp.uint8)

    def create_view_inputs(self, view: View, stored_inputs: Array, keys: Array) -> Array:
        if view.teacher:
            return stored_inputs

        def augment_image(key: Array, image: Array) -> Array:
            image = view.augment(key, image, self.augment)
            if view.stream == SOURCE_STREAM and self.augment.strong:
                strong_key = jax.random.fold_in(key, _STRONG_AUGMENT_KEY_INDEX)
                image = transforms.distort(strong_key, image, self.augment.strong)
            return image

        return jax.vmap(augment_image)(keys, stored_inputs)

    def can_share_forward_pass(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        return layers.can_share_forward_pass(shapes)

    def encode(
        self, classifier: Classifier, inputs: Array, training: layers.LayerContext | None
    ) -> Array:
        if training:
            return classifier.encode(inputs, training)
        features, _ = classifier.compute_outputs(inputs, self.image_size)
        return features

    def load_data(self, request: DataRequest) -> TrainingData:
        """Opens a resident or streaming image store for each pool of the requested task."""
        resident_gb = request.config.data.resident_gb
        budget_bytes = get_resident_budget() if resident_gb is None else resident_gb * 1e9
        stores = open_stores(
            request.task.nonempty_pools, self.stored_size, budget_bytes, request.decoded_domains
        )
        return TrainingData(stores=stores)

    def evaluate(
        self,
        predictor: Predictor,
        store: Store,
        indices: np.ndarray,
        output_names: Collection[str],
        *,
        ten_crop: bool,
    ) -> Outputs:
        """Evaluates rows of a store from `load_data`. See `Predictor.evaluate_images`."""
        return predictor.evaluate_images(store, indices, output_names, ten_crop=ten_crop)
