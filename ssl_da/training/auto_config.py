"""Resolves the config keys that a recipe sets to None, from the backbone, data and platform."""

import contextlib
import copy
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from ssl_da.config import keys, terms
from ssl_da.config.validation import OPTIONAL_KEYS
from ssl_da.data import decode
from ssl_da.data.task import Task
from ssl_da.models.backbones import DEFAULT_BACKBONES, get_backbone
from ssl_da.runtime import distributed
from ssl_da.runtime.platform import is_cpu
from ssl_da.storage.metadata import RunMetadata


class _OptimizerDefaults(NamedTuple):
    """Values for the keys of the same names in `config.train`."""

    learning_rate: float
    head_rate_factor: float
    weight_decay: float


_PHOTO_BACKBONE, _SMALL_IMAGE_BACKBONE = DEFAULT_BACKBONES
_SMALL_IMAGE_SIZE = 64
_CPU_IMAGE_SIZE = 111
_SIZE_SAMPLE_COUNT = 32
_SMALL_DATASET_IMAGES_PER_CLASS = 200
_MIN_IMAGES_FOR_FULL_BATCH = 1000
_FULL_BATCH_SIZE = 64
_FROZEN_BATCH_SIZE_RANGE = (16, 256)
_EPOCH_COUNT = 20
_STEP_RANGES = {"frozen": (300, 4000), "random": (1000, 20_000)}
_CPU_STEP_RANGE = (300, 1000)
_ACCELERATOR_STEP_RANGE = (300, 20_000)

# By training mode: "frozen", "random" initialization, or the family of a fine-tuned backbone.
# Then by optimizer, of which the first is the mode's default.
_OPTIMIZER_DEFAULTS = {
    "resnet": {
        "sgd": _OptimizerDefaults(6e-3, 1.0, 5e-4),
        "adam": _OptimizerDefaults(1e-4, 10.0, 0.0),
    },
    "plain": {
        "sgd": _OptimizerDefaults(1e-3, 10.0, 5e-4),
        "adam": _OptimizerDefaults(2e-5, 50.0, 0.0),
    },
    "transformer": {
        "adam": _OptimizerDefaults(1e-5, 100.0, 0.0),
        "sgd": _OptimizerDefaults(1e-4, 10.0, 0.0),
    },
    "random": {
        "adam": _OptimizerDefaults(1e-3, 1.0, 0.0),
        "sgd": _OptimizerDefaults(1e-2, 1.0, 5e-4),
    },
    "frozen": {
        "sgd": _OptimizerDefaults(6e-3, 50.0, 1e-3),
        "adam": _OptimizerDefaults(3e-3, 1.0, 1e-3),
    },
}
_CONVOLUTIONAL_MODES = ("resnet", "plain", "random")
_FROZEN_LOSS_WEIGHTS = {"self_training": 1.0}
_FINE_TUNING_LOSS_WEIGHTS = {"rotation": 0.8, "impurity": 1.0}
_SMALL_DATASET_LOSS_WEIGHTS = _FINE_TUNING_LOSS_WEIGHTS | {"rotation": 0.2}
_BETA = 0.6
_SMALL_DATASET_BETA = 0.8


def _has_small_images(config: ConfigDict, task: Task) -> bool:
    """Compares the median longer side of a sample of training images with `_SMALL_IMAGE_SIZE`."""
    stream = task.primary_stream
    side_lengths: list[float] = []
    for index in stream.indices[:: math.ceil(len(stream) / _SIZE_SAMPLE_COUNT)]:
        with contextlib.suppress(Exception):  # Unreadable images are reported when they load.
            side_lengths.append(max(decode.read_dimensions(task.pools[stream.pool].items[index])))
    median_side = float(np.median(side_lengths)) if side_lengths else math.inf
    return min(config.data.image_size or math.inf, median_side) <= _SMALL_IMAGE_SIZE


def _requires_images(config: ConfigDict) -> bool:
    """Returns whether the user has enabled a setting that a frozen backbone does not support."""
    has_pretext_weight = any(
        entry[key] is not None
        for entry in config.loss.values()
        if terms.is_pretext(entry)
        for key in terms.get_weight_keys(entry)
    )
    return has_pretext_weight or config.model.ten_crop or not config.data.labelled


def _select_backbone(config: ConfigDict, has_small_images: bool) -> tuple[str, str]:
    """Returns the backbone's name and the training mode, a key of `_OPTIMIZER_DEFAULTS`."""
    model = config.model
    can_freeze = not _requires_images(config) and model.frozen is not False
    # DINOv2's features are poor on thumbnails and digits, and fine-tuning it is slow.
    use_photo_backbone = can_freeze and not has_small_images and model.pretrained == "auto"
    name = model.backbone or (_PHOTO_BACKBONE if use_photo_backbone else _SMALL_IMAGE_BACKBONE)
    backbone = get_backbone(name)
    weights = backbone.weights if model.pretrained == "auto" else model.pretrained
    if model.frozen or (can_freeze and backbone.family == "transformer" and weights != "none"):
        return name, "frozen"
    return name, "random" if weights == "none" else backbone.family


def _select_image_size(backbone_name: str, mode: str, has_small_images: bool) -> int:
    backbone = get_backbone(backbone_name)
    if backbone.family != "resnet" or mode == "frozen":
        return backbone.image_size
    if has_small_images:
        return _SMALL_IMAGE_SIZE
    return _CPU_IMAGE_SIZE if is_cpu() else backbone.image_size


def _select_batch_size(config: ConfigDict, image_count: int, mode: str, image_size: int) -> int:
    if mode == "frozen":
        # An explicit number of epochs must still yield the minimum number of steps.
        example_count = image_count * (config.train.epochs or math.inf)
        min_steps, _ = _STEP_RANGES["frozen"]
        batch_size = int(np.clip(example_count / min_steps, *_FROZEN_BATCH_SIZE_RANGE))
    elif image_count < _MIN_IMAGES_FOR_FULL_BATCH or (is_cpu() and image_size > _CPU_IMAGE_SIZE):
        batch_size = _FULL_BATCH_SIZE // 2
    else:
        batch_size = _FULL_BATCH_SIZE
    return math.ceil(batch_size / jax.device_count()) * jax.device_count()


def _select_optimizer(
    config: ConfigDict, mode: str, images_per_step: int
) -> tuple[str, _OptimizerDefaults]:
    """Returns the optimizer that the run uses, and its default hyperparameters."""
    # For a convolutional network, an explicit learning rate applies to all layers, and is SGD's
    # unless the optimizer is explicit too.
    is_uniform_rate = config.train.learning_rate is not None and mode in _CONVOLUTIONAL_MODES
    defaults_by_optimizer = _OPTIMIZER_DEFAULTS["resnet" if is_uniform_rate else mode]
    optimizer = config.train.optimizer or next(iter(defaults_by_optimizer))
    defaults = defaults_by_optimizer[optimizer]
    if is_uniform_rate:
        defaults = defaults._replace(head_rate_factor=1.0)
    if optimizer == "sgd":
        batch_ratio = min(images_per_step / _FULL_BATCH_SIZE, 1)
        defaults = defaults._replace(learning_rate=defaults.learning_rate * batch_ratio)
    return optimizer, defaults


def _select_beta(config: ConfigDict, is_small_dataset: bool) -> float:
    # The weights of a stream that the run lacks are unused.
    weights = [
        entry.get(f"{stream}_weight")
        for entry in filter(terms.is_pretext, config.loss.values())
        for stream in entry.streams
    ]
    if set(weights) == {0}:
        return 1.0  # Rotated images would be excluded from the class loss, and train nothing.
    return _SMALL_DATASET_BETA if is_small_dataset else _BETA


def _compute_auto_values(config: ConfigDict, task: Task) -> dict[str, Any]:
    """Returns a value for every key that can be automatic, by dotted key."""
    image_count = len(task.primary_stream)
    has_small_images = _has_small_images(config, task)
    backbone, mode = _select_backbone(config, has_small_images)
    image_size = config.data.image_size or _select_image_size(backbone, mode, has_small_images)
    batch_size = config.train.batch_size or _select_batch_size(
        config, image_count, mode, image_size
    )
    step_range = _STEP_RANGES.get(mode, _CPU_STEP_RANGE if is_cpu() else _ACCELERATOR_STEP_RANGE)
    step_count = int(np.clip(_EPOCH_COUNT * image_count // batch_size, *step_range))

    # A high learning rate and a strong rotation loss overwrite pretrained features, which a small
    # dataset cannot relearn.
    min_image_count = _SMALL_DATASET_IMAGES_PER_CLASS * len(task.classes)
    is_small_dataset = mode == "resnet" and image_count < min_image_count
    groups = task.split_into_groups(task.primary_stream, per_domain=config.data.per_domain)
    optimizer, optimizer_defaults = _select_optimizer(
        config, "plain" if is_small_dataset else mode, batch_size * len(groups)
    )
    if mode == "frozen":
        loss_weights = _FROZEN_LOSS_WEIGHTS
    elif is_small_dataset:
        loss_weights = _SMALL_DATASET_LOSS_WEIGHTS
    else:
        loss_weights = _FINE_TUNING_LOSS_WEIGHTS

    values = {
        "model.backbone": backbone,
        "model.frozen": mode == "frozen",
        "data.image_size": image_size,
        "augment.beta": _select_beta(config, is_small_dataset),
        "train.optimizer": optimizer,
        "train.batch_size": batch_size,
        "train.steps": None if config.train.epochs else step_count,
    }
    values |= {f"train.{key}": value for key, value in optimizer_defaults._asdict().items()}
    for name, entry in config.loss.items():
        for key in terms.get_weight_keys(entry):
            values[f"loss.{name}.{key}"] = loss_weights.get(name, 0.0)
    return values


def resolve_auto_config(
    config: ConfigDict, task: Task, previous: RunMetadata | None
) -> tuple[ConfigDict, tuple[str, ...]]:
    """Sets the keys whose value is None, and removes terms whose weights all resolve to 0.

    Args:
      config: A complete config. It is not modified.
      task: The data of the run.
      previous: The metadata of the run being resumed, whose automatic values are kept.

    Returns:
      The resolved config, and the sorted keys that were set.
    """
    unset_keys = {key for key, value in keys.flatten_config(config).items() if value is None}
    if unset_keys.issubset(OPTIONAL_KEYS):
        return config, ()
    auto_values = distributed.run_on_primary(lambda: _compute_auto_values(config, task))
    if previous:
        previous_values = keys.flatten_config(previous.config)
        for key in auto_values.keys() & set(previous.auto_keys):
            auto_values[key] = previous_values.get(key, 0.0)  # A removed term had weight 0.
    auto_values = {
        key: value for key, value in auto_values.items() if key in unset_keys and value is not None
    }
    config = copy.deepcopy(config)
    for key, value in auto_values.items():
        keys.set_key(config, key, value)
    for name, entry in config.loss.items():
        weights = [auto_values.get(f"loss.{name}.{key}") for key in terms.get_weight_keys(entry)]
        if weights and all(weight == 0 for weight in weights):
            del config.loss[name]
    return config, tuple(sorted(auto_values))
