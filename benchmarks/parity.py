"""Compares ssl-da's float32 features with PyTorch's, for the same pretrained weights."""

import argparse
import sys

import jax
import numpy as np
import safetensors.torch
import torch
import torchvision

from benchmarks.torch_baseline import IMAGENET_NORMALIZATION, Dinov2
from ssl_da.data.decode import decode_image
from ssl_da.data.formats import open_domain
from ssl_da.models import pretrained
from ssl_da.models.backbones import get_backbone
from ssl_da.models.classifier import Classifier
from ssl_da.utils.trees import get_submodule_variables

_IMAGE_COUNT = 8
_IMAGE_SIZE = 224
_CLASS_COUNT = 2  # Arbitrary: only the features are compared.
_MAX_RELATIVE_ERROR = 1e-4


def _compute_torch_features(backbone_name: str, images: np.ndarray) -> np.ndarray:
    network: torch.nn.Module
    if backbone_name == "dinov2_small":
        network = Dinov2()
    else:
        weights_path = pretrained.locate_weights(str(get_backbone(backbone_name).weights))
        network = torchvision.models.get_model(backbone_name)
        network.load_state_dict(safetensors.torch.load_file(weights_path))
        network.fc = torch.nn.Identity()
    inputs = IMAGENET_NORMALIZATION(torch.from_numpy(images).permute(0, 3, 1, 2))
    return network.eval()(inputs).detach().numpy()


def _compute_jax_features(backbone_name: str, images: np.ndarray) -> np.ndarray:
    backbone = get_backbone(backbone_name)
    weights = str(backbone.weights)
    model = Classifier(backbone_name, _CLASS_COUNT)
    variables = dict(jax.jit(model.init)(jax.random.key(0), images))
    backbone_variables = pretrained.match_weights(
        pretrained.read_weights(weights, backbone),
        expected=get_submodule_variables(variables, "backbone"),
        source=weights,
    )
    for collection, tree in backbone_variables.items():
        variables[collection] = {**variables[collection], "backbone": tree}
    features = jax.jit(model.apply)(variables, images)[0]
    return np.asarray(features)


def _compute_relative_error(backbone_name: str, images: np.ndarray) -> float:
    """Compares the features of float32 images `[N, H, W, 3]` in [0, 1] by the Frobenius norm."""
    actual = _compute_jax_features(backbone_name, images)
    expected = _compute_torch_features(backbone_name, images)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def main() -> None:
    """Prints each backbone's relative error, and exits with 1 if any exceeds the tolerance."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--images", required=True, help=f"image directory; the first {_IMAGE_COUNT} are used"
    )
    parser.add_argument("backbones", nargs="+", help="values of model.backbone")
    args = parser.parse_args()
    items = open_domain(args.images).items[:_IMAGE_COUNT]
    images = np.stack([decode_image(item, _IMAGE_SIZE) for item in items]) / np.float32(255)
    errors = {name: _compute_relative_error(name, images) for name in args.backbones}
    for name, error in errors.items():
        print(f"{name}: relative error {error:.1e}")
    is_within_tolerance = all(error < _MAX_RELATIVE_ERROR for error in errors.values())
    sys.exit(0 if is_within_tolerance else 1)


if __name__ == "__main__":
    main()
