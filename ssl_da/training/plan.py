"""Builds and validates everything that defines a run, before any file is written."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from ml_collections import ConfigDict

from ssl_da.config.loading import fill_defaults
from ssl_da.config.validation import check_values
from ssl_da.data import decode
from ssl_da.data.batch import SOURCE_STREAM, TARGET_STREAM
from ssl_da.data.inputs import Inputs
from ssl_da.data.task import Task
from ssl_da.data.task_builder import build_task
from ssl_da.errors import UserError, create_unknown_name_error, format_list
from ssl_da.models.backbones import get_backbone
from ssl_da.models.classifier import build_classifier
from ssl_da.objectives.method import Method, StreamSpec
from ssl_da.objectives.registry import build_terms, get_loss_scalars
from ssl_da.objectives.term import Term
from ssl_da.runtime import distributed, parallel
from ssl_da.storage.metadata import RunMetadata
from ssl_da.storage.workdir import Workdir
from ssl_da.training import resolution
from ssl_da.training.auto_config import resolve_auto_config
from ssl_da.training.feature_encoder import FeatureEncoder
from ssl_da.training.image_encoder import ImageEncoder
from ssl_da.training.optimizer import Hyperparameters, Optimizer
from ssl_da.training.pretrained_weights import PretrainedWeights
from ssl_da.training.schedule import Schedule, create_schedule


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The definition of a run.

    Attributes:
      metadata: The contents of run.json, including the resolved config.
      task: The data.
      encoder: Loads and encodes either images or frozen features.
      method: Computes the loss.
      pretrained: The initial weights.
      optimizer: The static optimizer settings.
      schedule: The step counts.
      hyperparameters: The traced scalars of the train step.
    """

    metadata: RunMetadata
    task: Task
    encoder: ImageEncoder | FeatureEncoder
    method: Method
    pretrained: PretrainedWeights
    optimizer: Optimizer
    schedule: Schedule
    hyperparameters: Hyperparameters

    @property
    def config(self) -> ConfigDict:
        """The resolved config."""
        return self.metadata.config

    @property
    def is_adapting(self) -> bool:
        """Whether the method reads the target stream."""
        return TARGET_STREAM in self.method.stream_names

    @property
    def images_per_step(self) -> int:
        """The number of images in a step, over all streams and devices."""
        group_count = sum(stream.group_count for stream in self.method.streams)
        return self.config.train.batch_size * group_count


def find_metadata_on_primary(workdir: Workdir) -> RunMetadata | None:
    """Reads the run.json of `workdir` on the primary host, and returns it on every host."""

    def read_json() -> dict | None:
        metadata = workdir.find_metadata()
        return metadata.to_json() if metadata else None

    data = distributed.run_on_primary(read_json)
    return RunMetadata.from_json(data) if data else None


def _find_parent(
    config: ConfigDict, inputs: Inputs, previous: RunMetadata | None
) -> RunMetadata | None:
    """Returns the run that defines the classes and architecture of a run without sources."""
    if inputs.sources or not config.data.labelled:
        return None
    if previous and not previous.config.data.sources:
        return previous
    parent = find_metadata_on_primary(Workdir(config.model.pretrained))
    return parent if parent and parent.classes else None


def _check_streams(
    config: ConfigDict, task: Task, inputs: Inputs, term_name_by_stream: dict[str, str]
) -> None:
    """Checks the data against the streams that the terms read."""
    for stream_name in term_name_by_stream:
        if stream_name not in task.streams:
            raise create_unknown_name_error("stream", stream_name, task.streams)
    if not term_name_by_stream:
        raise UserError("config.loss must have a term that reads a stream; got none.")
    if SOURCE_STREAM in term_name_by_stream and not len(task.streams[SOURCE_STREAM]):
        raise UserError(
            f"loss.{term_name_by_stream[SOURCE_STREAM]} requires source images; got none. "
            "Pass --source DIR."
        )
    is_adapting = TARGET_STREAM in term_name_by_stream or resolution.requires_target(config)
    if is_adapting and not len(task.streams[TARGET_STREAM]):
        option = "--target DIR" if config.data.adapt_to_target else "--unlabelled DIR"
        raise UserError(
            f"This config requires unlabelled images to adapt to; got none. Pass {option}, or "
            "choose a config for generalization."
        )
    if not is_adapting and inputs.unlabelled and config.data.labelled:
        raise UserError("This config trains on the sources only, so it cannot use --unlabelled.")
    unused_names = inputs.streams.keys() - term_name_by_stream.keys()
    if unused_names:
        raise UserError(
            f"Each key of streams must be used by a term of config.loss; got the unused "
            f"streams {format_list(sorted(unused_names))}."
        )


def _create_stream_specs(
    config: ConfigDict, task: Task, inputs: Inputs, terms: Sequence[tuple[str, Term]]
) -> tuple[StreamSpec, ...]:
    term_name_by_stream = {view.stream: name for name, term in terms for view in term.views()}
    _check_streams(config, task, inputs, term_name_by_stream)
    return tuple(
        StreamSpec(
            name=name,
            is_labelled=stream.labels is not None,
            group_count=len(task.split_into_groups(stream, per_domain=config.data.per_domain)),
        )
        for name, stream in task.streams.items()
        if name in term_name_by_stream
    )


def _create_hyperparameters(config: ConfigDict, schedule: Schedule) -> Hyperparameters:
    hyperparameters = Hyperparameters(
        seed=config.seed,
        total_steps=schedule.total_steps,
        drop_interval=schedule.drop_interval,
        learning_rate=config.train.learning_rate,
        momentum=config.train.momentum,
        weight_decay=config.train.weight_decay,
        loss=get_loss_scalars(config),
        max_drop_count=config.train.drops,
        head_rate_factor=config.train.head_rate_factor,
        node_decay=config.graph.node_decay,
        warmup_steps=int(config.train.warmup * schedule.total_steps),
    )
    return jax.tree.map(
        lambda value: np.float32(value) if isinstance(value, float) else np.int32(value),
        hyperparameters,
    )


def create_plan(config: ConfigDict, inputs: Inputs | None, previous: RunMetadata | None) -> Plan:
    """Plans a run.

    Args:
      config: The config. It is not modified.
      inputs: The data, or None for the data that the config names.
      previous: The metadata of the run being resumed, or None.

    Returns:
      The plan.

    Raises:
      UserError: If the config or the data is invalid.
    """
    config = fill_defaults(config)
    check_values(config)
    if config.model.backbone:
        get_backbone(config.model.backbone)  # Reject an unknown name before scanning the data.
    if inputs is None:
        config, inputs = resolution.resolve_inputs(config)
    parent = _find_parent(config, inputs, previous)
    if parent:
        config = resolution.inherit_model_config(config, parent.config)

    hash_pixels = previous.hashes_pixels if previous else True
    # Existing weights expect the preprocessing that they were trained with.
    existing_run = previous or parent
    decoder_version = existing_run.decoder_version if existing_run else decode.VERSION
    task = build_task(
        inputs,
        labelled=config.data.labelled,
        adapt_to_target=config.data.adapt_to_target,
        validation_fraction=config.data.validation_fraction,
        seed=config.seed,
        skip_unreadable=config.data.skip_unreadable,
        hash_pixels=hash_pixels,
        decoder_version=decoder_version,
        inherited_classes=parent.classes if parent else (),
        inherited_class_numbers=parent.class_numbers if parent else None,
    )
    if config.data.target_optional and not len(task.streams[TARGET_STREAM]):
        config = resolution.remove_target_terms(config)
    config, auto_keys = resolve_auto_config(config, task, previous)
    config = resolution.resolve_backbone_and_dtype(config, previous)

    classifier = build_classifier(config, len(task.classes), len(task.domains), config.train.dtype)
    encoder: ImageEncoder | FeatureEncoder
    if config.model.frozen:
        encoder = FeatureEncoder.from_config(config, classifier)
    else:
        encoder = ImageEncoder.from_config(config)
    terms = build_terms(config)
    method = Method(
        classifier=classifier,
        terms=terms,
        encoder=encoder,
        streams=_create_stream_specs(config, task, inputs, terms),
        num_domains=len(task.domains),
        axis_name=parallel.AXIS_NAME,
    )
    epoch_groups = task.split_into_groups(task.primary_stream, per_domain=config.data.per_domain)
    schedule = create_schedule(config.train, len(task.primary_stream), len(epoch_groups))
    return Plan(
        metadata=RunMetadata(
            config=config,
            classes=task.classes,
            class_numbers=dict(task.class_numbers),
            stored_size=encoder.stored_size,
            fingerprint=task.compute_fingerprint(),
            domains=task.domains,
            domain_digests=task.compute_domain_digests(),
            auto_keys=auto_keys,
            hashes_pixels=hash_pixels,
            decoder_version=decoder_version,
        ),
        task=task,
        encoder=encoder,
        method=method,
        pretrained=PretrainedWeights(
            source=config.model.pretrained,
            backbone=config.model.backbone,
            includes_head=parent is not None,
        ),
        optimizer=Optimizer(
            name=config.train.optimizer,
            nesterov=config.train.nesterov,
            cosine_decay=config.train.decay == "cosine",
        ),
        schedule=schedule,
        hyperparameters=_create_hyperparameters(config, schedule),
    )
