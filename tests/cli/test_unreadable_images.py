"""Tests how `train` and `evaluate` handle unreadable images."""

import json

from helpers import assert_trees_equal, load_latest_variables, make_train_args, run_failing_command
from sample_domains import copy_with_corrupt_files

import ssl_da
from ssl_da import cli


def test_train_fails_on_unreadable_images_unless_skipped(
    trained_workdir, domain_root, tmp_path, capsys
):
    source, target = copy_with_corrupt_files(domain_root, tmp_path)
    workdir = tmp_path / "run"
    args = make_train_args(workdir, source, target)
    message = run_failing_command(capsys, *args)
    assert "empty.png" in message
    assert "truncated.jpg" in message
    assert "--skip-unreadable" in message
    assert not workdir.exists()

    assert cli.main([*args, "--skip-unreadable"]) == 0
    assert "truncated.jpg" in capsys.readouterr().err
    assert len(ssl_da.load(workdir).results["skipped_images"]) == 2
    assert_trees_equal(load_latest_variables(workdir), load_latest_variables(trained_workdir))


def test_evaluate_fails_on_unreadable_images_unless_skipped(
    trained_workdir, domain_root, tmp_path, capsys
):
    _, target = copy_with_corrupt_files(domain_root, tmp_path)
    args = ["evaluate", f"--workdir={trained_workdir}", f"--data={target}", "--json"]
    assert "truncated.jpg" in run_failing_command(capsys, *args)

    assert cli.main([*args, "--skip-unreadable"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["num_images"] == 21
    assert "truncated.jpg" in metrics["skipped_images"][0]
