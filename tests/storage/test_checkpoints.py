"""Tests of checkpoint retention, rate-limited writes, corruption and write failures."""

import json
import shutil

import numpy as np
import pytest
from helpers import assert_trees_equal, load_latest_variables, make_train_args, run_python

import ssl_da
from ssl_da import UserError, cli
from ssl_da.storage.checkpoints import Checkpoints
from ssl_da.storage.workdir import Workdir


def save_checkpoint(checkpoints, step, accuracy):
    tree = {"weights": np.full(3, step)}
    checkpoints.save(tree, tree, {"step": step, "val_accuracy": accuracy})


def list_saved_steps(directory):
    """Returns the steps in `directory`, including those whose write is in progress."""
    return {int(path.name.partition(".")[0]) for path in directory.iterdir()}


def test_partially_deleted_checkpoint_is_ignored_and_removed(tmp_path):
    with Checkpoints(tmp_path, writable=True) as checkpoints:
        save_checkpoint(checkpoints, step=2, accuracy=0.9)
    (tmp_path / "1" / "variables").mkdir(parents=True)
    with Checkpoints(tmp_path) as checkpoints:
        assert checkpoints.get_selected_step() == 2
    with Checkpoints(tmp_path, writable=True) as checkpoints:
        save_checkpoint(checkpoints, step=3, accuracy=0.5)
    assert {path.name for path in tmp_path.iterdir()} == {"2", "3"}


@pytest.mark.parametrize(
    ("scores", "expected_step"),
    [
        ([9, 1, 2, 3], 1),
        ([1, 9, 2, 3], 2),
        ([1, 9, 9, 3], 3),
        ([1, 2, 3, 9], 4),
        ([-3, -1, -2, -4], 2),
    ],
)
def test_deferred_best_and_latest_checkpoints_are_written_on_exception(
    tmp_path, monkeypatch, scores, expected_step
):
    monkeypatch.setattr("ssl_da.storage.checkpoints.SECONDS_BETWEEN_WRITES", 1e6)
    with pytest.raises(KeyboardInterrupt), Checkpoints(tmp_path, writable=True) as checkpoints:
        for step, score in enumerate(scores, start=1):
            save_checkpoint(checkpoints, step, score)
        assert list_saved_steps(tmp_path) <= {1}
        raise KeyboardInterrupt
    assert list_saved_steps(tmp_path) == {expected_step, 4}
    with Checkpoints(tmp_path) as checkpoints:
        assert checkpoints.get_selected_step() == expected_step
        assert (
            checkpoints.restore_variables(expected_step)["weights"].tolist() == [expected_step] * 3
        )


@pytest.mark.parametrize("item", ["variables", "optimizer"])
def test_zeroed_bytes_fail_checksum(tmp_path, item):
    # Incompressible values are stored verbatim, so decompression detects no change.
    tree = {"weights": np.random.default_rng(0).integers(256, size=100_000, dtype=np.uint8)}
    with Checkpoints(tmp_path, writable=True) as checkpoints:
        checkpoints.save(tree, tree, {"step": 1, "val_accuracy": 1})
    path = max((tmp_path / "1" / item).rglob("*"), key=lambda path: path.stat().st_size)
    with path.open("r+b") as file:
        file.seek(50_000)
        file.write(bytes(64))
    with Checkpoints(tmp_path) as checkpoints, pytest.raises(UserError, match="the checksum"):
        checkpoints.restore_variables(1)
        checkpoints.restore_optimizer_state(1, tree)


def test_missing_checksums_are_rejected(trained_workdir, tmp_path):
    workdir = shutil.copytree(trained_workdir, tmp_path / "run")
    shutil.rmtree(workdir / "checkpoints" / "12" / "checksums")
    with pytest.raises(UserError, match="checksum is missing"):
        ssl_da.load(workdir, last=True)


@pytest.mark.parametrize(
    ("content", "has_records"),
    [(bytes(80), True), (b'{"step": 1}', True), (b"[]", True), (b'{"step": 1, "sc', False)],
    ids=["zeros", "missing keys", "list", "truncated without log"],
)
def test_corrupt_metrics_preserve_selection(trained_workdir, tmp_path, content, has_records):
    shutil.copy(trained_workdir / "run.json", tmp_path)
    workdir = Workdir(tmp_path)
    accuracies = {1: 0.9, 2: 0.5}
    with Checkpoints.from_workdir(workdir, writable=True) as checkpoints:
        for step, accuracy in accuracies.items():
            save_checkpoint(checkpoints, step, accuracy)
    for path in tmp_path.glob("checkpoints/*/metrics/metrics"):
        path.write_bytes(content)
    if has_records:
        records = [
            {"step": step, "val_accuracy": accuracy, "images_per_second": 1.0}
            for step, accuracy in accuracies.items()
        ]
        workdir.metrics_file.write_text("".join(json.dumps(record) + "\n" for record in records))
    with Checkpoints.from_workdir(workdir, writable=True) as checkpoints:
        assert checkpoints.get_selected_step() == 1
        assert checkpoints.get_metrics(1)["val_accuracy"] == (0.9 if has_records else None)
        if has_records:
            save_checkpoint(checkpoints, step=3, accuracy=0.8)
            assert checkpoints.get_selected_step() == 1


def test_failed_write_preserves_previous_checkpoint(trained_workdir, domain_root, tmp_path):
    workdir = shutil.copytree(trained_workdir, tmp_path / "run")
    args = make_train_args(
        workdir, domain_root / "source", domain_root / "target", {"train.epochs": 5}
    )
    code = (
        "import resource, sys\n"
        "from ssl_da import cli\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))\n"
        "sys.exit(cli.main())"
    )
    process = run_python("-c", code, *args, env={"SSL_DA_CACHE": str(tmp_path / "cache")})
    assert process.returncode == 1
    assert "Cannot write a checkpoint" in process.stderr
    assert "Traceback" not in process.stderr
    assert_trees_equal(load_latest_variables(workdir), load_latest_variables(trained_workdir))
    assert cli.main(args) == 0
    assert ssl_da.load(workdir).results["resumed_from_step"] == 12


def test_unretrieved_asyncio_write_errors_are_not_logged():
    """Orbax leaves failed asyncio tasks unawaited in about 1% of failed saves."""
    code = (
        "import asyncio\n"
        "from ssl_da import cli\n"
        "cli._configure_logging()\n"
        "async def write_file(): raise ValueError('File too large')\n"
        "async def save_checkpoint(): await asyncio.wait([asyncio.create_task(write_file())])\n"
        "asyncio.run(save_checkpoint())"
    )
    process = run_python("-c", code)
    assert (process.returncode, process.stderr) == (0, "")
