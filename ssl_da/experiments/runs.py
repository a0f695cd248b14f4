"""Loads finished runs, and groups those whose metrics are comparable."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from ssl_da.config.keys import flatten_config
from ssl_da.config.loading import list_builtin_variants, load_config
from ssl_da.config.schema import create_base_config
from ssl_da.data.benchmarks import get_benchmark
from ssl_da.errors import UserError, format_list
from ssl_da.models.backbones import apply_backbone_defaults
from ssl_da.storage.metadata import NON_IDENTIFYING_KEYS, RunMetadata
from ssl_da.storage.workdir import Workdir, find_workdirs

logger = logging.getLogger(__name__)

# Runs that differ only in these keys are repetitions of the same experiment.
_IGNORED_KEYS = (*NON_IDENTIFYING_KEYS, "seed", "train.oracle", "train.score_pretext")
# When resolved automatically, these depend on the dataset size, so they vary between tasks.
_SIZE_DEPENDENT_KEYS = (
    "train.steps",
    "train.batch_size",
    "train.learning_rate",
    "train.head_rate_factor",
    "augment.beta",
    "loss.rotation.source_weight",
    "loss.rotation.target_weight",
)
# These define the method (a table row). All other keys define the protocol (a table).
_METHOD_KEY_PREFIXES = (
    "loss.",
    "graph.",
    "augment.beta",
    "augment.grid",
    "model.head",
    "train.learning_rate",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """A finished run.

    Attributes:
      workdir: The workdir of the run.
      metadata: The contents of run.json.
      results: The contents of results.json.
      config_name: The config name, without the variant.
      variant: The config variant, or "" if there is none.
      task: The benchmark task name, or "SOURCE+SOURCE>TARGET" without a benchmark.
      settings: The values that identify the experiment, by dotted key.
      changed_settings: The settings in which the user deviated from the built-in config.
      data_hashes: A content hash by domain, which distinguishes versions of a dataset.
    """

    workdir: Workdir
    metadata: RunMetadata
    results: dict[str, Any]
    config_name: str
    variant: str
    task: str
    settings: dict[str, Any]
    changed_settings: dict[str, Any]
    data_hashes: dict[str, str]

    @property
    def seed(self) -> int:
        """The training seed."""
        return self.metadata.config.seed


@dataclasses.dataclass(kw_only=True)
class RunGroup:
    """The runs of one config, on one version of the dataset, under one protocol.

    Attributes:
      config_name: The config name, without the variant.
      benchmark: The benchmark name, or "" for user data.
      protocol: The changed settings that are not part of the method, by dotted key.
      data_hashes: The union of the runs' `data_hashes`.
      runs: The runs in the group.
      data_version: The 1-based index among groups that differ only in `data_hashes`, or 0 if
        there is no other such group.
    """

    config_name: str
    benchmark: str
    protocol: dict[str, Any]
    data_hashes: dict[str, str] = dataclasses.field(default_factory=dict)
    runs: list[Run] = dataclasses.field(default_factory=list)
    data_version: int = 0


@functools.cache
def _load_default_settings(config_name: str, variant: str, backbone: str) -> dict[str, Any]:
    """Flattens a built-in config (else the base config), with the defaults of `backbone`."""
    if variant in list_builtin_variants(config_name):
        config = load_config(f"{config_name}:{variant}")
    else:
        config = create_base_config()
    default_backbone = config.model.backbone
    config.model.backbone = backbone
    # Another backbone counts as one change; the defaults that follow from it do not count.
    return flatten_config(apply_backbone_defaults(config)) | {"model.backbone": default_backbone}


def _join_basenames(paths: Iterable[str]) -> str:
    return "+".join(PurePath(path).name for path in paths)


def _get_task_name(metadata: RunMetadata) -> str:
    data_config = metadata.config.data
    if data_config.benchmark:
        benchmark = get_benchmark(data_config.benchmark)
        return benchmark.resolve_task(data_config.sources, data_config.target).name
    sources = _join_basenames(data_config.sources)
    return f"{sources}>{PurePath(data_config.target).name}" if data_config.target else sources


def _get_config_settings(metadata: RunMetadata) -> dict[str, Any]:
    """Returns the config values that identify the experiment."""
    ignored_keys = set(_IGNORED_KEYS) | set(_SIZE_DEPENDENT_KEYS).intersection(metadata.auto_keys)
    values = flatten_config(metadata.config)
    return {key: value for key, value in values.items() if key not in ignored_keys}


def _get_extra_settings(metadata: RunMetadata) -> dict[str, Any]:
    """Returns the optional inputs and the schedule extensions, which also affect the metrics."""
    settings: dict[str, Any] = {}
    if metadata.config.data.unlabelled:
        settings["data.unlabelled"] = _join_basenames(metadata.config.data.unlabelled)
    if "check set" in metadata.fingerprint:
        settings["data.check_set"] = "given"
    if metadata.extended_at:
        settings["extended_at"] = metadata.extended_at
    return settings


def _find_changed_settings(
    metadata: RunMetadata, settings: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the `settings` that the user changed from `defaults`, and the removed loss terms."""
    automatic_keys = {"train.dtype", *metadata.auto_keys}
    changed_settings = {
        key: value
        for key, value in settings.items()
        if defaults.get(key) != value and key not in automatic_keys
    }
    # AlexNet's standard weights can only be passed as a file, so that is not a change.
    requires_weights_file = defaults["model.pretrained"] == "auto"
    if requires_weights_file and settings["model.pretrained"].endswith(".safetensors"):
        del changed_settings["model.pretrained"]
    for loss_name in {key.split(".")[1] for key in defaults if key.startswith("loss.")}:
        is_automatic = any(key.startswith(f"loss.{loss_name}.") for key in metadata.auto_keys)
        if loss_name not in metadata.config.loss and not is_automatic:
            changed_settings[f"loss.{loss_name}"] = "absent"
    return changed_settings


def _load_run(workdir: Workdir, results: dict[str, Any]) -> Run:
    metadata = workdir.load_metadata()
    config_name, _, variant = metadata.config.name.partition(":")
    defaults = _load_default_settings(config_name, variant, metadata.config.model.backbone)
    settings = _get_config_settings(metadata)
    extra_settings = _get_extra_settings(metadata)
    task = _get_task_name(metadata)
    # Workdirs of older formats have no per-domain hashes.
    data_hashes = metadata.domain_digests or {
        task: metadata.fingerprint["target and unlabelled images"]
    }
    return Run(
        workdir=workdir,
        metadata=metadata,
        results=results,
        config_name=config_name,
        variant=variant,
        task=task,
        settings=settings | extra_settings,
        changed_settings=_find_changed_settings(metadata, settings, defaults) | extra_settings,
        data_hashes=data_hashes,
    )


def find_runs(paths: Sequence[str]) -> list[Run]:
    """Loads the finished runs under `paths`, and logs a warning for unfinished ones.

    Args:
      paths: Workdirs, or directories to search recursively.

    Returns:
      The finished runs.

    Raises:
      UserError: If a path is not a directory, or there is no finished run.
    """
    runs, unfinished_paths = [], []
    for workdir in find_workdirs(paths):
        if results := workdir.load_results():
            runs.append(_load_run(workdir, results))
        else:
            unfinished_paths.append(workdir.path)
    if unfinished_paths:
        logger.warning("Skipping unfinished runs: %s", format_list(unfinished_paths))
    if not runs:
        raise UserError(
            f"Expected at least one finished run in {format_list(paths)}; found none. "
            "Repeat the train or sweep command to finish them."
        )
    return runs


def _has_matching_data(group: RunGroup, run: Run) -> bool:
    """Returns whether `group` and `run` have equal hashes for all shared domains."""
    shared_domains = group.data_hashes.keys() & run.data_hashes.keys()
    return all(group.data_hashes[domain] == run.data_hashes[domain] for domain in shared_domains)


def group_runs(runs: Sequence[Run]) -> list[RunGroup]:
    """Groups `runs` by config, benchmark, protocol and dataset version, in order of appearance."""
    groups: list[RunGroup] = []
    for run in runs:
        benchmark = run.metadata.config.data.benchmark
        protocol = {
            key: value
            for key, value in sorted(run.changed_settings.items())
            if not key.startswith(_METHOD_KEY_PREFIXES)
        }
        candidates = [
            group
            for group in groups
            if group.config_name == run.config_name
            and group.benchmark == benchmark
            and group.protocol == protocol
        ]
        group = next((group for group in candidates if _has_matching_data(group, run)), None)
        if group is None:
            group = RunGroup(config_name=run.config_name, benchmark=benchmark, protocol=protocol)
            groups.append(group)
            if candidates:
                for data_version, candidate in enumerate([*candidates, group], start=1):
                    candidate.data_version = data_version
        group.data_hashes |= run.data_hashes
        group.runs.append(run)
    return groups
