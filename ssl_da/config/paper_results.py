"""Published accuracies, which each built-in config file defines as `PAPER_RESULTS`."""

from collections.abc import Mapping, Sequence

from ssl_da.config.loading import get_builtin_configs, load_config_namespace

type PaperResults = dict[str, dict[str, float]]
"""Accuracy in percent, by variant and then by task. The task "mean" is the mean over all tasks."""


def create_results_table(
    *, tasks: Sequence[str], accuracies: Mapping[str, Sequence[float]]
) -> PaperResults:
    """Creates `PAPER_RESULTS` from the rows of a published table.

    Args:
      tasks: The column names.
      accuracies: By variant, the accuracy in percent for each of `tasks`.

    Returns:
      The accuracies by variant and task.
    """
    return {variant: dict(zip(tasks, row, strict=True)) for variant, row in accuracies.items()}


def load_paper_results(config_name: str) -> PaperResults:
    """Returns the published accuracies for `config_name`; empty if it is not built in."""
    if config_name not in get_builtin_configs():
        return {}
    return load_config_namespace(config_name)["PAPER_RESULTS"]
