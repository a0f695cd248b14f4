import pytest
from helpers import run_failing_command

from ssl_da import cli


def list_workdirs(capsys, *args):
    """Returns the relative workdir paths that `sweep --dry-run` prints."""
    assert cli.main(["sweep", "--workdir", "sweep", "--dry-run", *args]) == 0
    return [line.removeprefix("sweep/") for line in capsys.readouterr().out.splitlines()]


def test_sweep_defaults_to_all_tasks_all_variants_and_three_seeds(capsys):
    task_count, variant_count, seed_count = 6, 8, 3
    workdirs = list_workdirs(capsys, "--config=office31_pda")
    assert len(workdirs) == task_count * variant_count * seed_count
    assert len(list_workdirs(capsys, "--config=compcars_prda:jigsaw", "--seeds=0")) == 870


def test_target_and_seed_overrides_restrict_the_sweep(capsys):
    args = ["--config=office31_pda:dann", "--config.data.target=dslr", "--config.seed=4"]
    assert list_workdirs(capsys, *args) == [
        "dann/amazon-to-dslr/seed4",
        "dann/webcam-to-dslr/seed4",
    ]


def test_grid_skips_inapplicable_keys_and_quotes_values(capsys):
    weight_keys = "loss.rotation.source_weight+loss.rotation.target_weight"
    args = ["--config=pacs_da", "--variants=deepall,rotation", "--tasks=sketch", "--seeds=1"]
    grid_args = ["--grid=augment.beta=0.4", f"--grid={weight_keys}=0.1,1"]
    assert list_workdirs(capsys, *args, *grid_args) == [
        "deepall/sketch/seed1",
        f"rotation/sketch/augment.beta=0.4,{weight_keys}=0.1/seed1",
        f"rotation/sketch/augment.beta=0.4,{weight_keys}=1/seed1",
    ]
    assert list_workdirs(capsys, *args, "--grid=model.pretrained=../x")[0].count("/") == 3


def test_shards_partition_the_sweep_evenly(capsys):
    shards = [
        list_workdirs(capsys, "--config=vlcs_dg", f"--part={index}/7") for index in range(1, 8)
    ]
    expected_workdirs = list_workdirs(capsys, "--config=vlcs_dg")
    assert [workdir for shard in shards for workdir in shard] == expected_workdirs
    assert {len(shard) for shard in shards} == {8, 9}


@pytest.mark.parametrize(
    ("argument", "expected_message"),
    [
        ("--grid=loss.rotation.weight=1", "Unknown config key"),
        ("--grid=train.epoch=1", "Did you mean 'train.epochs'"),
        ("--grid=augment.beta=0.5,2", "augment.beta must be between 0 and 1; got 2"),
        ("--grid=seed=1,2", "--seeds"),
        ("--seeds=one", "seed must be an integer"),
        ("--tasks=sketches", "Did you mean 'sketch'"),
        ("--variants=rotate", "Did you mean 'rotation'"),
    ],
)
def test_invalid_arguments_fail_before_training(capsys, tmp_path, argument, expected_message):
    sweep_directory = tmp_path / "sweep"
    args = ["sweep", "--workdir", sweep_directory, "--config=pacs_dg", argument]
    assert expected_message in run_failing_command(capsys, *args)
    assert not sweep_directory.exists()
