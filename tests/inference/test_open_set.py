"""Tests the detection of images of unknown classes."""

import shutil

import numpy as np
import pytest
from helpers import make_images

import ssl_da
from ssl_da.errors import UserError
from ssl_da.inference import open_set

# The features of class 7 are 45 degrees apart, and those of class 2 are parallel.
FEATURES = np.array([[2, 0, 0], [3, 3, 0], [0, 0, 1], [0, 0, 5]], np.float32)
LABELS = np.array([7, 7, 2, 2])


def test_threshold_uses_leave_one_out_class_means():
    means, thresholds = open_set.compute_class_means(FEATURES, LABELS, FEATURES[:0])
    np.testing.assert_allclose(means, [[0, 0, 1], [0.92388, 0.38268, 0]], atol=1e-5)
    np.testing.assert_allclose(thresholds, np.cos(np.pi / 4), atol=1e-5)
    queries = np.array([[1, 2, 0], [0, 9, 0], [0, 0.9, 1], [0, 0, -1]], np.float32)
    is_outlier = open_set.detect_outliers(queries, means, thresholds)
    assert is_outlier.tolist() == [False, True, False, True]


def test_threshold_accepts_validation_features():
    validation_features = np.array([[0, 9, 0]], np.float32)
    _, thresholds = open_set.compute_class_means(FEATURES, LABELS, validation_features)
    np.testing.assert_allclose(thresholds, 0.38268, atol=1e-5)


@pytest.mark.parametrize("is_frozen", [True, False])
def test_high_confidence_outlier_is_marked_unknown(
    is_frozen, frozen_workdir, trained_workdir, tmp_path
):
    workdir = shutil.copytree(frozen_workdir if is_frozen else trained_workdir, tmp_path / "run")
    inliers, _ = make_images(1, images_per_class=7)
    outlier = np.zeros((1, 20, 20, 3), np.uint8)
    outlier[..., 0] = 255  # More saturated than any image of the class "red".
    images = np.concatenate([inliers, outlier])
    is_unknown = ssl_da.load(workdir).classify(images, mark_unknown=True).unknown
    assert is_unknown[-1]
    assert is_unknown.sum() <= 3

    # Version 0.3.0 stored no class means, so only the margin test applies to its runs.
    with np.load(workdir / "evidence.npz") as arrays:
        legacy_arrays = {
            name: arrays[name] for name in ("points", "domains", "labels", "confusion")
        }
    np.savez(workdir / "evidence.npz", **legacy_arrays)
    assert not ssl_da.load(workdir).classify(images, mark_unknown=True).unknown[-1]


@pytest.mark.parametrize("file_state", ["missing", "corrupt"])
def test_only_mark_unknown_requires_diagnostics_file(file_state, frozen_workdir, tmp_path):
    workdir = shutil.copytree(frozen_workdir, tmp_path / "run")
    if file_state == "missing":
        (workdir / "evidence.npz").unlink()
    else:
        (workdir / "evidence.npz").write_text("corrupt")
    images, _ = make_images(1, images_per_class=7)
    model = ssl_da.load(workdir)
    np.testing.assert_array_equal(
        model.predict(images), ssl_da.load(frozen_workdir).predict(images)
    )
    with pytest.raises(UserError, match=r"evidence\.npz"):
        model.classify(images, mark_unknown=True)
