"""Expands a sweep into jobs: one per task, variant, grid point and seed."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from ml_collections import ConfigDict

from ssl_da.config import terms
from ssl_da.config.keys import flatten_config
from ssl_da.config.loading import apply_overrides, load_config, load_config_namespace, split_spec
from ssl_da.config.validation import check_values
from ssl_da.data.benchmarks import get_benchmark
from ssl_da.errors import UserError, create_unknown_name_error, format_list

type GridAxis = tuple[tuple[str, ...], tuple[str, ...]]
"""Config keys that are all set to the same value, and the values to sweep."""

_MAX_JOBS = 100_000
_DEFAULT_SEEDS = ("0", "1", "2")
_OPTIONS_BY_RESERVED_KEY = {"seed": "--seeds", "data.sources": "--tasks", "data.target": "--tasks"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """One training run of a sweep.

    Attributes:
      variant: The config variant, or "" if the config has none.
      task: The benchmark task, or "" without a benchmark.
      grid_point: The swept values as "KEY=VALUE,...", or "" if no axis applies.
      seed: The training seed.
      base_config: The config of the variant, which all of its jobs share.
      overrides: The values that this job sets in `base_config`, by dotted key.
    """

    variant: str
    task: str
    grid_point: str
    seed: int
    base_config: ConfigDict
    overrides: Mapping[str, Any]

    @property
    def relative_path(self) -> str:
        """The path of the job's workdir, relative to the sweep directory."""
        task = self.task.replace(">", "-to-")
        components = (self.variant, task, self.grid_point, f"seed{self.seed}")
        return "/".join(quote(component, safe="=,+") for component in components if component)

    def create_config(self) -> ConfigDict:
        """Creates the complete config of this job."""
        return apply_overrides(self.base_config, self.overrides)


def _is_key_applicable(key: str, config: ConfigDict) -> bool:
    """Returns False for the key of an absent loss term, and for beta without a pretext task."""
    if key == "augment.beta":
        return any(terms.is_pretext(entry) for entry in config.loss.values())
    return key in flatten_config(config) or not key.startswith("loss.")


def _check_keys_applicable(keys: Sequence[str], configs: Collection[ConfigDict]) -> None:
    """Raises `UserError` if one of `keys` applies to none of `configs`."""
    for key in keys:
        if any(_is_key_applicable(key, config) for config in configs):
            continue
        if key == "augment.beta":
            raise UserError(
                "augment.beta requires a variant with a pretext task; the sweep has none. "
                "Remove the key, or change --variants."
            )
        known_keys = {known_key for config in configs for known_key in flatten_config(config)}
        raise create_unknown_name_error("config key", key, known_keys)


def _get_task_overrides(
    config: ConfigDict, requested_tasks: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Returns the overrides of each task that matches `data.sources` and `data.target`."""
    data_config = config.data
    if not data_config.benchmark:
        if requested_tasks:
            raise UserError(
                f"--tasks requires data.benchmark; got {format_list(requested_tasks)} without a "
                "benchmark. Remove --tasks: --source and --target define a single task."
            )
        return {"": {}}
    benchmark = get_benchmark(data_config.benchmark)
    if data_config.target and data_config.sources:
        tasks = [benchmark.resolve_task(data_config.sources, data_config.target)]
    elif data_config.sources:
        sources = tuple(benchmark.resolve_domain_name(source) for source in data_config.sources)
        targets = dict.fromkeys(task.target for task in benchmark.list_tasks())
        tasks = [
            benchmark.resolve_task(sources, target) for target in targets if target not in sources
        ]
    elif data_config.target:
        target = benchmark.resolve_domain_name(data_config.target)
        tasks = [task for task in benchmark.list_tasks() if task.target == target]
    else:
        tasks = list(benchmark.list_tasks())
    for name in requested_tasks:
        task_names = [task.name for task in tasks]
        if name not in task_names:
            raise create_unknown_name_error("task", name, task_names)
    return {
        task.name: {"data.sources": task.sources, "data.target": task.target}
        for task in tasks
        if not requested_tasks or task.name in requested_tasks
    }


def _generate_grid_points(
    config: ConfigDict, axes: Sequence[GridAxis]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields the name and the overrides of each combination of the axes that apply to `config`."""
    assignments_by_axis = []
    for keys, values in axes:
        applicable_keys = [key for key in keys if _is_key_applicable(key, config)]
        if applicable_keys:
            assignments_by_axis.append([(applicable_keys, value) for value in values])
    for assignments in itertools.product(*assignments_by_axis):
        name = ",".join(f"{'+'.join(keys)}={value}" for keys, value in assignments)
        yield name, {key: value for keys, value in assignments for key in keys}


def _load_variant_configs(spec: str, variants: Sequence[str]) -> dict[str, ConfigDict]:
    name, spec_variant = split_spec(spec)
    if not variants and spec_variant:
        variants = [spec_variant]
    elif not variants:
        variants = list(load_config_namespace(name).get("VARIANTS", [""]))
    return {variant: load_config(f"{name}:{variant}".rstrip(":")) for variant in variants}


def plan_jobs(
    spec: str,
    *,
    overrides: Mapping[str, Any] | None = None,
    update_config: Callable[[ConfigDict], None] | None = None,
    variants: Sequence[str] = (),
    tasks: Sequence[str] = (),
    seeds: Sequence[str] = (),
    axes: Sequence[GridAxis] = (),
) -> list[Job]:
    """Creates and validates the jobs of a sweep.

    A loss key or `augment.beta`, in `overrides` or `axes`, is skipped for variants that do not
    use it.

    Args:
      spec: `NAME[:VARIANT]` or `FILE.py[:VARIANT]`.
      overrides: Values for every job, by dotted key.
      update_config: Modifies the config of each variant in place, after `overrides`.
      variants: Defaults to the variant in `spec`, or to all variants if it has none.
      tasks: Benchmark task names. Defaults to all that match `data.sources` and `data.target`.
      seeds: Defaults to the seed in `overrides`, or to 0, 1 and 2.
      axes: The hyperparameter grid.

    Returns:
      The jobs, sorted by task so that consecutive jobs reuse decoded images.

    Raises:
      UserError: If a name or a value is invalid, or there are more than 100,000 jobs.
    """
    overrides = overrides or {}
    configs = _load_variant_configs(spec, variants)
    grid_keys = [key for keys, _ in axes for key in keys]
    for key, option in _OPTIONS_BY_RESERVED_KEY.items():
        if key in grid_keys:
            raise UserError(f"--grid does not accept {key}. Use {option} instead.")
    _check_keys_applicable([*overrides, *grid_keys], configs.values())
    if not seeds:
        seeds = [overrides["seed"]] if "seed" in overrides else _DEFAULT_SEEDS

    jobs: list[Job] = []
    for variant, config in configs.items():
        applicable_overrides = {
            key: value for key, value in overrides.items() if _is_key_applicable(key, config)
        }
        base_config = apply_overrides(config, applicable_overrides)
        if update_config:
            update_config(base_config)
        overrides_by_task = _get_task_overrides(base_config, tasks)
        grid_points = _generate_grid_points(base_config, axes)
        for (grid_point, grid_overrides), seed in itertools.product(grid_points, seeds):
            # Validate now, so that an invalid value fails before any job has trained.
            point_config = apply_overrides(base_config, {**grid_overrides, "seed": seed})
            check_values(point_config)
            jobs.extend(
                Job(
                    variant=variant,
                    task=task,
                    grid_point=grid_point,
                    seed=point_config.seed,
                    base_config=base_config,
                    overrides={**grid_overrides, **task_overrides, "seed": point_config.seed},
                )
                for task, task_overrides in overrides_by_task.items()
            )
            if len(jobs) > _MAX_JOBS:
                raise UserError(
                    f"A sweep must have at most {_MAX_JOBS:,} runs; got at least {len(jobs):,}. "
                    "Split it with --variants."
                )
    task_names = dict.fromkeys(job.task for job in jobs)
    task_indices = {task: index for index, task in enumerate(task_names)}
    return sorted(jobs, key=lambda job: task_indices[job.task])
