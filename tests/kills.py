"""Sends SIGKILL to a run at random times, resumes it, and compares it with an uninterrupted run.

Usage: `python tests/kills.py KILL_COUNT`. The script trains a ResNet-18, so that the comparison
includes BatchNorm's running statistics.
"""

import json
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from helpers import (
    TINY_OVERRIDES,
    assert_trees_equal,
    make_images,
    start_python,
    wait_for_process,
    wait_until,
)

import ssl_da
from ssl_da.config import terms
from ssl_da.storage.checkpoints import Checkpoints
from ssl_da.storage.metrics_log import read_metrics


def train_model(workdir, epochs, backbone="digits"):
    """Trains with class weights, prototypes, permutations, dropout and checkpoint selection."""
    overrides = TINY_OVERRIDES | {
        "model.backbone": backbone,
        "model.pretrained": "none",
        "train.epochs": epochs,
        "train.learning_rate": 3e-4,
        "train.log_every": 1,
    }
    config = ssl_da.load_config("office31_ssg:prototypes", overrides)
    config.loss.class_weights = terms.class_weights()
    terms.add_self_supervision(config, ("target",), 0.7, jigsaw=1.0)
    images, labels = make_images(0)
    # With label noise, the selected checkpoint is not always the latest one.
    labels[::3] = np.random.default_rng(0).permutation(labels[::3])
    ssl_da.fit([(images, labels), make_images(1)], make_images(2), config=config, workdir=workdir)


def _list_checkpoint_names(workdir):
    return {path.name for path in workdir.glob("checkpoints/*")}


def start_and_kill_training(workdir, epochs, rng, *, during_write, backbone="digits"):
    """Starts or resumes `train_model` in a subprocess and sends it SIGKILL.

    Args:
      workdir: Workdir of the run.
      epochs: Length of the run.
      rng: `random.Random` that draws the delay before the signal.
      during_write: Whether to kill the process during a checkpoint write or after one.
      backbone: Backbone name.

    Returns:
      The sorted names in the checkpoint directory after the process has exited.
    """
    code = (
        "import kills\n"
        "from ssl_da.storage import checkpoints\n"
        "checkpoints.SECONDS_BETWEEN_WRITES = 0\n"
        f"kills.train_model({str(workdir)!r}, {epochs}, {backbone!r})"
    )
    initial_names = _list_checkpoint_names(workdir)
    metrics_file = workdir / "metrics.jsonl"
    process = start_python("-c", code)
    start_time = time.time()

    def has_written_metrics():
        return metrics_file.exists() and metrics_file.stat().st_mtime > start_time

    def is_writing_checkpoint():
        return any("tmp" in name for name in _list_checkpoint_names(workdir))

    def has_new_checkpoint():
        return any(name.isdigit() for name in _list_checkpoint_names(workdir) - initial_names)

    if during_write:
        # Until the run has resumed, a temporary directory may belong to the previous process.
        wait_until(has_written_metrics, process)
        wait_until(is_writing_checkpoint, process)
        time.sleep(rng.uniform(0, 0.05))
    else:
        wait_until(has_new_checkpoint, process)
        time.sleep(rng.uniform(0, 0.3))
    process.kill()
    assert wait_for_process(process).returncode == -signal.SIGKILL
    return sorted(_list_checkpoint_names(workdir))


def _load_selected_and_latest_states(workdir):
    with Checkpoints(workdir / "checkpoints") as checkpoints:
        steps = checkpoints.get_selected_step(), checkpoints.get_latest_step()
        return [
            (checkpoints.restore_variables(step), checkpoints.restore_optimizer_state(step, None))
            for step in steps
        ]


def _read_losses(workdir):
    rows = read_metrics(workdir / "metrics.jsonl")
    return [(row["step"], row["loss"]) for row in rows if "loss" in row]


def assert_runs_identical(resumed_workdir, reference_workdir):
    """Asserts that two runs have bit-identical checkpoints, results and logged losses."""
    assert_trees_equal(
        _load_selected_and_latest_states(resumed_workdir),
        _load_selected_and_latest_states(reference_workdir),
    )
    results = json.loads((resumed_workdir / "results.json").read_text())
    reference_results = json.loads((reference_workdir / "results.json").read_text())
    differing_keys = {key for key in results if results[key] != reference_results[key]}
    assert differing_keys == {"images_per_second", "resumed_from_step"}
    assert _read_losses(resumed_workdir) == _read_losses(reference_workdir)


def main():
    kill_count = int(sys.argv[1])
    epochs = 2 * kill_count
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as directory:
        resumed_workdir = Path(directory, "resumed")
        reference_workdir = Path(directory, "reference")
        for index in range(kill_count):
            names = start_and_kill_training(
                resumed_workdir, epochs, rng, during_write=index % 2 == 0, backbone="resnet18"
            )
            print(f"Checkpoints after SIGKILL {index + 1}: {names}", flush=True)
        for workdir in (resumed_workdir, reference_workdir):
            train_model(workdir, epochs, "resnet18")
        assert_runs_identical(resumed_workdir, reference_workdir)
        results = ssl_da.load(resumed_workdir).results
        print(f"Bit-identical; selected step {results['selected_step']} of {results['steps']}.")


if __name__ == "__main__":
    main()
