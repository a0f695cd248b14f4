"""Tests that a run resumed after a signal is bit-identical to an uninterrupted run."""

import random
import signal
from unittest import mock

import kills
import pytest

from ssl_da.storage.metrics_log import MetricsLog

EPOCHS = 8


@pytest.fixture(scope="module")
def reference_workdir(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("reference")
    kills.train_model(workdir, EPOCHS)
    return workdir


def train_until_signal(workdir, signal_step, signal_numbers):
    """Raises the signals at `signal_step`; returns the exception and the latest saved step."""
    original_write = MetricsLog.write

    def write_and_raise_signals(self, step, metrics):
        original_write(self, step, metrics)
        if step == signal_step and "loss" in metrics:
            for signal_number in signal_numbers:
                signal.raise_signal(signal_number)

    with (
        mock.patch.object(MetricsLog, "write", write_and_raise_signals),
        pytest.raises((KeyboardInterrupt, SystemExit)) as exception_info,
    ):
        kills.train_model(workdir, EPOCHS)
    latest_step = max(int(path.name) for path in (workdir / "checkpoints").iterdir())
    return exception_info.value, latest_step


def get_signal_handlers():
    return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)


def test_resume_after_sigkill_matches_uninterrupted_run(reference_workdir, tmp_path):
    rng = random.Random(0)
    for during_write in (False, True):
        kills.start_and_kill_training(tmp_path, EPOCHS, rng, during_write=during_write)
    kills.train_model(tmp_path, EPOCHS)
    kills.assert_runs_identical(tmp_path, reference_workdir)


def test_sigterm_and_sigint_save_checkpoint_mid_epoch(reference_workdir, tmp_path):
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    original_handlers = get_signal_handlers()

    exception, latest_step = train_until_signal(tmp_path, 2, [signal.SIGTERM])
    assert exception.code == 128 + signal.SIGTERM
    assert latest_step == 2

    exception, latest_step = train_until_signal(tmp_path, 13, [signal.SIGINT])
    assert isinstance(exception, KeyboardInterrupt)
    assert latest_step == 13

    # A second SIGINT exits without saving, so the latest checkpoint is at the epoch boundary.
    _, latest_step = train_until_signal(tmp_path, 19, [signal.SIGINT, signal.SIGINT])
    assert latest_step == 16

    assert get_signal_handlers() == original_handlers
    kills.train_model(tmp_path, EPOCHS)
    kills.assert_runs_identical(tmp_path, reference_workdir)
