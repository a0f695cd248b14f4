"""The regret of checkpoint selection: the oracle's target accuracy minus that of a rule."""

from collections.abc import Mapping, Sequence

from ssl_da.config.validation import SELECTION_RULES
from ssl_da.storage.metrics_log import read_run_metrics
from ssl_da.storage.selection import compute_selection_score
from ssl_da.storage.workdir import Workdir

_ORACLE_KEY = "oracle/target_accuracy"


def _select_row(rule: str, rows: Sequence[Mapping[str, float]]) -> Mapping[str, float]:
    """Returns the validation row with the highest score under `rule`; the latest if tied."""
    scores = [
        compute_selection_score(rule, row, rows[:index]) or 0 for index, row in enumerate(rows)
    ]
    return rows[max(range(len(rows)), key=lambda index: (scores[index], index))]


def compute_regrets(workdir: Workdir) -> dict[str, float]:
    """Computes the regret of every selection rule from a run's logged metrics.

    Args:
      workdir: The workdir of a run.

    Returns:
      The regret as a fraction, by rule name. Empty unless the run adapted to a labelled target
      with `train.oracle` enabled.
    """
    rows = [
        row
        for row in read_run_metrics(workdir)
        if _ORACLE_KEY in row and "target/information" in row
    ]
    if not rows:
        return {}
    best_accuracy = max(row[_ORACLE_KEY] for row in rows)
    return {rule: best_accuracy - _select_row(rule, rows)[_ORACLE_KEY] for rule in SELECTION_RULES}
