"""Validation of config values."""

import math

import numpy as np
from ml_collections import ConfigDict

from ssl_da.config import keys
from ssl_da.errors import UserError, create_unknown_name_error

# The train step receives config values as int32 and float32.
_MAX_MAGNITUDE = 2**31 - 1
MAX_STEP_COUNT = 10**9
# Inclusive (minimum, maximum) by key.
_RANGES = {
    "seed": (0, _MAX_MAGNITUDE),
    "data.image_size": (8, 2048),
    "data.validation_fraction": (0, 0.9),
    "data.resident_gb": (0, math.inf),
    "augment.min_area": (0.01, 1),
    "augment.flip": (0, 1),
    "augment.jitter": (0, 1),
    "augment.grey_tile": (0, 1),
    "augment.grid": (2, 4),
    "augment.beta": (0, 1),
    "augment.strong": (0, 1),
    "graph.sigma": (1e-6, _MAX_MAGNITUDE),
    "graph.dropout": (0, 0.99),
    "graph.node_decay": (0, _MAX_MAGNITUDE),
    "loss.domain_masking.mask_ratio": (0, 1),
    "train.epochs": (1, 10**6),
    "train.steps": (1, MAX_STEP_COUNT),
    "train.batch_size": (1, 2**18),
    "train.learning_rate": (0, _MAX_MAGNITUDE),
    "train.head_rate_factor": (0, _MAX_MAGNITUDE),
    "train.warmup": (0, 1),
    "train.drop_after": (0, 1),
    "train.drops": (0, 10),
    "train.momentum": (0, 1),
    "train.weight_decay": (0, _MAX_MAGNITUDE),
    "train.log_every": (1, _MAX_MAGNITUDE),
}
SELECTION_RULES = ("validation", "last", "last_sound", "information", "confidence", "density")
_CHOICES = {
    "train.dtype": ("auto", "float32", "bfloat16"),
    "train.optimizer": ("sgd", "adam"),
    "train.select": SELECTION_RULES,
    "train.decay": ("step", "cosine"),
}
# Keys that may still be None after `ssl_da.training.auto_config` has resolved a config.
OPTIONAL_KEYS = ("data.image_size", "data.resident_gb", "train.steps")


def check_values(config: ConfigDict) -> None:
    """Checks the numeric ranges and the enumerated values of a config.

    Args:
      config: A complete config. None is accepted for every key: the key is either optional, or
        resolved later by `ssl_da.training.auto_config`.

    Raises:
      UserError: If a value is not finite, is out of range, or is not one of its key's choices.
    """
    values = keys.flatten_config(config)
    for key, value in values.items():
        minimum, maximum = _RANGES.get(key, (-_MAX_MAGNITUDE, _MAX_MAGNITUDE))
        # Every comparison with NaN is false.
        if isinstance(value, int | float | np.number) and not minimum <= value <= maximum:
            raise UserError(f"{key} must be between {minimum} and {maximum}; got {value}.")
    for key, choices in _CHOICES.items():
        if values[key] is not None and values[key] not in choices:
            raise create_unknown_name_error(key, str(values[key]), choices)
