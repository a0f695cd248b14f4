"""Training with a frozen backbone, whose features are extracted once and streamed like images."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from ssl_da import transforms
from ssl_da.config import terms
from ssl_da.data.batch import SOURCE_STREAM
from ssl_da.data.reader import ImageReader
from ssl_da.data.store import Store, check_decodable, create_resident_store
from ssl_da.data.task import Task
from ssl_da.errors import UserError
from ssl_da.inference.features import FeatureExtractor
from ssl_da.inference.predictor import Outputs, Predictor
from ssl_da.models.classifier import BACKBONE_SCOPE, STANDARDIZATION_COLLECTION, Classifier
from ssl_da.models.layers import LayerContext
from ssl_da.objectives.term import View
from ssl_da.runtime import distributed, parallel
from ssl_da.storage.weights import read_frozen_variables
from ssl_da.training.alignment import align_features, standardize_features
from ssl_da.training.data import DataRequest, TrainingData
from ssl_da.utils.trees import Variables, create_host_zeros, get_submodule_variables

_STUDENT_INDEX, _TEACHER_INDEX = 0, 1


def _create_requires_images_error(setting: str) -> UserError:
    return UserError(
        f"{setting} requires images, so model.frozen must be false; got true. On a CPU, also set "
        "model.backbone=resnet18."
    )


@functools.cache
def _compute_backbone_shapes(backbone: Classifier, image_size: int) -> tuple[int, Any]:
    """Returns the number of features and the shapes of the variables."""
    image = jax.ShapeDtypeStruct((1, image_size, image_size, 3), jnp.float32)
    (features, _), variables = jax.eval_shape(backbone.init_with_output, jax.random.key(0), image)
    return features.shape[1], variables


@dataclasses.dataclass(frozen=True)
class FeatureEncoder:
    """Implements `objectives.encoder.Encoder` for aligned features [N, 2, D].

    The second axis holds an image's student features and its smoothed features for teacher views.

    Attributes:
      backbone: The frozen backbone, as a classifier without a head.
      image_size: The side length of the backbone's input.
    """

    backbone: Classifier
    image_size: int

    @classmethod
    def from_config(cls, config: ConfigDict, classifier: Classifier) -> Self:
        """Creates the encoder.

        Args:
          config: A resolved config.
          classifier: The classifier whose backbone is frozen.

        Returns:
          The encoder.

        Raises:
          UserError: If the config is incompatible with a frozen backbone.
        """
        if config.model.pretrained == "none" or not config.data.labelled:
            raise UserError(
                "model.frozen=true requires pretrained weights and labels; got "
                f"model.pretrained={config.model.pretrained!r} and "
                f"data.labelled={config.data.labelled}."
            )
        if config.model.ten_crop:
            raise _create_requires_images_error("model.ten_crop")
        for name, entry in config.loss.items():
            if terms.is_pretext(entry):
                raise _create_requires_images_error(f"loss.{name}")
        return cls(classifier.remove_head(), config.data.image_size)

    @property
    def stored_size(self) -> int:
        """The side length of decoded images. They are not cropped, so it equals `image_size`."""
        return self.image_size

    def describe_model(self, backbone: str) -> str:
        """Returns a description of the trained part of the model, for the log."""
        return f"a head on frozen {backbone}"

    def create_dummy_inputs(self, example_count: int) -> Array:
        feature_count, _ = _compute_backbone_shapes(self.backbone, self.image_size)
        return jnp.zeros((example_count, 2, feature_count))

    def create_view_inputs(self, view: View, stored_inputs: Array, keys: Array) -> Array:
        if view.augment is not transforms.weak_augment:
            raise _create_requires_images_error("A view with its own augmentation")
        return stored_inputs[:, _TEACHER_INDEX if view.teacher else _STUDENT_INDEX]

    def can_share_forward_pass(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        return False

    def encode(self, classifier: Classifier, inputs: Array, training: LayerContext | None) -> Array:
        return inputs

    def load_data(self, request: DataRequest) -> TrainingData:
        """Extracts and aligns the features of each pool of the requested task."""
        variables = self._load_frozen_variables(request)
        statistics = variables.pop(STANDARDIZATION_COLLECTION, None)
        features = self._extract_features(request.task, variables)
        if statistics:
            aligned = standardize_features(features, **statistics)
        else:
            aligned = align_features(
                features,
                request.task,
                centre_domains=request.config.model.centre_domains,
                is_adapting=request.is_adapting,
            )
        variables[STANDARDIZATION_COLLECTION] = {"centre": aligned.centre, "scale": aligned.scale}
        return TrainingData(
            stores={name: create_resident_store([table]) for name, table in aligned.tables.items()},
            backbone_features=features,
            frozen_variables=variables,
        )

    def evaluate(
        self,
        predictor: Predictor,
        store: Store,
        indices: np.ndarray,
        output_names: Collection[str],
        *,
        ten_crop: bool,
    ) -> Outputs:
        """Evaluates rows of a store from `load_data`. `from_config` rejects `ten_crop`."""
        return predictor.evaluate_features(store, indices, output_names)

    def _load_frozen_variables(self, request: DataRequest) -> Variables:
        """Loads the backbone and, for an inherited head, the standardization that it expects."""
        feature_count, shapes = _compute_backbone_shapes(self.backbone, self.image_size)
        template = create_host_zeros(shapes)
        if request.pretrained.includes_head:
            template[STANDARDIZATION_COLLECTION] = {
                "centre": np.zeros(feature_count, np.float32),
                "scale": np.zeros((), np.float32),
            }

        def read_variables() -> Variables:
            # A resumed run does not need the pretrained weights to still be available.
            if request.resumed_workdir and request.resumed_workdir.frozen_file.exists():
                stored = read_frozen_variables(request.resumed_workdir)
                variables = {name: tree for name, tree in stored.items() if name in template}
            else:
                variables = request.pretrained.load_variables(template)
            if len(jax.tree.leaves(variables)) != len(jax.tree.leaves(template)):
                raise UserError(
                    "model.frozen=true requires pretrained weights for all layers; got "
                    f"model.pretrained={request.pretrained.source!r}, which lacks some."
                )
            return variables

        return distributed.broadcast_from_primary(read_variables, template)

    def _extract_features(self, task: Task, variables: Variables) -> dict[str, np.ndarray]:
        pools = task.nonempty_pools
        check_decodable(pools.values())
        decoder_version = task.pools[SOURCE_STREAM].decoder_version
        extractor = FeatureExtractor(
            Predictor(self.backbone, parallel.replicate(variables), self.image_size),
            get_submodule_variables(variables, BACKBONE_SCOPE),
            decoder_version=decoder_version,
            update_cache=True,
        )
        items = [item for pool in pools.values() for item in pool.items]
        digests = [digest for pool in pools.values() for digest in pool.digests]
        reader = ImageReader(items, self.image_size, decoder_version)
        features = extractor.extract_features(reader, range(len(items)), digests)
        boundaries = np.cumsum([len(pool.items) for pool in pools.values()])[:-1]
        return dict(zip(pools, np.split(features, boundaries), strict=True))
