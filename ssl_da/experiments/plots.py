"""Matplotlib plots of arrays and metrics, independent of the workdir format."""

import math
from collections.abc import Collection, Mapping, Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch

_MAX_TICKS = 80
_MAX_TICKS_IN_LARGE_FONT = 35
_MAX_LEGEND_ENTRIES = 12
_MIN_TSNE_POINTS = 11
_HIGHLIGHT_COLOUR = "tab:blue"
_NEUTRAL_COLOUR = "darkgrey"

# Matplotlib would parse class and domain names that contain dollar signs as TeX.
_disable_mathtext = mpl.rc_context({"text.parse_math": False})


def _set_tick_labels(axis: Axis, names: Sequence[object], rotation: int = 0) -> None:
    """Labels the axis with evenly spaced entries of `names`, at most `_MAX_TICKS`."""
    indices = range(0, len(names), math.ceil(len(names) / _MAX_TICKS))
    font_size = 9 if len(indices) <= _MAX_TICKS_IN_LARGE_FONT else 6
    labels = [str(names[index]) for index in indices]
    axis.set_ticks(indices, labels, rotation=rotation, fontsize=font_size)


def _format_legend_label(name: object) -> str:
    """Prepends a space, because Matplotlib hides labels that start with an underscore."""
    return f" {name}"


@_disable_mathtext
def plot_class_weights(weights: Mapping[str, float], target_classes: Collection[str]) -> Figure:
    """Plots the class weights (gamma) of partial adaptation.

    Args:
      weights: The weight by class name.
      target_classes: The classes to highlight, which occur in the target's labels. Empty if the
        target is unlabelled.

    Returns:
      A bar chart.
    """
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes = figure.subplots()
    colours = [
        _HIGHLIGHT_COLOUR if name in target_classes or not target_classes else _NEUTRAL_COLOUR
        for name in weights
    ]
    axes.bar(range(len(weights)), list(weights.values()), color=colours)
    _set_tick_labels(axes.xaxis, list(weights), rotation=90)
    axes.set(ylabel="Class weight \N{GREEK SMALL LETTER GAMMA}", xmargin=0.01)
    if target_classes:
        handles = [
            Patch(color=_HIGHLIGHT_COLOUR, label="In the target"),
            Patch(color=_NEUTRAL_COLOUR, label="Absent"),
        ]
        figure.legend(handles=handles, loc="outside upper right", ncols=2, frameon=False)
    return figure


@_disable_mathtext
def plot_adjacency(adjacency: np.ndarray, node_names: Sequence[object]) -> Figure:
    """Plots the adjacency matrix of a graph head.

    Args:
      adjacency: Edge weights [N, N]. The diagonal is always 1, and is not plotted.
      node_names: The N node names.

    Returns:
      A heat map.
    """
    off_diagonal = adjacency - np.diag(adjacency.diagonal())
    figure = Figure(figsize=(8, 7), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(off_diagonal, vmin=0, vmax=max(off_diagonal.max(), 1e-3))
    figure.colorbar(image, label="Edge weight")
    _set_tick_labels(axes.xaxis, node_names, rotation=90)
    _set_tick_labels(axes.yaxis, node_names)
    axes.set_title(f"Mean off-diagonal edge weight sum per node: {off_diagonal.sum(1).mean():.3g}")
    return figure


@_disable_mathtext
def plot_learning_curves(metric_rows: Sequence[Mapping[str, float]]) -> Figure:
    """Plots every logged loss and accuracy against the step.

    Args:
      metric_rows: The rows of metrics.jsonl. Each has the key "step".

    Returns:
      A figure with the losses on the left and the accuracies on the right.
    """
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    metric_names = sorted({name for row in metric_rows for name in row})
    for axes, suffix in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for name in metric_names:
            if name.endswith(suffix):
                steps = [row["step"] for row in metric_rows if name in row]
                values = [row[name] for row in metric_rows if name in row]
                axes.plot(steps, values, marker=".", markersize=3, label=name)
        axes.set(xlabel="Step", ylabel=suffix.title())
        if axes.lines:
            axes.legend(fontsize=7)
    return figure


@_disable_mathtext
def plot_confusion_matrix(counts: np.ndarray, class_names: Sequence[object]) -> Figure:
    """Plots a row-normalized confusion matrix.

    Args:
      counts: Image counts [C, C], by true and predicted class. Rows of zeros are omitted.
      class_names: The C class names.

    Returns:
      A heat map.
    """
    row_indices = np.flatnonzero(counts.sum(1))
    height = 2.2 + 3.8 * len(row_indices) / len(counts)
    figure = Figure(figsize=(7, height), layout="constrained")
    axes = figure.subplots()
    fractions = counts[row_indices] / counts[row_indices].sum(1, keepdims=True)
    image = axes.imshow(fractions, vmin=0, vmax=1, cmap="Blues")
    figure.colorbar(image, label="Fraction", shrink=0.7)
    _set_tick_labels(axes.xaxis, class_names, rotation=90)
    _set_tick_labels(axes.yaxis, [class_names[index] for index in row_indices.tolist()])
    axes.set(xlabel="Predicted", ylabel="Target label")
    return figure


def _get_category_colours(count: int) -> list[tuple[float, float, float, float]]:
    discrete_colormap = mpl.colormaps["tab10"]
    if count <= discrete_colormap.N:
        return [discrete_colormap(index) for index in range(count)]
    continuous_colormap = mpl.colormaps["turbo"]
    return [continuous_colormap(index / (count - 1)) for index in range(count)]


def _draw_scatter(
    axes: Axes, points: np.ndarray, category_ids: np.ndarray, category_names: Sequence[object]
) -> None:
    """Draws `points` [N, 2] coloured by `category_ids` [N]. A negative ID means unlabelled."""
    unique_ids = np.unique(category_ids)
    handles, labels = [], []
    for category_id, colour in zip(unique_ids, _get_category_colours(len(unique_ids)), strict=True):
        x, y = points[category_ids == category_id].T
        if category_id < 0:
            handles.append(axes.scatter(x, y, s=8, color=_NEUTRAL_COLOUR))
            labels.append("no label")
        else:
            handles.append(axes.scatter(x, y, s=8, color=colour))
            labels.append(_format_legend_label(category_names[category_id]))
    axes.set(xticks=[], yticks=[])
    if len(unique_ids) <= _MAX_LEGEND_ENTRIES:
        axes.legend(
            handles, labels, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )


def _project_to_2d(points: np.ndarray) -> np.ndarray:
    """Applies t-SNE, or takes the first two coordinates if the points are too few or constant."""
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    if len(points) >= _MIN_TSNE_POINTS and np.ptp(points):
        tsne = TSNE(perplexity=min(30, (len(points) - 1) / 3), max_iter=500, random_state=0)
        # When a training process occupies the cores, t-SNE's threads busy-wait on each other, which
        # is many times slower than one thread.
        with threadpool_limits(1):
            points = tsne.fit_transform(points)
    # The padding supplies a second coordinate for one-dimensional points.
    return np.pad(points, [(0, 0), (0, 1)])[:, :2]


@_disable_mathtext
def plot_embedding(
    diagnostics: Mapping[str, np.ndarray],
    domain_names: Sequence[object],
    class_names: Sequence[object],
) -> Figure:
    """Plots a t-SNE embedding of image features.

    Args:
      diagnostics: The arrays "points" [N, D], "domains" [N] and "labels" [N]. A negative label
        marks an unlabelled image.
      domain_names: The names that "domains" indexes.
      class_names: The names that "labels" indexes.

    Returns:
      Two scatter plots, coloured by domain and by class.
    """
    points = _project_to_2d(diagnostics["points"])
    figure = Figure(figsize=(10, 4), layout="constrained")
    domain_axes, class_axes = figure.subplots(1, 2)
    _draw_scatter(domain_axes, points, diagnostics["domains"], domain_names)
    _draw_scatter(class_axes, points, diagnostics["labels"], class_names)
    domain_axes.set_title("By domain")
    class_axes.set_title("By class")
    return figure


@_disable_mathtext
def plot_ablation(
    axis_label: str,
    series: Mapping[str, Mapping[float, tuple[float, float]]],
    baseline: float | None,
) -> Figure:
    """Plots the target accuracy against a hyperparameter.

    Args:
      axis_label: The name of the hyperparameter.
      series: By series name and hyperparameter value, the mean and the standard deviation of the
        accuracy in percent.
      baseline: The source-only accuracy in percent, or None to omit it.

    Returns:
      A line plot with error bars.
    """
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, points in series.items():
        values = sorted(points)
        means, stds = zip(*(points[value] for value in values), strict=True)
        label = _format_legend_label(name)
        axes.errorbar(values, means, yerr=stds, marker="o", capsize=3, label=label)
    if baseline is not None:
        label = _format_legend_label("deepall")
        axes.axhline(baseline, color="tab:red", linestyle="--", label=label)
    axes.set(xlabel=axis_label, ylabel="Target accuracy, %")
    axes.legend(fontsize=7)
    return figure


@_disable_mathtext
def plot_method_comparison(accuracies_by_method: Mapping[str, Sequence[float]]) -> Figure:
    """Plots the target accuracy of each method.

    Args:
      accuracies_by_method: By method label, the accuracy in percent for each seed.

    Returns:
      A horizontal bar chart of the means, with a marker for each seed.
    """
    figure = Figure(figsize=(8, 0.9 + 0.32 * len(accuracies_by_method)), layout="constrained")
    axes = figure.subplots()
    for index, accuracies in enumerate(accuracies_by_method.values()):
        axes.barh(index, np.mean(accuracies), color="lightsteelblue")
        axes.scatter(accuracies, [index] * len(accuracies), s=14, color="black")
    _set_tick_labels(axes.yaxis, list(accuracies_by_method))
    axes.invert_yaxis()
    axes.set(xlabel="Target accuracy, %")
    return figure
