"""Deterministic weights and images for comparing DINOv2 with the transformers library.

Run this file, with transformers installed, to store its features for them.
"""

import json
from pathlib import Path

import numpy as np
import torchvision_reference

FEATURES_FILE = Path(__file__).parent / "testdata" / "dinov2_features.json"
IMAGES = torchvision_reference.create_images(70)
FEATURE_STRIDE = 16
BLOCK_COUNT = 12
HUB_NAME = "facebook/dinov2-small"


def create_weights(shapes):
    """Creates a state dict from `shapes`, repeating the entries of block 0 for every block."""
    all_shapes = {
        name.replace(".0.", f".{index}."): shape
        for name, shape in shapes.items()
        for index in range(BLOCK_COUNT)
    }
    return {
        name: torchvision_reference.create_weight(name, shape) for name, shape in all_shapes.items()
    }


def write_reference_features():
    import safetensors.numpy
    import torch
    import transformers
    from huggingface_hub import hf_hub_download

    published_tensors = safetensors.numpy.load_file(hf_hub_download(HUB_NAME, "model.safetensors"))
    shapes = {
        name: tensor.shape
        for name, tensor in published_tensors.items()
        if ".0." in name or ".layer." not in name
    }
    tensors = {name: torch.from_numpy(tensor) for name, tensor in create_weights(shapes).items()}
    config = transformers.Dinov2Config.from_pretrained(HUB_NAME)
    network = transformers.Dinov2Model.from_pretrained(None, config=config, state_dict=tensors)
    mean = np.float32(torchvision_reference.IMAGENET_MEAN)
    std = np.float32(torchvision_reference.IMAGENET_STD)
    images = torch.from_numpy((IMAGES - mean) / std).permute(0, 3, 1, 2)
    tokens = network.eval()(images).last_hidden_state
    features = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)[:, ::FEATURE_STRIDE]
    reference = {"shapes": shapes, "features": torchvision_reference.round_features(features)}
    FEATURES_FILE.write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    write_reference_features()
