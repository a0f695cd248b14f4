"""Deterministic weights and images for comparing backbones with PyTorch.

Run this file, with torchvision installed, to store PyTorch's features for them.
"""

import json
import zlib
from pathlib import Path

import numpy as np

FEATURES_FILE = Path(__file__).parent / "testdata" / "torchvision_features.json"
RESNET_NAMES = ("resnet18", "resnet50", "resnet101")
RESNET_IMAGE_SIZE = 45
CAFFE_IMAGE_SIZES = {"alexnet": 225, "cfn": 120, "c_cfn": 120}
STORED_FEATURE_COUNT = 48
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def create_images(size=RESNET_IMAGE_SIZE):
    return np.random.RandomState(0).rand(2, size, size, 3).astype(np.float32)


def create_backbone_images(backbone):
    return create_images(CAFFE_IMAGE_SIZES.get(backbone, RESNET_IMAGE_SIZE))


def subsample_features(features):
    """Takes a ResNet's first features, or evenly spaced ones, which cover all tiles of a C-CFN."""
    feature_count = features.shape[1]
    stride = 1 if feature_count < 4096 else feature_count // STORED_FEATURE_COUNT
    return features[:, ::stride][:, :STORED_FEATURE_COUNT]


def round_features(features):
    return [[float(f"{value:.7g}") for value in row] for row in features.tolist()]


def create_weight(name, shape):
    """Returns a random tensor that is seeded by its PyTorch name."""
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    values = rng.random_sample(shape).astype(np.float32) - 0.5
    if len(shape) > 1:
        return values * np.float32(3 / np.prod(shape[1:]) ** 0.5)
    return values + 1 if name.endswith(("weight", "running_var")) else values / 4


def create_caffe_network(backbone):
    """Builds CaffeNet with the names of its PyTorch port, for full images or for nine tiles."""
    import torch
    from torch import nn
    from torch.nn import functional

    def apply_max_pool(maps):
        return functional.max_pool2d(maps, 3, 2, ceil_mode=True)

    class CaffeNet(nn.Module):
        def __init__(self):
            super().__init__()
            convs = [
                nn.Conv2d(3, 96, 11, stride=4 if backbone == "alexnet" else 2),
                nn.Conv2d(96, 256, 5, padding=2, groups=2),
                nn.Conv2d(256, 384, 3, padding=1),
                nn.Conv2d(384, 384, 3, padding=1, groups=2),
                nn.Conv2d(384, 256, 3, padding=1, groups=2),
            ]
            self.features = nn.ModuleDict({f"conv{i}": conv for i, conv in enumerate(convs, 1)})
            fc6 = nn.LazyLinear(1024 if backbone == "cfn" else 4096)
            self.classifier = nn.ModuleDict({"fc6": fc6, "fc7": nn.LazyLinear(4096)})

        def compute_fc6(self, images):
            maps = 57.6 * images
            for name, conv in self.features.items():
                maps = conv(maps).relu()
                if name in ("conv1", "conv2"):
                    maps = functional.local_response_norm(apply_max_pool(maps), 5, 1e-4, 0.75)
            if backbone != "c_cfn":
                maps = apply_max_pool(maps)
            return self.classifier.fc6(maps.flatten(1)).relu()

        def forward(self, images):
            if backbone == "alexnet":
                tiles = [images]
            else:
                tiles = [tile for row in images.chunk(3, 2) for tile in row.chunk(3, 3)]
            activations = [self.compute_fc6(tile) for tile in tiles]
            if backbone == "c_cfn":
                return torch.cat([self.classifier.fc7(x).relu() for x in activations], 1)
            return self.classifier.fc7(torch.cat(activations, 1)).relu()

    return CaffeNet()


def write_reference_features():
    import torch
    import torchvision

    features = {}
    normalize = torchvision.transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)
    for backbone in (*RESNET_NAMES, *CAFFE_IMAGE_SIZES):
        images = normalize(torch.from_numpy(create_backbone_images(backbone)).permute(0, 3, 1, 2))
        if backbone in CAFFE_IMAGE_SIZES:
            network = create_caffe_network(backbone)
            network(images)  # Initializes the shapes of the lazy layers.
        else:
            network = torchvision.models.get_model(backbone).eval()
            network.fc = torch.nn.Identity()
        for name, tensor in network.state_dict().items():
            if tensor.ndim:
                tensor.copy_(torch.from_numpy(create_weight(name, tuple(tensor.shape))))
        features[backbone] = round_features(subsample_features(network(images)))
    FEATURES_FILE.write_text(json.dumps(features) + "\n")


if __name__ == "__main__":
    write_reference_features()
