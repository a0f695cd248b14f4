"""Confidence calibration by temperature scaling (Guo et al., 2017)."""

import numpy as np
import scipy.optimize
import scipy.special

_BIN_COUNT = 15
_MIN_TEMPERATURE = 0.02
_MAX_TEMPERATURE = 20.0
_WEIGHT_EPSILON = 1e-9  # A class weight may underflow to 0.


def fit_temperature(
    logits: np.ndarray, labels: np.ndarray, class_weights: np.ndarray | None = None
) -> float:
    """Finds the softmax temperature at which the mean confidence equals the accuracy.

    The accuracy has Laplace smoothing, so that a small sample without errors does not give a
    confidence of 1.

    Args:
      logits: float [N, C].
      labels: Class indices, int [N].
      class_weights: The weight of each class in both means, float [C]. Defaults to uniform.

    Returns:
      The temperature, clipped to [0.02, 20].
    """
    if class_weights is None:
        weights = np.ones(len(labels))
    else:
        weights = class_weights[labels] + _WEIGHT_EPSILON
    accuracy = (weights @ (logits.argmax(1) == labels) + 1) / (weights.sum() + 2)

    def compute_overconfidence(log_temperature: float) -> float:
        probabilities = scipy.special.softmax(logits / np.exp(log_temperature), axis=1)
        return float(np.average(probabilities.max(1), weights=weights) - accuracy)

    log_min, log_max = np.log([_MIN_TEMPERATURE, _MAX_TEMPERATURE])
    if compute_overconfidence(log_max) >= 0:
        return _MAX_TEMPERATURE
    if compute_overconfidence(log_min) <= 0:
        return _MIN_TEMPERATURE
    return float(np.exp(scipy.optimize.brentq(compute_overconfidence, log_min, log_max)))


def compute_calibration_error(logits: np.ndarray, labels: np.ndarray) -> float:
    """Computes the expected calibration error (ECE) with 15 equal-width confidence bins.

    Args:
      logits: float [N, C], already divided by the temperature.
      labels: Class indices, int [N].

    Returns:
      The absolute difference between confidence and accuracy, averaged over bins by their size.
    """
    confidences = scipy.special.softmax(logits, axis=1).max(1)
    bin_indices = np.minimum(confidences * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    bin_errors = np.bincount(bin_indices, weights=confidences - (logits.argmax(1) == labels))
    return float(np.abs(bin_errors).sum() / len(labels))
