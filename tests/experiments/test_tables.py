import csv
import io
import json
import shutil

from ssl_da import cli, load_config
from ssl_da.models.backbones import apply_backbone_defaults
from ssl_da.storage.metadata import RunMetadata

PACS_DOMAINS = ("art_painting", "cartoon", "photo", "sketch")


def write_run(
    root, accuracy, *, target="sketch", seed=0, overrides=None, hash_suffix="", oracle_accuracy=None
):
    """Writes run.json and results.json of a finished run to a new workdir under `root`."""
    overrides = {"data.target": target, "seed": seed, "train.dtype": "float32", **(overrides or {})}
    config = apply_backbone_defaults(load_config("pacs_da:rotation", overrides))
    content_hashes = {
        f"labelled {domain}": domain + hash_suffix for domain in PACS_DOMAINS if domain != target
    }
    metadata = RunMetadata(
        config=config,
        classes=("a", "b"),
        stored_size=248,
        fingerprint={},
        domains=PACS_DOMAINS,
        domain_digests=content_hashes,
    )
    results = {
        "target_accuracy": accuracy,
        "last_target_accuracy": accuracy - 0.1,
        "oracle_target_accuracy": oracle_accuracy,
        "val_accuracy": 0.9,
        "steps": 9,
    }
    workdir = root / f"run{len(list(root.iterdir()))}"
    workdir.mkdir()
    (workdir / "run.json").write_text(json.dumps(metadata.to_json()))
    (workdir / "results.json").write_text(json.dumps(results))
    return workdir


def run_report(capsys, directory, format_name):
    assert cli.main(["report", str(directory), "--format", format_name]) == 0
    return capsys.readouterr().out


def get_report_rows(capsys, directory, metric_name="selected"):
    rows = csv.DictReader(io.StringIO(run_report(capsys, directory, "csv")))
    return [row for row in rows if row["figure"] == metric_name]


def test_cells_contain_mean_std_seed_count_and_paper_value(tmp_path, capsys):
    for target_index, target in enumerate(PACS_DOMAINS):
        for seed, accuracy in enumerate((0.6, 0.7, 0.8)):
            write_run(tmp_path, accuracy + target_index / 100, target=target, seed=seed)
    shutil.copytree(tmp_path / "run0", tmp_path / "a copy")

    cells = {
        row["task"]: [row[column] for column in ("mean", "std", "seeds", "paper")]
        for row in get_report_rows(capsys, tmp_path)
    }
    assert cells["art_painting"] == ["70.0", "10.0", "3", "89.97"]
    assert cells["mean"] == ["71.5", "10.0", "3", "88.16"]
    for format_name in ("terminal", "markdown"):
        assert "73.0 ± 10.0 (3) [82.0]" in run_report(capsys, tmp_path, format_name)
    assert r"73.0 $\pm$ 10.0 (3)" in run_report(capsys, tmp_path, "latex")
    last_checkpoint_row = get_report_rows(capsys, tmp_path, "last")[-1]
    assert (last_checkpoint_row["mean"], last_checkpoint_row["paper"]) == ("61.5", "")
    assert not get_report_rows(capsys, tmp_path, "oracle")


def test_runs_with_different_protocols_are_not_averaged(tmp_path, capsys):
    write_run(tmp_path, 0.1, overrides={"train.oracle": True}, oracle_accuracy=0.9)
    write_run(tmp_path, 0.2, seed=1, overrides={"train.epochs": 5})
    write_run(tmp_path, 0.3, seed=2, overrides={"augment.beta": 0.5})
    write_run(tmp_path, 0.4, seed=3, hash_suffix="recompressed")
    write_run(tmp_path, 0.5, seed=0, target="photo", hash_suffix="recompressed")
    write_run(tmp_path, 0.6, seed=4, overrides={"train.dtype": "bfloat16"})
    write_run(tmp_path, 0.7, seed=5, overrides={"model.backbone": "resnet50"})

    rows_by_mean = {round(float(row["mean"])): row for row in get_report_rows(capsys, tmp_path)}
    assert sorted(rows_by_mean) == [10, 20, 30, 40, 50, 60, 70]
    assert rows_by_mean[20]["table"] == "pacs_da; train.epochs=5"
    assert "beta=0.5" in rows_by_mean[30]["method"]
    assert rows_by_mean[70]["table"] == "pacs_da; model.backbone=resnet50"
    assert rows_by_mean[40]["table"] == rows_by_mean[50]["table"] == "pacs_da; dataset version 2"
    assert rows_by_mean[10]["paper"]
    assert not any(rows_by_mean[mean]["paper"] for mean in (20, 30, 70))
    assert [row["mean"] for row in get_report_rows(capsys, tmp_path, "oracle")] == ["90.0"]


def test_row_label_omits_settings_derived_from_an_automatic_backbone(
    frozen_workdir, tmp_path, capsys
):
    for backbone, image_size, is_frozen in (("dinov2_small", 224, True), ("resnet18", 64, False)):
        metadata_path = shutil.copytree(frozen_workdir, tmp_path / backbone) / "run.json"
        metadata = json.loads(metadata_path.read_text())
        metadata["config"]["model"].update(backbone=backbone, frozen=is_frozen, pretrained="auto")
        metadata["config"]["data"]["image_size"] = image_size
        metadata["chosen"] += ["model.backbone", "model.frozen", "data.image_size"]
        metadata_path.write_text(json.dumps(metadata))

    assert [row["method"] for row in get_report_rows(capsys, tmp_path)] == [
        "best (model.backbone=dinov2_small)",
        "best (model.backbone=resnet18)",
    ]


def test_mean_over_a_subset_of_tasks_has_no_paper_value(tmp_path, capsys):
    write_run(tmp_path, 0.5)
    write_run(tmp_path, 0.7, target="photo")
    write_run(tmp_path, 0.9, target="photo", seed=1)
    unfinished_workdir = write_run(tmp_path, 0.1, seed=7)
    (unfinished_workdir / "results.json").unlink()

    row = get_report_rows(capsys, tmp_path)[-1]
    assert (row["task"], row["mean"], row["seeds"], row["paper"]) == ("mean", "60.0", "1", "")
