"""Synthetic data, command lines, assertions and subprocess utilities for the tests."""

import csv
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from PIL import Image

import ssl_da
from ssl_da import cli
from ssl_da.runtime.environment import import_tensorflow
from ssl_da.storage.checkpoints import Checkpoints
from ssl_da.storage.metrics_log import MetricsLog

CLASSES = ("blue", "green", "red")
TINY_OVERRIDES = {
    "model.backbone": "digits",
    "data.image_size": 16,
    "augment.jitter": 0.0,
    "train.batch_size": 8,
    "train.epochs": 3,
    "train.learning_rate": 0.01,
    "train.dtype": "float32",
}

_TESTS_DIRECTORY = Path(__file__).parent
_PROCESS_TIMEOUT_SECONDS = 400
_WAIT_TIMEOUT_SECONDS = 300
_POLL_INTERVAL_SECONDS = 0.002


def make_images(seed, images_per_class=12):
    """Generates noise images in which the channel named by the label is bright.

    Args:
      seed: Seed of the noise.
      images_per_class: Number of images for each of `CLASSES`.

    Returns:
      uint8 images [N, 20, 20, 3] and their class names [N], sorted by class.
    """
    rng = np.random.default_rng(seed)
    labels = np.repeat(CLASSES, images_per_class)
    images = rng.integers(0, 80, (len(labels), 20, 20, 3), np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[..., ("red", "green", "blue").index(label)] += 170
    return images, labels


def write_domain(directory, seed, images_per_class=12):
    """Writes the output of `make_images` as `directory/CLASS/INDEX.png`; returns `directory`."""
    images, labels = make_images(seed, images_per_class)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (directory / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / label / f"{index:03}.png")
    return directory


def write_tfds(data_dir, name, splits, classes, config=None):
    """Writes a TFDS dataset. `splits` maps each split name to `(images, labels)`."""
    import_tensorflow()
    import tensorflow_datasets as tfds

    features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=classes)}
    split_datasets = {
        split: [
            (index, {"image": image, "label": str(label)})
            for index, (image, label) in enumerate(zip(images, labels, strict=True))
        ]
        for split, (images, labels) in splits.items()
    }
    return tfds.dataset_builders.store_as_tfds_dataset(
        name=name,
        config=config,
        version="1.0.0",
        features=tfds.features.FeaturesDict(features),
        split_datasets=split_datasets,
        data_dir=data_dir,
        disable_shuffling=True,
    )


def fit_tiny_model(workdir=None, overrides=(), *, config="default:rotation", target=None):
    """Calls `ssl_da.fit` with `TINY_OVERRIDES` on the `domain_root` images, as arrays.

    Args:
      workdir: Output directory, or None for a temporary one.
      overrides: Config values that take precedence over `TINY_OVERRIDES`.
      config: Config name.
      target: Replaces the default target domain.

    Returns:
      The trained `Model`.
    """
    if target is None:
        target = make_images(1, images_per_class=7)
    overrides = TINY_OVERRIDES | dict(overrides)
    return ssl_da.fit(make_images(0), target, config=config, overrides=overrides, workdir=workdir)


def interrupt_at_step(interrupt_step):
    """Returns a patch that raises `KeyboardInterrupt` once `interrupt_step` has been logged."""
    original_write = MetricsLog.write

    def write_and_interrupt(self, step, metrics):
        original_write(self, step, metrics)
        if step == interrupt_step:
            raise KeyboardInterrupt

    return mock.patch.object(MetricsLog, "write", write_and_interrupt)


def _format_config_flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def make_override_flags(overrides=()):
    """Returns `--config.KEY=VALUE` flags for `TINY_OVERRIDES` updated with `overrides`."""
    return _format_config_flags(TINY_OVERRIDES | dict(overrides))


def make_train_args(workdir, source, target=None, overrides=()):
    """Returns the CLI arguments of a short `default:rotation` run."""
    args = ["train", "--workdir", str(workdir), "--config=default:rotation"]
    args += ["--source", str(source)]
    if target:
        args += ["--target", str(target)]
    return args + make_override_flags(overrides)


def make_frozen_train_args(workdir, source, target, weights):
    """Returns the CLI arguments of a 40-step run on a frozen backbone loaded from `weights`."""
    overrides = {
        "model.backbone": "digits",
        "model.frozen": True,
        "model.pretrained": weights,
        "data.image_size": 16,
        "train.steps": 40,
        "train.dtype": "float32",
    }
    args = ["train", f"--workdir={workdir}", f"--source={source}", f"--target={target}"]
    return args + _format_config_flags(overrides)


def make_predict_args(workdir, images, output):
    """Returns the CLI arguments of `ssl-da predict`."""
    return ["predict", "--workdir", str(workdir), "--images", str(images), "--output", str(output)]


def run_failing_command(capsys, *args):
    """Runs the CLI, asserts exit status 1, and returns the error message."""
    assert cli.main([str(arg) for arg in args]) == 1
    return capsys.readouterr().err.rpartition("ssl-da: ")[2]


def read_csv_rows(path):
    """Reads a CSV file as a list of dictionaries keyed by column name."""
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def snapshot_directory(directory):
    """Returns the contents of every file under `directory`, keyed by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def load_latest_variables(workdir):
    """Loads the Flax variables of the latest checkpoint in `workdir`."""
    with Checkpoints(Path(workdir) / "checkpoints") as checkpoints:
        return checkpoints.restore_variables(checkpoints.get_latest_step())


def load_backbone_params(workdir):
    """Loads the backbone parameters of the latest checkpoint in `workdir`."""
    return load_latest_variables(workdir)["params"]["classifier"]["backbone"]


def assert_trees_equal(actual, expected):
    """Asserts that two pytrees have the same structure and exactly equal leaves."""
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def compute_relative_error(actual, expected):
    """Computes `norm(actual - expected) / norm(expected)` in float64."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def start_python(*args, device_count=1, env=(), cwd=_TESTS_DIRECTORY):
    """Starts a Python subprocess with piped output.

    Args:
      *args: Interpreter arguments.
      device_count: Number of JAX CPU devices in the subprocess.
      env: Environment variables to add.
      cwd: Working directory. The default makes the test modules importable.

    Returns:
      The `subprocess.Popen` object.
    """
    return subprocess.Popen(
        [sys.executable, *map(str, args)],
        cwd=cwd,
        env={**os.environ, "JAX_NUM_CPU_DEVICES": str(device_count), **dict(env)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_process(process):
    """Waits for `process` to exit and returns a `CompletedProcess`; kills it on timeout."""
    try:
        stdout, stderr = process.communicate(timeout=_PROCESS_TIMEOUT_SECONDS)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_python(*args, **options):
    """Runs a Python subprocess to completion. Takes the arguments of `start_python`."""
    return wait_for_process(start_python(*args, **options))


def start_hosts(*commands, device_count=1, env=()):
    """Starts one `jax.distributed` process per command, with the coordinator on loopback."""
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        port = port_socket.getsockname()[1]
    env = dict(env) | {
        "JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{port}",
        "JAX_NUM_PROCESSES": str(len(commands)),
    }
    return [
        start_python(*args, device_count=device_count, env=env | {"JAX_PROCESS_ID": str(index)})
        for index, args in enumerate(commands)
    ]


def wait_until(condition, *processes):
    """Polls until `condition()` is true. Fails on timeout or if one of `processes` exits."""
    deadline = time.monotonic() + _WAIT_TIMEOUT_SECONDS
    while not condition():
        for process in processes:
            assert process.poll() is None, wait_for_process(process).stderr
        assert time.monotonic() < deadline, f"Timed out after {_WAIT_TIMEOUT_SECONDS} s."
        time.sleep(_POLL_INTERVAL_SECONDS)
