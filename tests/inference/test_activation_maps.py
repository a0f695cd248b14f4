"""Tests class activation maps."""

import jax
import numpy as np
from helpers import compute_relative_error, make_images

import ssl_da
from ssl_da.inference.activation_maps import compile_activation_maps
from ssl_da.models import layers
from ssl_da.models.classifier import Classifier
from ssl_da.runtime import parallel


def test_resnet_map_equals_feature_maps_weighted_by_head_kernel():
    image_size = 70
    classifier = Classifier("resnet18", 3)
    images = np.random.default_rng(0).integers(0, 256, (2, image_size, image_size, 3), np.uint8)
    variables = jax.jit(classifier.init)(jax.random.key(0), images / 255)
    class_indices = np.array([1, -1])  # -1 selects the predicted class.
    outputs = compile_activation_maps(classifier, image_size)(
        parallel.replicate(variables), parallel.shard(images), parallel.shard(class_indices)
    )
    logits, activation_maps = parallel.unshard(outputs)

    @jax.jit
    def compute_feature_maps(variables):
        return classifier.apply(variables, images, image_size, method="compute_feature_maps")

    feature_maps = layers.to_images(compute_feature_maps(variables))
    class_weights = np.asarray(variables["params"]["head"]["kernel"])[:, [1, logits[1].argmax()]]
    position_count = 3 * 3
    expected = np.einsum("nhwc,cn->nhw", feature_maps, class_weights) / position_count
    assert compute_relative_error(activation_maps, expected) < 1e-4


def test_explain_uses_given_label_instead_of_prediction(trained_workdir, domain_root):
    model = ssl_da.load(trained_workdir)
    images = domain_root / "target"
    default_result = model.explain(images)
    red_result = model.explain(images, "Red")
    assert default_result.labels.tolist() == model.predict(images).tolist()
    np.testing.assert_allclose(red_result.confidences, model.predict_proba(images)[:, 2], atol=1e-5)
    is_same_map = np.isclose(default_result.maps, red_result.maps).ravel()
    assert is_same_map.tolist() == [False] * 14 + [True] * 7  # The last 7 images are red.


def test_tiled_backbone_produces_map_of_full_image():
    images, labels = make_images(0, images_per_class=1)
    overrides = {
        "model.pretrained": "none",
        "data.image_size": 75,
        "train.steps": 1,
        "train.batch_size": 2,
    }
    model = ssl_da.fit((images, labels), config="pacs_dg:c_cfn_deepall", overrides=overrides)
    activation_maps = model.explain(images).maps
    assert activation_maps.shape == (3, 6, 6)
    assert np.isfinite(activation_maps).all()
    assert activation_maps.any()
