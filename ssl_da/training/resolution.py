"""Resolves a config against its data. Each function returns a copy instead of modifying it."""

import copy
import dataclasses

import jax
from ml_collections import ConfigDict

from ssl_da.data.batch import TARGET_STREAM
from ssl_da.data.benchmarks import get_benchmark
from ssl_da.data.inputs import Inputs
from ssl_da.errors import UserError
from ssl_da.models.backbones import apply_backbone_defaults, get_backbone
from ssl_da.objectives.registry import TERMS
from ssl_da.objectives.term import Term
from ssl_da.runtime import distributed
from ssl_da.runtime.platform import get_fastest_dtype
from ssl_da.storage.metadata import RunMetadata

_INHERITED_MODEL_KEYS = ("backbone", "head", "frozen", "imagenet_logits", "symmetric_input")


def requires_target(config: ConfigDict) -> bool:
    """Returns whether any entry of `config.loss` names the target stream."""
    return any(TARGET_STREAM in entry.get("streams", ()) for entry in config.loss.values())


def resolve_inputs(config: ConfigDict) -> tuple[ConfigDict, Inputs]:
    """Finds the data that a config names.

    Args:
      config: A complete config.

    Returns:
      The config with a benchmark's source and target names filled in, and the inputs.
    """
    config = copy.deepcopy(config)
    data = config.data
    inputs = Inputs(data.sources, data.target or None)
    if data.benchmark:
        benchmark = get_benchmark(data.benchmark)
        task = benchmark.resolve_task(data.sources, data.target)
        data.sources, data.target = task.sources, task.target
        inputs = benchmark.open_task(data.root, task, requires_target(config))
    unlabelled = [*inputs.unlabelled, *data.unlabelled]
    return config, dataclasses.replace(
        inputs, unlabelled=unlabelled, check_set=data.check_set or None
    )


def inherit_model_config(config: ConfigDict, parent_config: ConfigDict) -> ConfigDict:
    """Configures a run that continues from an existing classifier, without sources.

    Args:
      config: A complete config.
      parent_config: The resolved config of the existing classifier.

    Returns:
      The config with the parent's architecture, and without the sources' classification loss.
    """
    config = copy.deepcopy(config)
    config.model.update({key: parent_config.model[key] for key in _INHERITED_MODEL_KEYS})
    config.data.image_size = parent_config.data.image_size
    if tuple(config.loss.classification.streams) == ("source",):
        del config.loss.classification
    return config


def remove_target_terms(config: ConfigDict) -> ConfigDict:
    """Returns `config` without the target stream, and without the terms that depend on it."""
    config = copy.deepcopy(config)
    for name, entry in config.loss.items():
        entry.streams = tuple(stream for stream in entry.streams if stream != TARGET_STREAM)
        if len(entry.streams) < TERMS.get(entry.get("term"), Term).min_stream_count:
            del config.loss[name]
    return config


def resolve_backbone_and_dtype(config: ConfigDict, previous: RunMetadata | None) -> ConfigDict:
    """Resolves the values that depend on the backbone or the devices, and validates them.

    Args:
      config: A config whose automatic keys are set.
      previous: The metadata of the run being resumed, whose dtype is kept.

    Returns:
      The final config.

    Raises:
      UserError: If the image size, the weights or the batch size is invalid.
    """
    config = apply_backbone_defaults(config)
    backbone_name = config.model.backbone
    min_image_size = get_backbone(backbone_name).min_image_size
    if config.data.image_size < min_image_size:
        raise UserError(
            f"data.image_size must be at least {min_image_size} for "
            f"model.backbone={backbone_name!r}; got {config.data.image_size}."
        )
    if config.model.pretrained == "auto":
        raise UserError(
            f"model.pretrained must be a weights file (see docs/configs.md), a workdir or 'none' "
            f"for model.backbone={backbone_name!r}, which has no downloadable weights; got 'auto'."
        )
    if config.train.batch_size % jax.device_count():
        raise UserError(
            f"train.batch_size must be a multiple of the device count, {jax.device_count()}; "
            f"got {config.train.batch_size}."
        )
    if config.train.dtype == "auto":
        fastest_dtype = distributed.run_on_primary(get_fastest_dtype)
        config.train.dtype = previous.config.train.dtype if previous else fastest_dtype
    return config
