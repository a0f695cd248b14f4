"""Tests of the centring and smoothing of frozen features."""

import numpy as np
import pytest

from ssl_da.data.inputs import Inputs
from ssl_da.data.task_builder import build_task
from ssl_da.training import alignment


def test_propagation_approximates_closed_form():
    features = np.random.default_rng(0).normal(size=(30, 5)).astype(np.float32)
    graph = alignment.build_neighbour_graph(features, neighbour_count=3)
    np.testing.assert_allclose(graph.sum(1), 1, rtol=1e-5)
    alpha = 0.6
    expected = (1 - alpha) * np.linalg.solve(np.eye(30) - alpha * graph.toarray(), features)
    actual = alignment.propagate_values(graph, features, alpha)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(("target_class_count", "is_centred"), [(6, True), (1, False), (2, False)])
def test_target_is_centred_unless_few_classes_dominate(target_class_count, is_centred):
    rng = np.random.default_rng(0)
    source_labels = np.arange(120) % 6
    target_labels = np.arange(120) % target_class_count
    domain_shift = 3 * np.eye(12)[8]

    def generate_features(labels):
        return 5 * np.eye(12)[labels] + rng.normal(0, 0.3, (120, 12))

    features = {
        "source": generate_features(source_labels),
        "target": generate_features(target_labels) + domain_shift,
    }
    source_images, target_images = rng.integers(0, 256, (2, 120, 8, 8), np.uint8)
    task = build_task(
        Inputs([(source_images, source_labels)], target_images),
        labelled=True,
        adapt_to_target=True,
        validation_fraction=0,
        seed=0,
    )
    aligned = alignment.align_features(features, task, centre_domains=True, is_adapting=True)

    expected_centre = features["source"].mean(0)
    if is_centred:
        expected_centre += domain_shift
    np.testing.assert_allclose(aligned.centre, expected_centre, atol=0.15)
    standardized, smoothed = aligned.tables["target"].swapaxes(0, 1)
    reconstructed = standardized * aligned.scale + aligned.centre
    np.testing.assert_allclose(reconstructed, features["target"], atol=1e-4)
    if target_class_count > 1:
        in_first_class = target_labels == 0
        original_std = standardized[in_first_class].std(0).mean()
        assert smoothed[in_first_class].std(0).mean() < original_std / 2
