"""Writes a self-contained HTML report with tables and plots."""

import base64
import collections
import html
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from ssl_da.experiments import formats, plots
from ssl_da.experiments.figures import create_method_figures
from ssl_da.experiments.runs import Run, RunGroup
from ssl_da.experiments.tables import METRICS, Table, build_tables, format_title, group_by_method
from ssl_da.storage.metrics_log import read_run_metrics
from ssl_da.utils.files import check_overwrite, make_directory, write_atomically
from ssl_da.utils.progress_bar import create_progress_bar

_MAX_PLOTTED_RUNS = 24
# The number of leading bytes that identify a file as a report.
_SIGNATURE_LENGTH = 80
_DOCUMENT_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>ssl-da report</title>
<meta name="viewport" content="width=device-width">
<style>
body { font: 15px system-ui, sans-serif; max-width: 1050px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: .3em .8em; border-bottom: 1px solid #ccc; text-align: left }
img { max-width: 100% } summary { cursor: pointer; padding: .4em 0; font-weight: 600 }
</style>
<h1>ssl-da report</h1>
"""


def _is_report_file(path: Path) -> bool:
    if not path.is_file():
        return False
    return _DOCUMENT_HEAD.encode().startswith(path.read_bytes()[:_SIGNATURE_LENGTH])


def _render_element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"


def _render_figure(figure: Figure, alt_text: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    encoded_png = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{html.escape(alt_text)}" src="data:image/png;base64,{encoded_png}">'


def _find_ablation_axes(runs: Sequence[Run]) -> list[list[str]]:
    """Groups the changed keys that vary among `runs`. Keys with equal values form one axis."""
    keys_by_values = collections.defaultdict(list)
    for key in sorted({key for run in runs for key in run.changed_settings}):
        values = tuple(run.settings.get(key) for run in runs)
        if len(set(values) - {None}) > 1:
            keys_by_values[values].append(key)
    return list(keys_by_values.values())


def _render_comparisons(table: Table) -> Iterator[str]:
    """Yields a plot of all methods, and an ablation plot for each numeric key that varies."""
    summary_column = table.columns[-1]
    rows = [row for row in table.rows if summary_column in row.cells]
    cells = {row.label: row.cells[summary_column] for row in rows}
    if len(cells) > 1:
        accuracies = {label: list(cell.values_by_seed.values()) for label, cell in cells.items()}
        yield _render_figure(plots.plot_method_comparison(accuracies), "Accuracy by method")

    baseline = cells["deepall"].mean if "deepall" in cells else None
    axes = _find_ablation_axes([row.runs[0] for row in rows])
    for axis_keys in axes:
        # A series has one variant and fixed values on all other axes.
        fixed_keys = [keys[0] for keys in axes if keys is not axis_keys]
        all_series: dict[str, dict[float, tuple[float, float]]] = collections.defaultdict(dict)
        for row in rows:
            run, cell = row.runs[0], cells[row.label]
            value = run.settings.get(axis_keys[0])
            if isinstance(value, int | float):
                fixed_settings = [
                    f"{key}={run.settings[key]}" for key in fixed_keys if key in run.settings
                ]
                series_name = ", ".join([run.variant, *fixed_settings])
                all_series[series_name][value] = cell.mean, cell.std or 0
        series = {name: points for name, points in all_series.items() if len(points) > 1}
        if series:
            axis_label = " and ".join(axis_keys)
            figure = plots.plot_ablation(axis_label, series, baseline)
            yield _render_figure(figure, f"Accuracy against {axis_label}")


def _render_run_plots(run: Run) -> Iterator[str]:
    metric_rows = read_run_metrics(run.workdir)
    yield _render_figure(plots.plot_learning_curves(metric_rows), "Learning curves")
    if diagnostics := run.workdir.load_diagnostics():
        classes = run.metadata.classes
        if np.any(diagnostics.get("confusion")):
            figure = plots.plot_confusion_matrix(diagnostics["confusion"], classes)
            yield _render_figure(figure, "Confusion matrix")
        figure = plots.plot_embedding(diagnostics, run.metadata.domains, classes)
        yield _render_figure(figure, "Embedding")
    else:
        yield _render_element(
            "p", "The confusion matrix and the embedding require evidence.npz, which is missing."
        )
    for name, figure in create_method_figures(run.workdir):
        yield _render_figure(figure, name.replace("_", " ").capitalize())


def _render_run_details(group: RunGroup) -> Iterator[str]:
    """Yields a collapsible section for the run with the lowest seed in each table cell."""
    runs_by_cell: dict[tuple[str, str], Run] = {}
    for label, runs in group_by_method(group).items():
        for run in sorted(runs, key=lambda run: run.seed):
            runs_by_cell.setdefault((label, run.task), run)
    if len(runs_by_cell) > _MAX_PLOTTED_RUNS:
        yield _render_element(
            "p",
            f"Only {_MAX_PLOTTED_RUNS} of {len(runs_by_cell)} cells are plotted. "
            "Pass fewer workdirs to plot the others.",
        )
    plotted_runs = list(runs_by_cell.items())[:_MAX_PLOTTED_RUNS]
    progress_bar = create_progress_bar("Plotting", plotted_runs, unit="run")
    for index, ((label, task), run) in enumerate(progress_bar):
        start_tag = "<details open>" if index == 0 else "<details>"
        summary = _render_element("summary", f"{label}, {task}, seed {run.seed}")
        yield f"{start_tag}{summary}{''.join(_render_run_plots(run))}</details>"


def _render_group(group: RunGroup) -> Iterator[str]:
    yield _render_element("h2", format_title(group))
    tables = build_tables(group)
    for table in tables:
        header, rows = formats.format_cells(table)
        yield _render_element("h3", METRICS[table.metric_name].description)
        yield tabulate(rows, headers=header, tablefmt="html", disable_numparse=True)
    if tables and tables[0].metric_name == "selected":
        yield from _render_comparisons(tables[0])
    yield from _render_run_details(group)


def write_report(groups: Sequence[RunGroup], path: Path) -> None:
    """Writes an HTML report with embedded images and no scripts.

    Args:
      groups: Each group becomes one section.
      path: The output file. Its parent directories are created.

    Raises:
      UserError: If `path` exists and is neither a previous report nor an empty file.
    """
    check_overwrite(
        path, option="--html", description="an HTML report", is_replaceable=_is_report_file
    )
    make_directory(path.parent)
    elements = [_DOCUMENT_HEAD, _render_element("p", formats.LEGEND)]
    for group in groups:
        elements.extend(_render_group(group))
    elements.append("</html>\n")
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("\n".join(elements), encoding="utf-8", errors="replace")
