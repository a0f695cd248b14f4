import json

import dinov2_reference
import jax
import numpy as np
import pytest
import safetensors.numpy
import torchvision_reference as reference
from helpers import compute_relative_error
from model_helpers import PLATFORMS, get_backbone_shapes, load_weights, write_torch_weights

from ssl_da.data.decode import decode_image
from ssl_da.models import layers
from ssl_da.models.classifier import Classifier
from ssl_da.runtime.platform import override_platform


def compute_features(backbone, backbone_variables, images, platform):
    variables = {name: {"backbone": tree} for name, tree in backbone_variables.items()}
    with override_platform(platform):
        return jax.jit(Classifier(backbone, 0).apply)(variables, images)[0]


@pytest.mark.parametrize("backbone", [*reference.RESNET_NAMES, *reference.CAFFE_IMAGE_SIZES])
def test_features_match_pytorch_on_every_platform(backbone, tmp_path):
    source = write_torch_weights(backbone, tmp_path / "weights.safetensors")
    variables = load_weights(source, backbone, get_backbone_shapes(backbone))
    images = reference.create_backbone_images(backbone)
    expected = json.loads(reference.FEATURES_FILE.read_text())[backbone]
    for platform in PLATFORMS:
        features = compute_features(backbone, variables, images, platform)
        assert compute_relative_error(reference.subsample_features(features), expected) < 1e-4


def test_dinov2_matches_transformers_on_every_platform(tmp_path):
    expected = json.loads(dinov2_reference.FEATURES_FILE.read_text())
    source = str(tmp_path / "weights.safetensors")
    safetensors.numpy.save_file(dinov2_reference.create_weights(expected["shapes"]), source)
    variables = load_weights(source, "dinov2_small", get_backbone_shapes("dinov2_small"))
    for platform in PLATFORMS:
        features = compute_features("dinov2_small", variables, dinov2_reference.IMAGES, platform)
        features = features[:, :: dinov2_reference.FEATURE_STRIDE]
        assert compute_relative_error(features, expected["features"]) < 1e-4


def test_digits_net_has_published_shapes_and_matches_across_platforms():
    model = Classifier("digits", 10)
    images = reference.create_images()[:, :33, :33]
    variables = jax.jit(model.init)(jax.random.key(0), images)
    params = variables["params"]["backbone"]
    assert {name: layer["kernel"].shape for name, layer in params.items()} == {
        "conv1": (5, 5, 3, 64),
        "conv2": (5, 5, 64, 128),
        "fc1": (3200, 1024),
        "fc2": (1024, 1024),
    }
    with override_platform("cpu"):
        cpu_logits = model.apply(variables, images)[1]
    with override_platform("gpu"):
        gpu_logits = model.apply(variables, images)[1]
    assert compute_relative_error(cpu_logits, gpu_logits) < 1e-5


@pytest.mark.parametrize("platform", PLATFORMS)
def test_evaluation_resize_matches_pillow(platform):
    model = Classifier("digits", 10)
    pixels = (reference.create_images()[:, :20, :20] * 255).astype(np.uint8)
    resized_images = np.stack([decode_image(image, 18) for image in pixels]) / 255
    with override_platform(platform):
        variables = jax.jit(model.init)(jax.random.key(0), resized_images)
        actual = model.apply(variables, pixels, 18, method="compute_outputs")[0]
        expected = model.apply(variables, resized_images)[0]
    assert compute_relative_error(actual, expected) < 3e-3


def test_imagenet_logits_use_pretrained_classifier(tmp_path):
    source = write_torch_weights("resnet18", tmp_path / "weights.safetensors")
    tensors = safetensors.numpy.load_file(source)
    rng = np.random.default_rng(0)
    tensors |= {"fc.weight": rng.random((1000, 512)), "fc.bias": rng.random(1000)}
    source = str(tmp_path / "with_classifier.safetensors")
    safetensors.numpy.save_file(tensors, source)
    shapes = get_backbone_shapes("resnet18", imagenet_logits=True)
    params = {
        "backbone": load_weights(source, "resnet18", shapes)["params"],
        "head": {"kernel": np.ones((1000, 2)), "bias": np.ones(2)},
    }
    maps = layers.from_images(np.ones((1, 2, 2, 512), np.float32))
    model = Classifier("resnet18", 2, imagenet_logits=True)
    features = model.apply({"params": params}, maps, method="classify_maps")[0]
    expected = tensors["fc.weight"].sum(1) + tensors["fc.bias"]
    np.testing.assert_allclose(features[0], expected, rtol=1e-5)


def test_c_cfn_logits_are_maximum_over_tiles():
    features = np.zeros((1, 9, 2), np.float32)
    features[0, 3] = (5, -1)
    features[0, 7] = (1, 2)
    variables = {"params": {"head": {"kernel": np.eye(2, dtype=np.float32), "bias": np.zeros(2)}}}
    outputs = Classifier("c_cfn", 2).apply(variables, features.reshape(1, -1), method="apply_head")
    assert outputs.logits.tolist() == [[5, 2]]
