"""Tests of data-parallel training on several devices, and on several processes over loopback."""

import json
import shutil
import signal

import jax
import numpy as np
import pytest
import train_settings
from helpers import (
    compute_relative_error,
    load_latest_variables,
    make_override_flags,
    make_train_args,
    run_python,
    start_hosts,
    wait_for_process,
    wait_until,
    write_domain,
)

import ssl_da
from ssl_da import cli
from ssl_da.storage.metrics_log import read_metrics


def compute_max_relative_error(workdir, reference_workdir):
    """Returns the largest relative error of any variable in the latest checkpoints."""
    errors = jax.tree.map(
        compute_relative_error,
        load_latest_variables(workdir),
        load_latest_variables(reference_workdir),
    )
    return max(jax.tree.leaves(errors))


@pytest.fixture(scope="module")
def topology_runs(tmp_path_factory):
    """Trains every setting on one device, on four devices, and on two hosts of two devices.

    Returns:
      The directory with the data and one subdirectory of workdirs per topology, and the decode
      counts of the primary host, the secondary host and the four-device process.
    """
    root = tmp_path_factory.mktemp("topologies")
    for seed, domain_name in enumerate(("a", "b", "target"), start=10):
        write_domain(root / domain_name, seed, images_per_class=6)
    command = [train_settings.__file__, root]
    # Different output directories simulate hosts without a shared file system.
    hosts = start_hosts(
        [*command, root / "two_hosts"], [*command, root / "secondary_host"], device_count=2
    )
    processes = [wait_for_process(host) for host in hosts]
    processes.append(run_python(*command, root / "four_devices", device_count=4))
    for process in processes:
        assert process.returncode == 0, process.stderr
    for config_name in train_settings.OVERRIDES_BY_CONFIG:
        train_settings.train_config(config_name, root, root / "one_device")
    return root, [json.loads(process.stdout.splitlines()[-1]) for process in processes]


@pytest.mark.parametrize("topology", ["four_devices", "two_hosts"])
@pytest.mark.parametrize("config_name", list(train_settings.OVERRIDES_BY_CONFIG))
def test_parallel_run_matches_single_device_run(topology_runs, config_name, topology):
    root, _ = topology_runs
    workdir = train_settings.get_workdir(root / topology, config_name)
    reference_workdir = train_settings.get_workdir(root / "one_device", config_name)
    assert compute_max_relative_error(workdir, reference_workdir) < 1e-3
    rows = read_metrics(workdir / "metrics.jsonl")
    reference_rows = read_metrics(reference_workdir / "metrics.jsonl")
    for row, reference_row in zip(rows, reference_rows, strict=True):
        row["images_per_second"] = reference_row["images_per_second"] = 0
        assert reference_row == pytest.approx(row, rel=1e-4, abs=1e-5)
    model = ssl_da.load(workdir)
    assert model.results["num_devices"] == 4
    assert model.evaluate(root / "target")["accuracy"] == model.results["target_accuracy"]


def test_each_host_decodes_its_shard_and_only_primary_writes(topology_runs):
    root, (primary_counts, secondary_counts, single_host_counts) = topology_runs
    assert not (root / "secondary_host").exists()
    for name in ("pacs_da:jigsaw", "pacs_dg:rotation"):
        assert primary_counts[name] == secondary_counts[name] == single_host_counts[name] / 2
    assert primary_counts["pacs_da:jigsaw"] == 27


def test_sigterm_to_one_host_saves_checkpoint_that_one_device_resumes(domain_root, tmp_path):
    resumed_workdir, reference_workdir = tmp_path / "resumed", tmp_path / "reference"
    overrides = {"train.steps": 150, "train.log_every": 2, "train.learning_rate": 1e-3}
    args = make_train_args(
        resumed_workdir, domain_root / "source", domain_root / "target", overrides
    )
    command = ["-m", "ssl_da", *args]
    hosts = start_hosts(command, command)
    wait_until(lambda: read_metrics(resumed_workdir / "metrics.jsonl"), *hosts)
    hosts[1].send_signal(signal.SIGTERM)
    assert [wait_for_process(host).returncode for host in hosts] == [128 + signal.SIGTERM] * 2

    assert cli.main(args) == 0
    reference_args = [arg.replace(str(resumed_workdir), str(reference_workdir)) for arg in args]
    assert cli.main(reference_args) == 0
    resumed_model = ssl_da.load(resumed_workdir, last=True)
    reference_model = ssl_da.load(reference_workdir, last=True)
    assert 0 < resumed_model.results["resumed_from_step"] < 150
    np.testing.assert_allclose(
        resumed_model.predict_proba(domain_root / "target"),
        reference_model.predict_proba(domain_root / "target"),
        atol=1e-3,
    )


def test_user_error_on_one_host_stops_all_hosts(domain_root, tmp_path):
    source = shutil.copytree(domain_root / "source", tmp_path / "source")
    hosts = start_hosts(
        ["-m", "ssl_da", *make_train_args(tmp_path / "run", source)],
        ["-m", "ssl_da", *make_train_args(tmp_path / "run", "missing")],
    )
    for process in [wait_for_process(host) for host in hosts]:
        assert process.returncode == 1
        assert "no directory or file 'missing'" in process.stderr
    assert not (tmp_path / "run").exists()


def test_batch_size_must_be_divisible_by_device_count(domain_root, tmp_path):
    process = run_python(
        "-m", "ssl_da", *make_train_args(tmp_path, domain_root / "source"), device_count=3
    )
    assert process.returncode == 1
    assert "train.batch_size must be a multiple of the device count, 3; got 8" in process.stderr


def test_resnet_step_matches_on_one_and_two_devices(tmp_path):
    for seed, domain_name in enumerate(("art_painting", "cartoon", "photo", "sketch")):
        write_domain(tmp_path / "pacs" / domain_name, seed, images_per_class=4)
    overrides = {
        "model.backbone": "resnet18",
        "model.pretrained": "none",
        "data.root": tmp_path,
        "data.target": "sketch",
        "data.image_size": 35,
        "data.validation_fraction": 0,
        "augment.jitter": 0.4,
        "augment.beta": 0.3,
        "train.steps": 1,
    }
    args = ["train", "--config", "pacs_da:jigsaw_rotation", *make_override_flags(overrides)]
    workdirs = {1: tmp_path / "one_device", 2: tmp_path / "two_devices"}
    for device_count, workdir in workdirs.items():
        process = run_python("-m", "ssl_da", *args, "--workdir", workdir, device_count=device_count)
        assert process.returncode == 0, process.stderr
        assert "Target accuracy" in process.stdout
        assert "tensorflow" not in process.stderr.lower()
        assert "WARNING" not in process.stderr
    assert json.loads((workdirs[2] / "results.json").read_text())["num_devices"] == 2
    # BatchNorm's biases start at zero, so after one step this compares their gradients.
    assert compute_max_relative_error(workdirs[2], workdirs[1]) < 0.02
    assert load_latest_variables(workdirs[1])["state"]["jigsaw"]["permutations"].shape == (31, 9)
