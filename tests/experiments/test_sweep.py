import json
from unittest import mock

import jax
import layouts
import pytest
from helpers import (
    assert_trees_equal,
    load_latest_variables,
    make_override_flags,
    snapshot_directory,
)

from ssl_da import cli
from ssl_da.data import reader
from ssl_da.experiments import grid, sweep


@pytest.mark.parametrize(
    ("across_tasks", "expected_betas"), [(False, ["0.5", "0.2"]), (True, ["0.2", "0.2"])]
)
def test_grid_points_are_selected_by_source_validation_accuracy(across_tasks, expected_betas):
    jobs = grid.plan_jobs(
        "pacs_dg:rotation",
        tasks=["photo", "sketch"],
        seeds=["0", "1"],
        axes=[(("augment.beta",), ("0.2", "0.5", "0.9"))],
    )
    # Two seeds per grid point. None marks a failed job.
    photo_accuracies = [0.9, 0.5, 0.75, 0.75, 0.1, 0.1]
    sketch_accuracies = [0.9, 0.9, 0.6, 0.6, 1.0, None]
    results = {
        job.relative_path: {"val_accuracy": accuracy, "target_accuracy": 1 - accuracy}
        for job, accuracy in zip(jobs, photo_accuracies + sketch_accuracies, strict=True)
        if accuracy is not None
    }
    selected_points = sweep.select_grid_points(jobs, results, across_tasks=across_tasks)
    assert [point.partition("=")[2] for point in selected_points.values()] == expected_betas


def test_sweep_reuses_work_continues_after_failures_and_matches_train(
    tmp_path, capsys, caplog, monkeypatch
):
    layouts.write_class_directories(
        tmp_path / "data", layouts.PACS_DOMAINS, ("dog", "house", "person"), images_per_class=4
    )
    monkeypatch.setenv("SSL_DA_CACHE", str(tmp_path / "cache"))
    decode_spy = mock.Mock(wraps=reader.decode_image)
    monkeypatch.setattr(reader, "decode_image", decode_spy)
    config_args = [
        "--config=pacs_dg:rotation",
        *make_override_flags({"data.root": tmp_path / "data", "train.epochs": 2}),
    ]
    sweep_directory = tmp_path / "sweep"
    sweep_args = [
        "sweep",
        f"--workdir={sweep_directory}",
        *config_args,
        "--tasks=photo,sketch",
        "--seeds=0,1",
    ]

    # The jobs with a learning rate of 1e9 diverge.
    with jax.log_compiles():
        assert cli.main([*sweep_args, "--grid=train.learning_rate=1e9,0.01"]) == 1
    messages = [record.getMessage() for record in caplog.records]
    train_step_compilations = [
        message for message in messages if "Compiling" in message and "int32[1,8]" in message
    ]
    assert len(train_step_compilations) <= 1
    domain_count, images_per_domain = 4, 12
    assert len(decode_spy.call_args_list) == domain_count * images_per_domain
    output = capsys.readouterr()
    assert "4 of 8 runs failed" in output.err
    assert "sketch/train.learning_rate=1e9/seed1: " in output.err
    assert output.out.count("*") == 2
    selections = json.loads((sweep_directory / "chosen.json").read_text())
    assert [selection["grid"] for selection in selections] == ["train.learning_rate=0.01"] * 2

    # Finished jobs are skipped.
    initial_snapshot = snapshot_directory(sweep_directory)
    assert cli.main([*sweep_args, "--grid=train.learning_rate=0.01"]) == 0
    assert snapshot_directory(sweep_directory) == initial_snapshot

    train_workdir = tmp_path / "train"
    train_args = [f"--workdir={train_workdir}", "--config.data.target=sketch", "--config.seed=1"]
    assert cli.main(["train", *config_args, *train_args]) == 0
    job_workdir = sweep_directory / "rotation" / "sketch" / "train.learning_rate=0.01" / "seed1"
    assert_trees_equal(load_latest_variables(job_workdir), load_latest_variables(train_workdir))
