import filelock
import pytest
from helpers import (
    make_override_flags,
    make_train_args,
    run_failing_command,
    run_python,
    snapshot_directory,
    write_domain,
)


@pytest.mark.parametrize(
    ("extra_args", "expected_message"),
    [
        (["--source", "nowhere"], "no directory or file 'nowhere'"),
        (["--target", "nowhere"], "no directory or file 'nowhere'"),
        (["--config.train.epoch=3"], "Did you mean 'train.epochs'?"),
        (["--config.train.epochs", "many"], "train.epochs must be an integer; got 'many'"),
        (["--config.train.epochs=0"], "train.epochs must be between 1 and 1000000; got 0"),
        (["--config.model.backbone=resnet19"], "Did you mean 'resnet18'?"),
        (["--config.model.pretrained=missing.safetensors"], "do not exist"),
        (["--config=pacs"], "Unknown config 'pacs'"),
        (["--config=pacs_da:rotate"], "Did you mean 'rotation'?"),
        (["--config=pacs_da"], "Pass --target"),
        (["--config=pacs_dg", "--config.loss.rotation.streams=source,target"], "for target_weight"),
        (["--config=pacs_dg:jigsaw", "--config.augment.grid=2"], "from 1 to 23"),
        (["--config=pacs_dg:jigsaw", "--config.loss.jigsaw.permutations=9999999"], "from 1 to"),
        (["--config.model.frozen=true"], "requires pretrained weights"),
        (
            ["--config.model.frozen=true", "--config.model.pretrained=x"],
            "loss.rotation requires images",
        ),
    ],
)
def test_invalid_arguments_fail_without_creating_the_workdir(
    domain_root, tmp_path, capsys, extra_args, expected_message
):
    args = make_train_args(tmp_path / "run", domain_root / "source")
    assert expected_message in run_failing_command(capsys, *args, *extra_args)
    assert not (tmp_path / "run").exists()


def test_invalid_data_fails_without_creating_the_workdir(tmp_path, capsys):
    source = write_domain(tmp_path / "source", 0)
    workdir = tmp_path / "run"
    message = run_failing_command(capsys, *make_train_args(workdir, source, target=source))
    assert "also in the sources" in message

    (source / "pink").mkdir()
    assert "'pink' in" in run_failing_command(capsys, *make_train_args(workdir, source))

    pacs_args = [
        "train",
        f"--workdir={workdir}",
        "--config=pacs_dg",
        f"--config.data.root={tmp_path}",
        *make_override_flags(),
    ]
    message = run_failing_command(capsys, *pacs_args, "--config.data.target=sketches")
    assert "Did you mean 'sketch'?" in message
    message = run_failing_command(capsys, *pacs_args, "--config.data.target=sketch")
    assert "no directory 'art_painting'" in message

    message = run_failing_command(capsys, "evaluate", "--workdir", workdir, "--data", source)
    assert "must contain an ssl-da run" in message
    assert not workdir.exists()


def test_workdir_of_a_different_run_is_rejected_unmodified(
    trained_workdir, domain_root, tmp_path, capsys
):
    initial_snapshot = snapshot_directory(trained_workdir)
    source, target = domain_root / "source", domain_root / "target"
    other_domain = write_domain(tmp_path / "other", 7)

    message = run_failing_command(
        capsys, *make_train_args(trained_workdir, source, target, {"seed": 1})
    )
    assert "seed (expected 0, got 1)" in message
    message = run_failing_command(capsys, *make_train_args(trained_workdir, other_domain, target))
    assert "the training images" in message
    message = run_failing_command(capsys, *make_train_args(trained_workdir, source, other_domain))
    assert "the target and" in message
    assert snapshot_directory(trained_workdir) == initial_snapshot


def test_workdir_with_unrelated_results_file_is_rejected_unmodified(domain_root, tmp_path, capsys):
    (tmp_path / "results.json").write_text("user content")
    args = make_train_args(tmp_path, domain_root / "source", domain_root / "target")
    assert "another program's results.json" in run_failing_command(capsys, *args)
    assert (tmp_path / "results.json").read_text() == "user content"


def test_locked_workdir_is_rejected(domain_root, tmp_path, capsys):
    args = make_train_args(tmp_path, domain_root / "source")
    with filelock.FileLock(tmp_path / ".lock"):
        assert "Another process" in run_failing_command(capsys, *args)


def test_offline_fetch_succeeds_only_with_cached_weights(tmp_path):
    args = ("-m", "ssl_da", "fetch", "--config=office31_pda")
    env = {"HF_HUB_CACHE": str(tmp_path)}
    assert "SSL_DA_OFFLINE is set" in run_python(*args, env=env).stderr

    repository = tmp_path / "models--timm--resnet50.tv_in1k"
    weights_path = repository / "snapshots" / "abc" / "model.safetensors"
    for path, content in {repository / "refs" / "main": "abc", weights_path: ""}.items():
        path.parent.mkdir(parents=True)
        path.write_text(content)
    assert run_python(*args, env=env).stdout == f"{weights_path}\n"
