"""Classifiers without a backbone, and utilities to recompute a method's loss in NumPy."""

import numpy as np
from flax import linen as nn

from ssl_da.data.batch import Batch, LabelledBatch
from ssl_da.models import layers
from ssl_da.models.batch_norm import BatchNorm
from ssl_da.models.classifier import Classifier
from ssl_da.objectives.method import Method
from ssl_da.objectives.registry import build_terms
from ssl_da.training.image_encoder import ImageEncoder

NO_AUGMENTATION_OVERRIDES = {
    "augment.flip": 0.0,
    "augment.jitter": 0.0,
    "augment.grey_tile": 0.0,
    "augment.min_area": 1.0,
    "data.image_size": 6,
}


class PixelClassifier(Classifier):
    """Uses the flattened pixels as features, and records its inputs in the collection "inputs".

    The variable `offset` of the collection "perturbations", 0 by default, is added to every
    feature, so that a test can differentiate the loss with respect to the features.
    """

    def encode(self, images, training=None):
        self.sow("inputs", "images", images)
        features = images.reshape(len(images), -1)
        return features + self.get_variable("perturbations", "offset", 0.0)


class BatchNormClassifier(Classifier):
    """Uses the batch-normalized pixels as features."""

    @nn.compact
    def encode(self, images, training=None):
        return layers.flatten(BatchNorm(training, name="norm")(layers.from_images(images)))


def build_method(config, classifier, **options):
    """Builds the `Method` of `config` around `classifier`. `options` are further fields."""
    return Method(
        classifier=classifier,
        terms=build_terms(config),
        encoder=ImageEncoder.from_config(config),
        **options,
    )


def make_batches(source_images, labels, target_images, source_domains=0, target_domains=1):
    """Returns one step's batches by stream name. Domain indices are scalars or arrays [N]."""
    source = LabelledBatch(
        inputs=source_images,
        domains=np.full(len(source_images), source_domains),
        indices=np.arange(len(source_images)),
        labels=labels,
    )
    target = Batch(
        inputs=target_images,
        domains=np.full(len(target_images), target_domains),
        indices=np.arange(len(target_images)),
    )
    return {"source": source, "target": target}


def get_recorded_images(variables):
    """Returns the images [N, H, W, 3] of the single forward pass of a `PixelClassifier`."""
    (images,) = variables["inputs"]["classifier"]["images"]
    return np.asarray(images)


def apply_dense(params, inputs):
    """Applies a dense layer's `params` to `inputs` [N, ...], flattened to [N, D]."""
    return inputs.reshape(len(inputs), -1) @ params["kernel"] + params["bias"]


def permute_tiles(image, permutation):
    """Reorders the 3 x 3 tiles of an image [6, 6, 3] by `permutation` [9]."""
    tiles = image.reshape(3, 2, 3, 2, 3).swapaxes(1, 2).reshape(9, 2, 2, 3)
    return tiles[permutation].reshape(3, 3, 2, 2, 3).swapaxes(1, 2).reshape(6, 6, 3)


def infer_pretext_labels(original_images, transformed_images, permutations):
    """Finds the unique jigsaw or rotation transform that maps each image to its counterpart.

    Args:
      original_images: uint8 [N, 6, 6, 3].
      transformed_images: float [N, 6, 6, 3] in [0, 1].
      permutations: The jigsaw permutations [P, 9]; may be empty.

    Returns:
      The jigsaw labels [N] and the rotation labels [N].
    """
    labels = []
    for original, transformed in zip(original_images / 255, transformed_images, strict=True):
        candidates = {(0, turns): np.rot90(original, turns) for turns in range(4)}
        for index, permutation in enumerate(permutations):
            candidates[index, 0] = permute_tiles(original, permutation)
        (label_pair,) = (
            pair for pair, image in candidates.items() if np.allclose(image, transformed)
        )
        labels.append(label_pair)
    return np.array(labels).T
