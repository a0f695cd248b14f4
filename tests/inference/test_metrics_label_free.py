"""Tests of the scores that are computed without target labels."""

import numpy as np
import pytest

from ssl_da.inference.metrics import compute_label_free_scores


def test_scores_of_confident_balanced_predictions():
    logits = 30 * np.eye(4).repeat(3, axis=0)
    expected = {
        "confidence": 1,
        "information": np.log(4),
        "density": np.log(2),
        "classes_in_use": 4,
    }
    assert compute_label_free_scores(logits) == pytest.approx(expected, rel=1e-4)


def test_scores_of_single_class_predictions():
    logits = 30 * np.eye(4)[[0] * 12]
    expected = {"confidence": 1, "information": 0, "density": np.log(11), "classes_in_use": 1}
    assert compute_label_free_scores(logits) == pytest.approx(expected, abs=1e-6)
