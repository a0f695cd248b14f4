"""Tests the launch scripts, parsing the commands that they print with a real shell."""

import csv
import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

from helpers import run_python

REPOSITORY_ROOT = Path(__file__).parents[1]
PATH_WITH_METACHARACTERS = 'my photos/it\'s $(touch injected); `x` "q" & *'
CLI_PREFIX = [sys.executable, "-m", "ssl_da"]
TRAIN_ARGS = [
    "train",
    "--workdir",
    PATH_WITH_METACHARACTERS,
    f"--source={PATH_WITH_METACHARACTERS}",
]
SWEEP_ARGS = ["sweep", "--workdir", PATH_WITH_METACHARACTERS]


def run_script(script, *args):
    return run_python("-m", f"launch.{script}", *args, cwd=REPOSITORY_ROOT)


def get_dry_run_commands(script, *args):
    result = run_script(script, "--dry-run", *args)
    assert result.returncode == 0, result.stderr
    return [line for line in result.stdout.splitlines() if not line.startswith("#")]


def parse_with_shell(command_line, empty_directory):
    """Returns the arguments that a shell parses, and asserts that parsing creates no file."""
    print_argv = shlex.join(
        [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    )
    result = subprocess.run(
        f"{print_argv} {command_line}",
        shell=True,
        cwd=empty_directory,
        capture_output=True,
        check=True,
    )
    assert not list(empty_directory.iterdir())
    return json.loads(result.stdout)


def test_slurm_quotes_train_arguments(tmp_path):
    (command,) = get_dry_run_commands("slurm", "--nodes=2", "--", *TRAIN_ARGS)
    assert parse_with_shell(command, tmp_path) == [*CLI_PREFIX, *TRAIN_ARGS]


def test_slurm_array_shards_sweep(tmp_path):
    commands = get_dry_run_commands("slurm", "--array=2", "--", *SWEEP_ARGS)
    assert [parse_with_shell(command, tmp_path) for command in commands] == [
        [*CLI_PREFIX, *SWEEP_ARGS, "--part=1/2"],
        [*CLI_PREFIX, *SWEEP_ARGS, "--part=2/2"],
    ]


def test_slurm_array_rejects_train():
    result = run_script("slurm", "--array=2", "--", *TRAIN_ARGS)
    assert "--array requires the subcommand 'sweep'; got 'train'" in result.stderr


def test_tpu_quotes_arguments_for_local_and_remote_shells(tmp_path):
    commands = get_dry_run_commands(
        "tpu", "pod", "--zone=z", "--create=v4-32", "--version=v", "--spot", "--", *TRAIN_ARGS
    )
    create_argv, _, scp_argv, _, ssh_argv = (
        parse_with_shell(command, tmp_path) for command in commands
    )
    assert create_argv[4:] == [
        "create",
        "pod",
        "--accelerator-type=v4-32",
        "--version=v",
        "--spot",
        "--zone=z",
    ]
    assert "--worker=all" in scp_argv
    assert ssh_argv[4:7] == ["ssh", "pod", "--worker=all"]
    remote_argv = parse_with_shell(ssh_argv[7].removeprefix("--command="), tmp_path)
    assert remote_argv[0] == "SSL_DA_DETECT_CLUSTER=1"
    assert remote_argv[4:] == TRAIN_ARGS


def test_gpus_trains_on_all_devices_in_one_process(tmp_path):
    (command,) = get_dry_run_commands("gpus", "--gpus=2,3", "--", *TRAIN_ARGS)
    expected_argv = ["CUDA_VISIBLE_DEVICES=2,3", *CLI_PREFIX, *TRAIN_ARGS]
    assert parse_with_shell(command, tmp_path) == expected_argv


def test_gpus_runs_shards_then_full_sweep():
    result = run_script(
        "gpus", "--gpus=2,3", "--", "sweep", "--workdir=W", "--seeds=0", "--dry-run"
    )
    workdirs = [line for line in result.stdout.splitlines() if line.startswith("W/")]
    # Each workdir is listed once by its shard and once by the unsharded sweep.
    expected_workdirs = ["W/best/seed0", "W/deepall/seed0", "W/rotation/seed0"]
    assert sorted(workdirs) == sorted(expected_workdirs * 2)


def test_gpus_propagates_exit_status():
    result = run_script("gpus", "--gpus=2,3", "--", *SWEEP_ARGS, "--config=none")
    assert result.returncode == 1


def test_evaluate_many_dry_run_quotes_arguments(trained_workdir, tmp_path):
    (command,) = get_dry_run_commands(
        "evaluate_many", trained_workdir, "--data", PATH_WITH_METACHARACTERS
    )
    expected_flags = [f"--workdir={trained_workdir}", f"--data={PATH_WITH_METACHARACTERS}"]
    assert parse_with_shell(command, tmp_path)[2:] == expected_flags


def test_evaluate_many_writes_row_per_checkpoint_and_domain(trained_workdir, domain_root):
    data_flags = [f"--data={domain_root / name}" for name in ("source", "target")]
    result = run_script("evaluate_many", domain_root, "--last", *data_flags)
    rows = csv.DictReader(io.StringIO(result.stdout))
    assert [(row["checkpoint"], row["num_images"]) for row in rows] == [
        ("selected", "36"),
        ("selected", "21"),
        ("last", "36"),
        ("last", "21"),
    ]
