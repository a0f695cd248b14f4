"""Tests of the files in a workdir, and of repeating a command on a finished workdir."""

import json
import shutil

import jax
from helpers import CLASSES, make_train_args

import ssl_da
from ssl_da import cli
from ssl_da.storage.metrics_log import read_metrics


def test_workdir_contains_results(trained_workdir):
    results = json.loads((trained_workdir / "results.json").read_text())
    assert results["val_accuracy"] == results["target_accuracy"] == 1
    assert (results["num_devices"], results["resumed_from_step"], results["steps"]) == (1, 0, 12)
    assert results["images_per_second"] > 0
    assert results["oracle_target_accuracy"] is None


def test_workdir_contains_metadata(trained_workdir):
    metadata = json.loads((trained_workdir / "run.json").read_text())
    assert metadata["classes"] == list(CLASSES)
    assert metadata["versions"]["jax"] == jax.__version__
    assert metadata["config"]["model"]["pretrained"] == "none"


def test_metrics_log_and_tensorboard_contain_same_metrics(trained_workdir):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    metric_names = {name for row in read_metrics(trained_workdir / "metrics.jsonl") for name in row}
    assert {"rotation/source_accuracy", "rotation/target_accuracy", "val_accuracy"} <= metric_names
    events = EventAccumulator(str(trained_workdir / "tensorboard")).Reload()
    assert set(events.Tags()["tensors"]) == metric_names - {"step"}


def test_finished_run_is_recognized_after_data_is_moved(
    trained_workdir, domain_root, tmp_path, capsys
):
    root = shutil.copytree(domain_root, tmp_path / "moved")
    assert (
        cli.main(make_train_args(root / trained_workdir.name, root / "source", root / "target"))
        == 0
    )
    assert "already finished" in capsys.readouterr().err


def test_finished_run_can_be_extended_but_not_shortened(
    trained_workdir, domain_root, tmp_path, capsys
):
    workdir = shutil.copytree(trained_workdir, tmp_path / "run")
    original_results = (workdir / "results.json").read_text()

    def run_train_command(epochs):
        overrides = {"train.epochs": epochs}
        return cli.main(
            make_train_args(workdir, domain_root / "source", domain_root / "target", overrides)
        )

    assert run_train_command(epochs=2) == 1
    assert "train.epochs (expected 3, got 2)" in capsys.readouterr().err

    assert run_train_command(epochs=5) == 0
    results = ssl_da.load(workdir).results
    assert (results["resumed_from_step"], results["steps"]) == (12, 20)
    assert json.loads((workdir / "run.json").read_text())["extended_at"] == [12]
    rows = read_metrics(workdir / "metrics.jsonl")
    assert [row["step"] for row in rows if "val_accuracy" in row] == [4, 8, 12, 16, 20]

    # Simulate a SIGKILL between the update of run.json and the removal of results.json.
    (workdir / "results.json").write_text(original_results)
    assert run_train_command(epochs=6) == 1
    assert "finish the run before extending it" in capsys.readouterr().err
    assert run_train_command(epochs=5) == 0
    assert ssl_da.load(workdir).results["steps"] == 20
