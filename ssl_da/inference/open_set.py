"""Detects images of unknown classes from logit margins and from similarity to class means.

Each of the two tests has a false positive rate of 2.5% on images of known classes.
"""

import numpy as np

_FALSE_POSITIVE_RATE = 0.025
_MIN_NORM = 1e-12


def compute_margins(logits: np.ndarray) -> np.ndarray:
    """Returns the maximum minus the mean of logits [N, C], which is low for ambiguous images."""
    return logits.max(1) - logits.mean(1)


def compute_threshold(*samples: np.ndarray) -> float:
    """Computes the score below which an image counts as unknown.

    Args:
      *samples: Scores of images of known classes, each float [N]. Empty samples are ignored.

    Returns:
      The smallest 2.5% quantile among the samples.
    """
    return min(
        float(np.quantile(scores, _FALSE_POSITIVE_RATE)) for scores in samples if len(scores)
    )


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scales each row of `vectors` [N, D] to unit L2 norm. Zero rows remain zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), _MIN_NORM)


def compute_class_means(
    features: np.ndarray, labels: np.ndarray, validation_features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Computes the class means and similarity thresholds of one domain, for `detect_outliers`.

    Args:
      features: float [N, D].
      labels: int [N], with K distinct values.
      validation_features: Held-out features that the threshold must also accept, float [M, D].
        M may be 0.

    Returns:
      The unit-length class means in label order, float32 [K, D], and the minimum cosine similarity
      to each mean, float32 [K].
    """
    directions = normalize_rows(features)
    classes, class_indices = np.unique(labels, return_inverse=True)
    class_sums = np.zeros((len(classes), features.shape[1]), np.float32)
    np.add.at(class_sums, class_indices, directions)
    means = normalize_rows(class_sums)

    similarities = directions @ means.T
    # A new image does not contribute to its class mean, so use leave-one-out means.
    leave_one_out_means = normalize_rows(class_sums[class_indices] - directions)
    similarities[np.arange(len(labels)), class_indices] = (directions * leave_one_out_means).sum(1)
    validation_similarities = normalize_rows(validation_features) @ means.T
    threshold = compute_threshold(similarities.max(1), validation_similarities.max(1))
    return means, np.full(len(means), threshold, np.float32)


def detect_outliers(features: np.ndarray, means: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Detects images far from every class mean, on which a linear head can still be confident.

    Args:
      features: float [N, D].
      means: Unit-length class means, float [K, D].
      thresholds: The minimum cosine similarity to each mean, float [K].

    Returns:
      bool [N], true where the similarity to every mean is below its threshold.
    """
    return (normalize_rows(features) @ means.T < thresholds).all(1)
