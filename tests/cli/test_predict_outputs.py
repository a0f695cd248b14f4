"""Tests the optional outputs of the `predict` command."""

import shutil

import numpy as np
import pytest
from helpers import make_predict_args, read_csv_rows, run_failing_command
from PIL import Image

import ssl_da
from ssl_da import cli


def test_predict_writes_top_k_and_features(frozen_workdir, domain_root, tmp_path, capsys):
    images = shutil.copytree(domain_root / "target", tmp_path / "images")
    model = ssl_da.load(frozen_workdir)
    expected_probabilities, expected_features = model.predict_proba(images), model.features(images)
    (images / "blue" / "001 corrupt.png").touch()
    csv_path, features_path = tmp_path / "out.csv", tmp_path / "features.npz"
    args = [
        *make_predict_args(frozen_workdir, images, csv_path),
        "--top-k=9",
        f"--features={features_path}",
    ]
    for _ in range(2):  # The second run overwrites both outputs.
        assert "001 corrupt.png" in run_failing_command(capsys, *args)

    rows = read_csv_rows(csv_path)
    assert len(rows[0]) == 7  # The path, and a label and a confidence for each of 3 classes.
    for row, probabilities in zip(rows, expected_probabilities, strict=True):
        confidences = [float(row[name]) for name in ("confidence", "confidence_2", "confidence_3")]
        assert confidences == pytest.approx(sorted(probabilities, reverse=True), abs=1e-5)
        assert row["label_3"] == model.classes[probabilities.argmin()]
    with np.load(features_path) as arrays:
        assert arrays["paths"].tolist() == [row["path"] for row in rows]
        np.testing.assert_allclose(arrays["features"], expected_features, atol=1e-5)


def test_features_do_not_overwrite_other_npz_files(frozen_workdir, domain_root, tmp_path, capsys):
    user_file = tmp_path / "dataset.npz"
    np.savez(user_file, images=np.zeros(3))
    args = make_predict_args(frozen_workdir, domain_root / "target", tmp_path / "out.csv")
    message = run_failing_command(capsys, *args, f"--features={user_file}")
    assert "--features must be a new path or a features file" in message


def test_mark_unknown_flags_image_of_no_class(frozen_workdir, domain_root, tmp_path):
    images = shutil.copytree(domain_root / "target", tmp_path / "images")
    Image.new("RGB", (20, 20), (96, 96, 96)).save(images / "grey.png")
    assert (
        cli.main(
            [*make_predict_args(frozen_workdir, images, tmp_path / "out.csv"), "--mark-unknown"]
        )
        == 0
    )
    rows = read_csv_rows(tmp_path / "out.csv")
    unknown_paths = [row["path"] for row in rows if row["unknown"] == "true"]
    assert str(images / "grey.png") in unknown_paths
    assert len(unknown_paths) <= 3
