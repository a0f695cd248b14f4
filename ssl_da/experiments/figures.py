"""The method-specific figures that are saved in the workdir of a finished run."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ssl_da.models.graph import compute_adjacency
from ssl_da.models.heads import create_graph_config
from ssl_da.runtime import distributed
from ssl_da.storage.metadata import RunMetadata
from ssl_da.storage.weights import load_classifier_variables
from ssl_da.storage.workdir import Workdir
from ssl_da.utils.files import write_atomically
from ssl_da.utils.trees import get_submodule_variables

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _load_adjacency(workdir: Workdir, metadata: RunMetadata) -> np.ndarray:
    """Computes the adjacency matrix of the graph head in the selected checkpoint."""
    graph_config = create_graph_config(metadata.config, len(metadata.domains))
    head_variables = get_submodule_variables(load_classifier_variables(workdir), "head")
    nodes = head_variables["state" if graph_config.prototypes else "params"]["nodes"]
    return np.asarray(compute_adjacency(nodes, graph_config))


def create_method_figures(workdir: Workdir) -> Iterator[tuple[str, "Figure"]]:
    """Plots the class weights of partial adaptation and the graph of SSG.

    Args:
      workdir: The workdir of a finished run.

    Yields:
      The name ("class_weights" or "graph") and the figure, for each that applies to the run.
    """
    metadata = workdir.load_metadata()
    results = workdir.load_results() or {}
    config = metadata.config
    is_partial = "class_weights" in config.loss or config.data.benchmark.endswith("_partial")
    has_graph_head = config.model.head == "graph" and bool(metadata.classes)
    if not (is_partial or has_graph_head):
        return
    from ssl_da.experiments import plots  # Importing Matplotlib takes half a second.

    if is_partial and results.get("class_weights"):
        figure = plots.plot_class_weights(results["class_weights"], results["target_per_class"])
        yield "class_weights", figure
    if has_graph_head:
        node_names = [*metadata.classes, *(f"[{name}]" for name in metadata.domains)]
        yield "graph", plots.plot_adjacency(_load_adjacency(workdir, metadata), node_names)


def save_figures(path: str | Path) -> None:
    """Saves the missing method figures in the workdir at `path`, on the primary process only."""
    workdir = Workdir(path)
    if not distributed.is_primary():
        return
    for name, figure in create_method_figures(workdir):
        figure_path = workdir.figure_files[name]
        if not figure_path.exists():
            with write_atomically(figure_path) as temporary_path:
                figure.savefig(temporary_path, dpi=110)
