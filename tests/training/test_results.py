"""Which images are scored, and which calibration belongs to which checkpoint."""

import os
import shutil
import signal

import numpy as np
import pytest
from helpers import TINY_OVERRIDES, make_images, make_train_args, write_domain

import ssl_da
from ssl_da import cli
from ssl_da.data.inputs import Inputs
from ssl_da.data.task_builder import build_task
from ssl_da.storage.metrics_log import MetricsLog
from ssl_da.training.plan import create_plan

CALIBRATION_OVERRIDES = {"train.calibrate": True, "train.select": "last"}


def test_target_images_in_the_sources_are_counted_and_not_scored(domain_root, tmp_path, capsys):
    target = write_domain(tmp_path / "target", seed=1, images_per_class=2)
    # With these mislabelled copies, the accuracy would be at most 6 / 18.
    shutil.copytree(domain_root / "source/red", target / "blue/copies")
    overrides = {"data.validation_fraction": 0.0}
    args = make_train_args(tmp_path / "run", domain_root / "source", target, overrides)
    assert cli.main(args) == 0
    output = capsys.readouterr().out
    assert "12 of 18 target images, which are also in the sources" in output
    assert "not measured (the validation split is empty)" in output

    shutil.rmtree(target / "blue/copies")
    model = ssl_da.load(tmp_path / "run")
    assert model.results["target_images_scored"] == 6
    assert model.results["target_accuracy"] == model.evaluate(target)["accuracy"]


def test_check_set_images_in_the_sources_are_ignored():
    def build_with_check_set(check_set):
        inputs = Inputs([source], make_images(1), check_set=check_set)
        return build_task(
            inputs, labelled=True, adapt_to_target=True, validation_fraction=0, seed=0
        )

    source, disjoint_set = make_images(0), make_images(2, 1)
    overlapping_set = tuple(
        np.concatenate([source_array[:5], disjoint_array])
        for source_array, disjoint_array in zip(source, disjoint_set, strict=True)
    )
    assert build_with_check_set(overlapping_set).check_set.indices.tolist() == [5, 6, 7]
    assert len(build_with_check_set(source).check_set) == 0


@pytest.mark.parametrize("variant", ["dann", "pada"])
def test_adversarial_term_is_removed_without_an_optional_target(variant):
    config = ssl_da.load_config(
        f"office31_pda:{variant}", TINY_OVERRIDES | {"data.target_optional": True}
    )
    assert list(create_plan(config, Inputs([make_images(0)]), None).config.loss) == [
        "classification"
    ]


def assert_is_calibrated(model, images, labels):
    """The mean confidence on the calibration images equals their Laplace-smoothed accuracy."""
    correct_count = (model.predict(images) == labels).sum()
    mean_confidence = model.predict_proba(images).max(1).mean()
    assert mean_confidence == pytest.approx((correct_count + 1) / (len(labels) + 2), abs=1e-3)


def fit_with_check_set(workdir, check_set):
    return ssl_da.fit(
        make_images(0),
        make_images(1, 7),
        check_set=check_set,
        config="default:rotation",
        overrides=TINY_OVERRIDES
        | CALIBRATION_OVERRIDES
        | {"train.log_every": 1, "train.epochs": 6},
        workdir=workdir,
    )


def test_last_checkpoint_has_its_own_calibration(tmp_path, monkeypatch):
    check_set = make_images(2, 4)
    monkeypatch.setattr(
        "ssl_da.storage.checkpoints._get_selection_key",
        lambda metrics: (metrics["step"] == 16, metrics["step"]),
    )
    selected = fit_with_check_set(tmp_path, check_set)
    last = ssl_da.load(tmp_path, last=True)
    assert (selected.results["selected_step"], selected.results["steps"]) == (16, 24)
    assert selected.results["last_temperature"] != pytest.approx(
        selected.results["temperature"], 0.05
    )
    for model in (selected, last):
        assert_is_calibrated(model, *check_set)
        assert model.classify(make_images(1, 7)[0], mark_unknown=True).unknown.mean() < 0.15


@pytest.mark.parametrize("signal_step", [16, 18])
def test_unfinished_run_is_calibrated(signal_step, tmp_path, monkeypatch):
    check_set, write_record = make_images(2, 4), MetricsLog.write

    def write_and_signal(self, step, scalars):
        write_record(self, step, scalars)
        if step == signal_step and "loss" in scalars:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(MetricsLog, "write", write_and_signal)
    with pytest.raises(SystemExit):
        fit_with_check_set(tmp_path, check_set)
    model = ssl_da.load(tmp_path, last=True)
    assert model.results is None
    assert_is_calibrated(model, *check_set)
