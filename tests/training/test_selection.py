"""Tests of checkpoint selection."""

import shutil

import jax
import numpy as np
import pytest
from helpers import fit_tiny_model, make_frozen_train_args, make_images

import ssl_da
from ssl_da import cli
from ssl_da.storage.checkpoints import Checkpoints
from ssl_da.storage.metrics_log import read_metrics
from ssl_da.training.evaluator import Evaluator


def stub_validation_metrics(monkeypatch, values_by_name):
    """Makes the n-th validation return the n-th value of each metric."""
    rows = zip(*values_by_name.values(), strict=True)
    monkeypatch.setattr(
        Evaluator,
        "compute_validation_metrics",
        lambda *_: dict(zip(values_by_name, next(rows), strict=True)),
    )


def test_selection_uses_source_validation_and_ignores_oracle(tmp_path, monkeypatch):
    metrics = {
        "val_accuracy": [0.5, 0.9, 0.9, 0.7, 0.6],
        "oracle/target_accuracy": [0.1, 0.2, 0.3, 0.99, 0.4],
    }
    stub_validation_metrics(monkeypatch, metrics)
    model = fit_tiny_model(tmp_path, {"train.epochs": 5})
    assert (model.results["selected_step"], model.results["val_accuracy"]) == (12, 0.9)
    assert model.results["oracle_target_accuracy"] == 0.99

    with Checkpoints(tmp_path / "checkpoints") as checkpoints:
        head = checkpoints.restore_variables(12)["params"]["classifier"]["head"]
    images, _ = make_images(1, images_per_class=7)
    logits = model.features(images) @ head["kernel"] + head["bias"]
    np.testing.assert_allclose(model.predict_proba(images), jax.nn.softmax(logits), atol=1e-5)
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {"12", "20"}


def test_check_set_selects_checkpoint_and_is_excluded_from_target_accuracy(
    trained_workdir, domain_root, tmp_path, monkeypatch
):
    # The check set has the target's seven red images, one of them mislabelled.
    check_directory = tmp_path / "check"
    shutil.copytree(domain_root / "target" / "red", check_directory / "red")
    (check_directory / "blue").mkdir()
    (check_directory / "red" / "014.png").rename(check_directory / "blue" / "mislabelled.png")
    original_compute_metrics = Evaluator.compute_validation_metrics
    penalties = iter([0.2, 0.2, 0] + [0.1] * 7)

    def compute_penalized_metrics(self, variables):
        metrics = original_compute_metrics(self, variables)
        return metrics | {"check_accuracy": metrics["check_accuracy"] - next(penalties)}

    monkeypatch.setattr(Evaluator, "compute_validation_metrics", compute_penalized_metrics)
    args = make_frozen_train_args(
        tmp_path / "run", domain_root / "source", domain_root / "target", trained_workdir
    )
    assert cli.main([*args, f"--check-set={check_directory}"]) == 0
    model = ssl_da.load(tmp_path / "run")
    assert model.results["selected_step"] == 12
    assert model.results["target_images_scored"] == 14
    assert model.results["check_accuracy"] == 6 / 7
    # Calibration matches the mean confidence to the Laplace-smoothed accuracy (6 + 1) / (7 + 2).
    assert model.predict_proba(check_directory).max(1).mean() == pytest.approx(7 / 9, abs=1e-3)


def test_last_sound_rule_skips_collapsed_checkpoints(tmp_path, monkeypatch, capsys):
    metrics = {
        "target/information": [0.5, 1.0, 0.9, 0.3, 0.1],
        "oracle/target_accuracy": [0.5, 0.7, 0.8, 0.4, 0.3],
    }
    stub_validation_metrics(monkeypatch, metrics)
    overrides = {"train.epochs": 5, "train.select": "last_sound", "train.oracle": True}
    model = fit_tiny_model(tmp_path, overrides)
    assert model.results["selected_step"] == 12
    assert read_metrics(tmp_path / "metrics.jsonl")[-1]["step"] == 20

    assert cli.main(["report", str(tmp_path), "--format=csv"]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if ",regret," in line]
    regrets = {line.split(": ")[-1].split(",")[0]: float(line.split(",")[-4]) for line in lines}
    assert (regrets["last_sound"], regrets["information"], regrets["last"]) == (0, 10, 50)
