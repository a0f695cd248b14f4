"""Runs the jobs of a sweep in one process, and selects grid points by validation accuracy."""

import collections
import logging
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ssl_da.data.store import DecodedDomains
from ssl_da.errors import UserError
from ssl_da.experiments.figures import save_figures
from ssl_da.experiments.grid import Job
from ssl_da.runtime import distributed
from ssl_da.training.run import run_training
from ssl_da.utils.files import write_json

logger = logging.getLogger(__name__)

type SweepResults = Mapping[str, Mapping[str, Any]]
"""The contents of results.json for each finished job, by `Job.relative_path`."""


def run_jobs(jobs: Sequence[Job], sweep_directory: Path) -> tuple[SweepResults, dict[str, str]]:
    """Trains or resumes each job. A failed job does not stop the others.

    Args:
      jobs: The jobs, in execution order.
      sweep_directory: The parent directory of the workdirs.

    Returns:
      The results of the finished jobs, and the error message of each failed job, both by
      `Job.relative_path`.
    """
    results, failures = {}, {}
    decoded_domains: DecodedDomains = {}
    for index, job in enumerate(jobs, start=1):
        logger.info("Run %d of %d: %s", index, len(jobs), job.relative_path)
        workdir = sweep_directory / job.relative_path
        try:
            config = job.create_config()
            results[job.relative_path] = run_training(
                config, workdir, decoded_domains=decoded_domains
            )
            save_figures(workdir)
        except Exception as error:
            is_expected = isinstance(error, UserError | OSError)
            message = str(error) if is_expected else repr(error)
            failures[job.relative_path] = message
            logger.error("Run %d failed: %s", index, message, exc_info=not is_expected)
    return results, failures


def select_grid_points(
    jobs: Sequence[Job], results: SweepResults, *, across_tasks: bool
) -> dict[tuple[str, str], str]:
    """Selects the grid points with the highest mean source validation accuracy.

    Args:
      jobs: All jobs of the sweep.
      results: The results of the finished jobs. A grid point is eligible only if all of its jobs
        have a validation accuracy.
      across_tasks: Whether to average over tasks as well as seeds, which selects one grid point
        per variant.

    Returns:
      The selected grid point by (variant, task). Pairs with no eligible point are omitted.
    """

    def get_scope(job: Job) -> tuple[str, str]:
        return job.variant, "" if across_tasks else job.task

    accuracies_by_scope: dict[tuple[str, str], dict[str, list[Any]]] = collections.defaultdict(dict)
    for job in jobs:
        accuracy = results.get(job.relative_path, {}).get("val_accuracy")
        accuracies_by_scope[get_scope(job)].setdefault(job.grid_point, []).append(accuracy)

    best_points = {}
    for scope, accuracies_by_point in accuracies_by_scope.items():
        mean_accuracies = {
            grid_point: statistics.mean(accuracies)
            for grid_point, accuracies in accuracies_by_point.items()
            if grid_point and None not in accuracies
        }
        if mean_accuracies:
            best_points[scope] = max(mean_accuracies, key=mean_accuracies.__getitem__)
    return {
        (job.variant, job.task): best_points[get_scope(job)]
        for job in jobs
        if get_scope(job) in best_points
    }


def _format_mean(seed_results: Sequence[Mapping[str, Any]], key: str) -> str:
    values = [results[key] for results in seed_results]
    return "" if None in values else f"{statistics.mean(values):.2%}"


def _format_summary(
    jobs: Sequence[Job], results: SweepResults, selected_points: Mapping[tuple[str, str], str]
) -> str:
    """Formats the means over seeds as a table, without columns that are entirely empty."""
    results_by_row = collections.defaultdict(list)
    for job in jobs:
        if job.relative_path in results:
            results_by_row[job.variant, job.task, job.grid_point].append(results[job.relative_path])
    rows = [
        {
            "Variant": variant,
            "Task": task,
            "Grid": grid_point,
            "Seeds": len(seed_results),
            "Validation": _format_mean(seed_results, "val_accuracy"),
            "Target": _format_mean(seed_results, "target_accuracy"),
            "Selected": "*" if selected_points.get((variant, task)) == grid_point else "",
        }
        for (variant, task, grid_point), seed_results in results_by_row.items()
    ]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    cells = [[row[column] for column in columns] for row in rows]
    return tabulate(cells, headers=columns, disable_numparse=True)


def report_results(
    jobs: Sequence[Job], results: SweepResults, *, output_directory: Path | None, across_tasks: bool
) -> None:
    """Prints a summary table and saves the selected grid points, on the primary process only.

    Args:
      jobs: The jobs that were run.
      results: The results of the finished jobs.
      output_directory: The directory for chosen.json, or None to skip selection because `jobs` is
        only one shard of the sweep.
      across_tasks: See `select_grid_points`.
    """
    if not results or not distributed.is_primary():
        return
    if output_directory is None:
        print(_format_summary(jobs, results, selected_points={}))
        return
    selected_points = select_grid_points(jobs, results, across_tasks=across_tasks)
    print(_format_summary(jobs, results, selected_points))
    if selected_points:
        entries = [
            {"variant": variant, "task": task, "grid": grid_point}
            for (variant, task), grid_point in selected_points.items()
        ]
        write_json(output_directory / "chosen.json", entries)
    elif any(job.grid_point for job in jobs):
        logger.warning("No grid point was selected: none has a val_accuracy in all of its runs.")
