"""Metrics computed from logits, with and without labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special
import scipy.stats

from ssl_da.data.domain import Label

_DENSITY_TEMPERATURE = 0.05
_MASKED_SIMILARITY = -1e9
_ABSENT_CLASS_RATIO = 0.1


def compute_accuracy_metrics(
    logits: np.ndarray, labels: np.ndarray, classes: Sequence[Label]
) -> dict[str, Any]:
    """Computes the overall and per-class accuracy.

    Args:
      logits: float [N, C].
      labels: Class indices, int [N].
      classes: The C class names.

    Returns:
      A dict of "accuracy", "num_images", "mean_class_accuracy" and "per_class", which maps each
      class to its "accuracy" and "num_images". Classes that do not occur in `labels` are omitted.
    """
    is_correct = logits.argmax(-1) == labels
    image_counts = np.bincount(labels, minlength=len(classes))
    correct_counts = np.bincount(labels, weights=is_correct, minlength=len(classes))
    per_class = {
        name: {"accuracy": float(correct_count / image_count), "num_images": int(image_count)}
        for name, correct_count, image_count in zip(
            classes, correct_counts, image_counts, strict=True
        )
        if image_count
    }
    class_accuracies = [metrics["accuracy"] for metrics in per_class.values()]
    return {
        "accuracy": float(is_correct.mean()),
        "num_images": len(labels),
        "mean_class_accuracy": float(np.mean(class_accuracies)),
        "per_class": per_class,
    }


def _compute_neighbourhood_density(probabilities: np.ndarray) -> float:
    directions = probabilities / np.linalg.norm(probabilities, axis=1, keepdims=True)
    similarities = directions @ directions.T / _DENSITY_TEMPERATURE
    np.fill_diagonal(similarities, _MASKED_SIMILARITY)
    neighbour_probabilities = scipy.special.softmax(similarities, axis=1)
    return float(scipy.stats.entropy(neighbour_probabilities, axis=1).mean())


def compute_label_free_scores(logits: np.ndarray) -> dict[str, float]:
    """Computes model selection scores that need no labels. Higher is better.

    Args:
      logits: float [N, C]. Memory is quadratic in N, which should be at most a few thousand.

    Returns:
      A dict of:
        "confidence": The mean of the largest probability.
        "information": The mutual information between images and predictions, in nats (Krause et
          al., 2010).
        "density": The soft neighbourhood density (Saito et al., 2021).
        "classes_in_use": The perplexity of the distribution of predicted classes.
    """
    probabilities = scipy.special.softmax(logits.astype(np.float64), axis=1)
    conditional_entropy = scipy.stats.entropy(probabilities, axis=1).mean()
    marginal_entropy = scipy.stats.entropy(probabilities.mean(0))
    return {
        "confidence": float(probabilities.max(1).mean()),
        "information": max(float(marginal_entropy - conditional_entropy), 0.0),
        "density": _compute_neighbourhood_density(probabilities),
        "classes_in_use": float(np.exp(scipy.stats.entropy(compute_class_fractions(logits)))),
    }


def compute_class_fractions(logits: np.ndarray) -> np.ndarray:
    """Returns the fraction [C] of images predicted as each class, given logits [N, C]."""
    return np.bincount(logits.argmax(1), minlength=logits.shape[1]) / len(logits)


def detect_absent_classes(class_fractions: np.ndarray) -> np.ndarray:
    """Returns a mask [C] of the classes whose fraction is below a tenth of the uniform 1 / C."""
    return class_fractions < _ABSENT_CLASS_RATIO / len(class_fractions)
