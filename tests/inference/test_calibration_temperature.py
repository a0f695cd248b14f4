"""Tests of temperature scaling and of the expected calibration error."""

import numpy as np
import pytest

from ssl_da.inference import calibration


def test_calibration_error_averages_over_confidence_bins():
    logits = np.log([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.3, 0.7]])
    error = calibration.compute_calibration_error(logits, np.array([0, 1, 1, 1]))
    assert error == pytest.approx((0.4 + 0.3) / 2)


def test_fit_temperature_recovers_logit_scale():
    rng = np.random.default_rng(0)
    calibrated_logits = rng.normal(0, 2, (20_000, 5))
    # The Gumbel-max trick samples each label from the softmax of its logits.
    labels = (calibrated_logits + rng.gumbel(size=calibrated_logits.shape)).argmax(1)
    assert calibration.fit_temperature(3 * calibrated_logits, labels) == pytest.approx(3, rel=0.05)


def test_fit_temperature_applies_class_weights():
    logits = np.tile([1.0, 0], (12, 1))
    labels = np.repeat([0, 1], [6, 6])
    temperature = calibration.fit_temperature(logits, labels, class_weights=np.array([1, 0.5]))
    # The weighted counts are 6 correct and 3 incorrect; Laplace smoothing gives odds of 7 to 4.
    assert temperature == pytest.approx(1 / np.log(7 / 4))
