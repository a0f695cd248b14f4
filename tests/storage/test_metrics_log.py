"""Tests of corrupt metrics and of failures to write them."""

import errno
import shutil
from unittest import mock

import pytest
from helpers import fit_tiny_model, interrupt_at_step

import ssl_da
from ssl_da import cli
from ssl_da.storage.metrics_log import MetricsLog, read_metrics
from ssl_da.storage.run_store import RunStore
from ssl_da.storage.workdir import Workdir
from ssl_da.training.evaluator import Evaluator


def test_corrupt_lines_are_skipped(tmp_path):
    lines = [b"\0" * 9, b"\xff", b"3", b"{}", b'{"step": "1"}', b'{"step": 1, "loss": []}']
    lines += [b"[" * 200_000, b'{"step": 2, "loss": 0.5}', b'{"step": 3, "lo']
    (tmp_path / "metrics.jsonl").write_bytes(b"\n".join(lines))
    assert read_metrics(tmp_path / "metrics.jsonl") == [{"step": 2, "loss": 0.5}]


def test_resumed_run_selects_same_checkpoint_after_metrics_are_zeroed(tmp_path, monkeypatch):
    # Detecting the collapse of the last two checkpoints requires the zeroed maximum, 1.0.
    information = iter([1.0, 0.9, 0.1, 0.2])
    monkeypatch.setattr(
        Evaluator,
        "compute_validation_metrics",
        lambda *_: {"val_accuracy": 0.5, "target/information": next(information)},
    )
    workdir = tmp_path / "run"
    overrides = {"train.epochs": 4, "train.select": "last_sound", "train.log_every": 1}
    with interrupt_at_step(13), pytest.raises(KeyboardInterrupt):
        fit_tiny_model(workdir, overrides)
    for path in (workdir / "metrics.jsonl", *workdir.glob("checkpoints/*/metrics/metrics")):
        path.write_bytes(bytes(path.stat().st_size))

    results = fit_tiny_model(workdir, overrides).results
    assert (results["resumed_from_step"], results["selected_step"]) == (12, 8)
    assert results["val_accuracy"] == 0.5
    assert results["label_free_scores"] == {"information": 0.9}


def test_finished_run_loads_and_reports_with_corrupt_metrics(trained_workdir, tmp_path):
    workdir = shutil.copytree(trained_workdir, tmp_path / "run")
    for path in (workdir / "metrics.jsonl", *workdir.glob("checkpoints/*/metrics/metrics")):
        path.write_bytes(b"\xff\n")
    assert ssl_da.load(workdir).results["selected_step"] == 12
    assert cli.main(["report", str(workdir), "--html", str(tmp_path / "report.html")]) == 0


def test_event_write_failure_does_not_stop_logging(tmp_path):
    (tmp_path / "file").touch()
    with MetricsLog(tmp_path / "metrics.jsonl", tmp_path / "file" / "events", []) as log:
        log.write(1, {"loss": 0.5})
        log.write(2, {"loss": 0.25})
    assert [record["loss"] for record in read_metrics(tmp_path / "metrics.jsonl")] == [0.5, 0.25]


def test_full_disk_raises_user_error(trained_workdir, tmp_path):
    workdir = Workdir(shutil.copytree(trained_workdir, tmp_path / "run"))
    original_results = workdir.load_results()
    error = OSError(errno.ENOSPC, "No space left on device")
    with RunStore(workdir) as run_store:
        run_store.acquire(workdir.load_metadata(), write_events=False, frozen_variables={})
        with mock.patch("pathlib.Path.open", side_effect=error):
            with pytest.raises(ssl_da.UserError, match=r"No space left.*free some space"):
                run_store.write_metrics(13, {"loss": 0.5})
            with pytest.raises(ssl_da.UserError, match=r"No space left.*free some space"):
                run_store.write_results({}, {})
    assert workdir.load_results() == original_results
