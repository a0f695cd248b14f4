"""Aggregates a group of runs into tables with a row per method and a column per task."""

import collections
import dataclasses
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ssl_da.config.loading import list_builtin_variants
from ssl_da.config.paper_results import PaperResults, load_paper_results
from ssl_da.config.validation import SELECTION_RULES
from ssl_da.data.benchmarks import get_benchmark
from ssl_da.experiments.regret import compute_regrets
from ssl_da.experiments.runs import Run, RunGroup

MEAN_COLUMN = "mean"


@dataclasses.dataclass(frozen=True)
class Metric:
    """A metric that has a table of its own.

    Attributes:
      results_key: Its key in results.json. Regret is computed from metrics.jsonl instead.
      description: The table caption.
    """

    results_key: str
    description: str


METRICS = {
    "selected": Metric("target_accuracy", "Target accuracy of the selected checkpoint"),
    "last": Metric("last_target_accuracy", "Target accuracy of the last checkpoint"),
    "oracle": Metric("oracle_target_accuracy", "Oracle: the best checkpoint by target labels"),
    "classes": Metric(
        "target_mean_class_accuracy", "Mean per-class target accuracy of the selected checkpoint"
    ),
    "validation": Metric("val_accuracy", "Source validation accuracy"),
    "calibration": Metric("target_calibration_error", "Expected calibration error on the target"),
    "regret": Metric("regret", "Regret: oracle accuracy minus that of each selection rule"),
}


@dataclasses.dataclass(frozen=True)
class Cell:
    """The value of one metric for one method and task.

    Attributes:
      values_by_seed: The value in percent, by seed.
      paper_value: The published value in percent, or None if there is no comparable one.
    """

    values_by_seed: Mapping[int, float]
    paper_value: float | None

    @property
    def mean(self) -> float:
        """The mean over seeds."""
        return statistics.mean(self.values_by_seed.values())

    @property
    def std(self) -> float | None:
        """The sample standard deviation over seeds, or None for a single seed."""
        if len(self.values_by_seed) < 2:
            return None
        return statistics.stdev(self.values_by_seed.values())


@dataclasses.dataclass(frozen=True)
class Row:
    """The results of one method.

    Attributes:
      label: The variant name, and the settings that distinguish the method.
      runs: The runs of the method, over all tasks and seeds.
      cells: The cells by column name. Columns without a value are omitted.
    """

    label: str
    runs: Sequence[Run]
    cells: Mapping[str, Cell]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """The values of one metric for a group of runs.

    Attributes:
      title: The title of the group.
      metric_name: A key of `METRICS`.
      columns: The task names, followed by `MEAN_COLUMN` if there are several.
      rows: One row per method.
    """

    title: str
    metric_name: str
    columns: Sequence[str]
    rows: Sequence[Row]


def _format_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(settings.items()))


def format_title(group: RunGroup) -> str:
    """Formats the config name, the protocol and the dataset version of `group` as one line."""
    name = group.config_name if group.benchmark else f"{group.config_name} on user data".strip()
    parts = [name, _format_settings(group.protocol)]
    if group.data_version:
        parts.append(f"dataset version {group.data_version}")
    return "; ".join(part for part in parts if part)


def _find_distinguishing_settings(run: Run, other_runs: Sequence[Run]) -> dict[str, Any]:
    """Returns settings that distinguish `run` from each other run, preferring user changes."""
    keys: set[str] = set()
    for other_run in other_runs:
        differing_keys = {
            key for key, value in run.settings.items() if other_run.settings.get(key) != value
        }
        user_keys = differing_keys & {*run.changed_settings, *other_run.changed_settings}
        if user_keys:
            keys |= user_keys
        elif "model.backbone" in differing_keys:
            # The other automatic settings are determined by the backbone.
            keys.add("model.backbone")
        else:
            keys |= differing_keys
    return {key: run.settings[key] for key in keys}


def group_by_method(group: RunGroup) -> dict[str, list[Run]]:
    """Partitions a group into table rows.

    Args:
      group: The runs. Two of them share a row only if their variant and all settings are equal.

    Returns:
      The runs by row label, in the order of the config's `VARIANTS`. A label is the variant name,
      followed by the settings that distinguish the row.
    """
    runs_by_method = collections.defaultdict(list)
    for run in group.runs:
        runs_by_method[run.variant, _format_settings(run.settings)].append(run)
    variants = list_builtin_variants(group.config_name)

    def get_sort_key(method: tuple[str, str]) -> tuple[int, tuple[str, str]]:
        variant, _ = method
        return variants.index(variant) if variant in variants else len(variants), method

    first_runs = [runs[0] for runs in runs_by_method.values()]
    runs_by_label = {}
    for method in sorted(runs_by_method, key=get_sort_key):
        run = runs_by_method[method][0]
        variant_runs = [other_run for other_run in first_runs if other_run.variant == run.variant]
        label_settings = _find_distinguishing_settings(run, variant_runs)
        label_settings |= {
            key: value for key, value in run.changed_settings.items() if key not in group.protocol
        }
        label = run.variant or run.config_name
        if label_settings:
            label += f" ({_format_settings(label_settings)})"
        runs_by_label[label] = runs_by_method[method]
    return runs_by_label


def _build_cells(
    run_values: Iterable[tuple[Run, float | None]],
    tasks: Sequence[str],
    paper_values: Mapping[str, float],
) -> dict[str, Cell]:
    """Aggregates fractions into cells. The mean column uses only seeds that have every task."""
    values_by_column: dict[str, dict[int, float]] = collections.defaultdict(dict)
    for run, value in run_values:
        if value is not None:
            # A copied workdir, or a repeated run with the same seed, counts once.
            values_by_column[run.task].setdefault(run.seed, 100 * value)
    complete_seeds = set.intersection(*(set(values_by_column.get(task, ())) for task in tasks))
    if len(tasks) > 1 and complete_seeds:
        values_by_column[MEAN_COLUMN] = {
            seed: statistics.mean(values_by_column[task][seed] for task in tasks)
            for seed in complete_seeds
        }
    return {
        column: Cell(dict(sorted(values_by_seed.items())), paper_values.get(column))
        for column, values_by_seed in values_by_column.items()
    }


def _build_metric_rows(
    runs_by_label: Mapping[str, Sequence[Run]],
    tasks: Sequence[str],
    results_key: str,
    paper_results: PaperResults,
) -> Iterator[Row]:
    """Yields a row per method. Only unmodified variants are compared with `paper_results`."""
    for label, runs in runs_by_label.items():
        paper_values = {} if runs[0].changed_settings else paper_results.get(runs[0].variant, {})
        run_values = [(run, run.results.get(results_key)) for run in runs]
        if cells := _build_cells(run_values, tasks, paper_values):
            yield Row(label, runs, cells)


def _build_regret_rows(
    runs_by_label: Mapping[str, Sequence[Run]], tasks: Sequence[str]
) -> Iterator[Row]:
    """Yields a row per method and selection rule."""
    for label, runs in runs_by_label.items():
        run_regrets = [
            (run, compute_regrets(run.workdir)) for run in runs if run.metadata.config.train.oracle
        ]
        for rule in SELECTION_RULES:
            run_values = [(run, regrets.get(rule)) for run, regrets in run_regrets]
            if cells := _build_cells(run_values, tasks, paper_values={}):
                yield Row(f"{label}: {rule}", runs, cells)


def build_tables(group: RunGroup) -> list[Table]:
    """Builds a separate table for each metric that the runs have.

    Args:
      group: Comparable runs.

    Returns:
      The tables in the order of `METRICS`. Mean per-class accuracy is reported only for VisDA, and
      source validation accuracy only if there is no target accuracy.
    """
    benchmark_tasks: list[str] = []
    paper_results: PaperResults = {}
    if group.benchmark:
        benchmark_tasks = [task.name for task in get_benchmark(group.benchmark).list_tasks()]
        paper_results = load_paper_results(group.config_name)
    run_tasks = {run.task for run in group.runs}
    tasks = [task for task in benchmark_tasks if task in run_tasks]
    tasks += sorted(run_tasks.difference(benchmark_tasks))
    if tasks != benchmark_tasks:
        # The published mean is over exactly the benchmark's tasks.
        paper_results = {
            variant: {task: value for task, value in values.items() if task != MEAN_COLUMN}
            for variant, values in paper_results.items()
        }
    columns = [*tasks, MEAN_COLUMN] if len(tasks) > 1 else tasks
    title = format_title(group)
    runs_by_label = group_by_method(group)

    tables: list[Table] = []
    for metric_name, metric in METRICS.items():
        if metric_name == "classes" and group.benchmark != "visda_partial":
            continue
        if metric_name == "validation" and tables:
            continue
        if metric_name == "regret":
            rows = list(_build_regret_rows(runs_by_label, tasks))
        else:
            references = paper_results if metric_name == "selected" else {}
            rows = list(_build_metric_rows(runs_by_label, tasks, metric.results_key, references))
        if rows:
            tables.append(Table(title=title, metric_name=metric_name, columns=columns, rows=rows))
    return tables
