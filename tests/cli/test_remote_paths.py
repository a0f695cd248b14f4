"""Tests commands with `gs://` inputs and workdirs, against a loopback server."""

import json

import fake_bucket
from helpers import assert_trees_equal, load_latest_variables, make_train_args, run_python

from ssl_da import cli
from ssl_da.storage.metrics_log import read_metrics

RUN_COMMANDS_SCRIPT = """
import json, sys
from ssl_da import cli
print([cli.main(command) for command in json.loads(sys.argv[1])])
"""


def upload_domains(server, root):
    """Uploads `source` and `target`, and a list file `target.txt`."""
    names = {}
    for domain in ("source", "target"):
        names[domain] = [str(path.relative_to(root)) for path in root.glob(f"{domain}/*/*.png")]
        for name in names[domain]:
            server.put_object(name, (root / name).read_bytes())
    server.put_object("target.txt", "\n".join(names["target"]).encode())


def download_objects(server, output_directory):
    for name, (contents, _) in server.objects.items():
        if not name.endswith("/"):
            path = output_directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)


def read_losses(workdir):
    return [row.get("loss") for row in read_metrics(workdir / "metrics.jsonl")]


def test_remote_run_matches_local_run(domain_root, tmp_path):
    workdir, source, target = "gs://bucket/runs/a", "gs://bucket/source", "gs://bucket/target.txt"
    commands = [
        make_train_args(workdir, source, target, {"train.epochs": 2}),
        make_train_args(workdir, source, target, {"train.epochs": 3}),
        ["predict", "--workdir", workdir, "--images", target, "--output", "gs://bucket/out.csv"],
        ["report", "gs://bucket/runs"],
        make_train_args(workdir, "gs://bucket/missing"),
        make_train_args(workdir, "gs://private/source"),
    ]
    with fake_bucket.serve_bucket() as server:
        upload_domains(server, domain_root)
        env = server.get_client_environment(tmp_path)
        process = run_python("-c", RUN_COMMANDS_SCRIPT, json.dumps(commands), env=env)
    assert process.stdout.endswith("[0, 0, 0, 0, 1, 1]\n"), process.stderr
    assert "Resuming from step 8" in process.stderr
    assert "Cannot access 'gs://private" in process.stderr

    download_objects(server, tmp_path)
    remote_workdir, local_workdir = tmp_path / "runs" / "a", tmp_path / "local"
    for epoch_count in (2, 3):
        overrides = {"train.epochs": epoch_count}
        args = make_train_args(
            local_workdir, domain_root / "source", domain_root / "target", overrides
        )
        assert cli.main(args) == 0
    assert_trees_equal(load_latest_variables(remote_workdir), load_latest_variables(local_workdir))
    assert read_losses(remote_workdir) == read_losses(local_workdir)
    assert any((remote_workdir / "tensorboard").iterdir())
    assert not (remote_workdir / ".lock").exists()
    assert [path.name for path in (remote_workdir / "checkpoints").iterdir()] == ["12"]
    assert (tmp_path / "out.csv").read_text().count("gs://bucket/target/") == 21
