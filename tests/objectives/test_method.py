"""Tests of the total loss against NumPy implementations of the paper's equations 1 and 2."""

import jax
import numpy as np
import pytest
from pixel_classifier import (
    NO_AUGMENTATION_OVERRIDES,
    BatchNormClassifier,
    PixelClassifier,
    apply_dense,
    build_method,
    get_recorded_images,
    infer_pretext_labels,
    make_batches,
)
from scipy.special import log_softmax

from ssl_da import load_config
from ssl_da.models import layers
from ssl_da.objectives.registry import get_loss_scalars

BATCH_SIZE = 64
ENTROPY_WEIGHT = 0.1
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("config_name", "jigsaw_weight", "rotation_weight", "is_adapting"),
    [
        ("pacs_dg:deepall", 0, 0, False),
        ("pacs_dg:jigsaw", 0.7, 0, False),
        ("pacs_dg:rotation", 0, 0.8, False),
        ("pacs_dg:jigsaw_rotation", 0.7, 0.7, False),
        ("pacs_da:deepall", 0, 0, False),
        ("pacs_da:jigsaw", 0.7, 0, True),
        ("pacs_da:rotation", 0, 0.8, True),
        ("pacs_da:jigsaw_rotation", 0.2, 0.8, True),
    ],
)
def test_loss_matches_equations_1_and_2(config_name, jigsaw_weight, rotation_weight, is_adapting):
    config = load_config(config_name, NO_AUGMENTATION_OVERRIDES | {"augment.beta": 0.3})
    rng = np.random.default_rng(0)
    source_images, target_images = rng.integers(0, 256, (2, BATCH_SIZE, 6, 6, 3), np.uint8)
    labels = rng.integers(3, size=BATCH_SIZE)
    batches = make_batches(source_images, labels, target_images)
    method = build_method(config, PixelClassifier("digits", num_classes=3))
    (loss, _), variables = jax.device_get(
        jax.jit(method.init_with_output)(KEY, batches, KEY, get_loss_scalars(config), 0.0)
    )

    def compute_log_probabilities(module_name, images):
        return log_softmax(apply_dense(variables["params"][module_name]["head"], images), axis=1)

    stream_names = ["source", "target"] if is_adapting else ["source"]
    recorded_images = get_recorded_images(variables).reshape(-1, BATCH_SIZE, 6, 6, 3)
    assert len(recorded_images) == len(stream_names)
    permutations = variables["state"]["jigsaw"]["permutations"] if jigsaw_weight else []
    rows = np.arange(BATCH_SIZE)
    expected = 0
    for stream_name, images in zip(stream_names, recorded_images, strict=True):
        jigsaw_labels, rotation_labels = infer_pretext_labels(
            batches[stream_name].inputs, images, permutations
        )
        assert jigsaw_labels.any() == (jigsaw_weight > 0)
        assert rotation_labels.any() == (rotation_weight > 0)
        is_untransformed = (jigsaw_labels == 0) & (rotation_labels == 0)
        log_probabilities = compute_log_probabilities("classifier", images)
        if stream_name == "source":
            expected -= log_probabilities[rows, labels][is_untransformed].mean()
        else:
            entropies = -(np.exp(log_probabilities) * log_probabilities).sum(1)
            expected += ENTROPY_WEIGHT * entropies[is_untransformed].mean()
        if jigsaw_weight:
            jigsaw_losses = -compute_log_probabilities("jigsaw", images)[rows, jigsaw_labels]
            expected += jigsaw_weight * jigsaw_losses[rotation_labels == 0].mean()
        if rotation_weight:
            rotation_losses = -compute_log_probabilities("rotation", images)[rows, rotation_labels]
            expected += rotation_weight * rotation_losses[jigsaw_labels == 0].mean()
    assert loss == pytest.approx(expected, rel=1e-5)


def test_shared_and_separate_forward_passes_give_same_loss_and_batch_statistics(monkeypatch):
    config = load_config("pacs_da:rotation", NO_AUGMENTATION_OVERRIDES | {"data.image_size": 4})
    method = build_method(config, BatchNormClassifier("digits", num_classes=3))
    images = np.random.default_rng(0).integers(0, 256, (8, 4, 4, 3), np.uint8)
    # The target is darker, so pooling the two streams' statistics would change the result.
    batches = make_batches(images[:4], np.arange(4) % 3, images[4:] // 3)
    args = batches, KEY, get_loss_scalars(config), 0.0
    variables = jax.jit(method.init)(KEY, *args)

    def apply_method(*, is_shared):
        monkeypatch.setattr(layers, "can_share_forward_pass", lambda _: is_shared)
        return jax.jit(lambda: method.apply(variables, *args, mutable="batch_stats"))()

    jax.tree.map(
        lambda shared, separate: np.testing.assert_allclose(shared, separate, rtol=1e-5),
        apply_method(is_shared=True),
        apply_method(is_shared=False),
    )
