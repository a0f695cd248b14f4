"""The rules that select a checkpoint. No rule reads the target's labels."""

from collections.abc import Mapping, Sequence
from typing import Any

_INFORMATION_METRIC_NAME = "target/information"
_MIN_INFORMATION_RATIO = 0.75


def compute_selection_score(
    rule: str, metrics: Mapping[str, float], history: Sequence[Mapping[str, float]]
) -> float | None:
    """Scores a checkpoint. The highest score is selected, and the later step breaks a tie.

    Args:
      rule: The value of `train.select`.
      metrics: The checkpoint's validation metrics.
      history: The metrics of earlier steps.

    Returns:
      The score, or None if the rule does not distinguish checkpoints.
    """
    if rule == "last":
        return None
    if rule == "validation":
        return metrics.get("val_accuracy")
    if rule != "last_sound":
        return metrics.get(f"target/{rule}", metrics.get("val_accuracy"))
    if _INFORMATION_METRIC_NAME not in metrics:
        return None
    # Mutual information drops when predictions collapse onto fewer classes.
    peak_information = max(
        record.get(_INFORMATION_METRIC_NAME, 0) for record in (*history, metrics)
    )
    return float(metrics[_INFORMATION_METRIC_NAME] >= _MIN_INFORMATION_RATIO * peak_information)


def create_checkpoint_metrics(
    rule: str, record: Mapping[str, float], history: Sequence[Mapping[str, float]]
) -> dict[str, Any]:
    """Derives the metrics that are stored with a checkpoint from its logged record.

    Args:
      rule: The value of `train.select`. A check set overrides it.
      record: The checkpoint's step, throughput and validation metrics.
      history: The records of earlier steps.

    Returns:
      The step, the score, the validation accuracy and the throughput.
    """
    return {
        "step": record["step"],
        "score": record.get("check_accuracy", compute_selection_score(rule, record, history)),
        "val_accuracy": record.get("val_accuracy"),
        "images_per_second": record.get("images_per_second"),
    }
