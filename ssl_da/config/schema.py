"""The config keys and their default values. docs/configs.md documents each key."""

from ml_collections import ConfigDict
from ml_collections.config_dict import FieldReference, placeholder

from ssl_da.config import terms


def create_base_config() -> ConfigDict:
    """Creates the base of all configs: source-only ResNet training as in Bucci et al."""
    # A `FieldReference` retains its type when a recipe sets it to None, which marks the key for
    # `ssl_da.training.auto_config` to resolve.
    return ConfigDict(
        {
            "name": "",
            "seed": 0,
            "data": {
                "benchmark": "",
                "root": "",
                "sources": (),
                "target": "",
                "unlabelled": (),
                "check_set": "",
                "skip_unreadable": False,
                "image_size": placeholder(int),
                "validation_fraction": 0.1,
                "adapt_to_target": True,
                "target_optional": False,
                "per_domain": False,
                "labelled": True,
                "resident_gb": placeholder(float),
            },
            "augment": {
                "min_area": 0.8,
                "flip": 0.5,
                "jitter": 0.4,
                "grey_tile": 0.1,
                "grid": 3,
                "beta": FieldReference(1.0),
                "strong": 0.0,
            },
            "model": {
                "backbone": FieldReference("resnet18"),
                "pretrained": "auto",
                "head": "linear",
                "imagenet_logits": False,
                "symmetric_input": False,
                "ten_crop": False,
                "frozen": FieldReference(False),
                "centre_domains": False,
            },
            "graph": {
                "sigma": 0.005,
                "live": False,
                "prototypes": False,
                "dropout": 0.5,
                "hint_after": False,
                "node_decay": 5e-3,
            },
            "loss": {"classification": terms.classification()},
            "train": {
                "epochs": FieldReference(30),
                "steps": placeholder(int),
                "batch_size": FieldReference(128),
                "learning_rate": FieldReference(1e-3),
                "head_rate_factor": FieldReference(1.0),
                "warmup": 0.0,
                "decay": "step",
                "drop_after": 0.8,
                "drops": 1,
                "optimizer": FieldReference("sgd"),
                "momentum": 0.9,
                "nesterov": True,
                "weight_decay": FieldReference(5e-4),
                "dtype": "auto",
                "log_every": 20,
                "select": "validation",
                "calibrate": False,
                "oracle": False,
                "score_pretext": False,
            },
        }
    )
