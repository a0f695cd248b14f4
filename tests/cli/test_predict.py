import json
import shutil

import pytest
from helpers import (
    make_predict_args,
    read_csv_rows,
    run_failing_command,
    snapshot_directory,
    write_domain,
)

import ssl_da
from ssl_da import cli
from ssl_da.data.formats import open_domain


def test_evaluate_counts_each_image_once_in_a_copied_workdir(trained_workdir, tmp_path, capsys):
    data_directory = write_domain(tmp_path / "data", 3, images_per_class=23)
    for filename in ("046.png", "047.png"):
        (data_directory / "red" / filename).rename(data_directory / "blue" / filename)
    shutil.rmtree(data_directory / "green")
    workdir = shutil.copytree(trained_workdir, tmp_path / "run")
    initial_snapshot = snapshot_directory(workdir)
    args = ["evaluate", "--workdir", str(workdir), "--data", str(data_directory)]

    assert cli.main([*args, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "accuracy": 44 / 46,
        "num_images": 46,
        "mean_class_accuracy": (23 / 25 + 1) / 2,
        "per_class": {
            "blue": {"accuracy": 23 / 25, "num_images": 25},
            "red": {"accuracy": 1, "num_images": 21},
        },
    }
    assert snapshot_directory(workdir) == initial_snapshot

    (data_directory / "red").rename(data_directory / "purple")
    assert "unknown classes: purple" in run_failing_command(capsys, *args)


def test_predict_writes_readable_images_and_reports_unreadable_ones(
    trained_workdir, tmp_path, capsys
):
    image_directory = write_domain(tmp_path / "images", 3, images_per_class=2)
    expected_confidences = ssl_da.load(trained_workdir).predict_proba(image_directory).max(1)
    (image_directory / "green" / "broken.jpg").write_text("not an image")
    args = make_predict_args(trained_workdir, image_directory, tmp_path / "out.csv")

    assert "broken.jpg" in run_failing_command(capsys, *args)
    rows = read_csv_rows(tmp_path / "out.csv")
    assert [row["label"] for row in rows] == [row["path"].split("/")[-2] for row in rows]
    confidences = [float(row["confidence"]) for row in rows]
    assert confidences == pytest.approx(expected_confidences, abs=1e-5)


def test_predict_escapes_spreadsheet_formulas(trained_workdir, domain_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    metadata_path = shutil.copytree(trained_workdir, tmp_path / "run") / "run.json"
    metadata_path.write_text(metadata_path.read_text().replace('"blue"', '"=1+1"'))
    shutil.copy(domain_root / "target" / "blue" / "000.png", "@a,b.png")

    assert cli.main(make_predict_args("run", "@a,b.png", "out.csv")) == 0
    (row,) = read_csv_rows(tmp_path / "out.csv")
    assert (row["path"], row["label"]) == ("./@a,b.png", "'=1+1")


@pytest.mark.parametrize("output", ["out.csv", "results/2026/june/out.csv"])
def test_predictions_read_back_from_another_directory(
    trained_workdir, domain_root, tmp_path, monkeypatch, output
):
    monkeypatch.chdir(tmp_path)
    metadata_path = shutil.copytree(trained_workdir, tmp_path / "run") / "run.json"
    metadata_path.write_text(metadata_path.read_text().replace('"blue"', '"=1+1"'))
    shutil.copy(domain_root / "target" / "blue" / "000.png", "@a,b.png")
    assert cli.main([*make_predict_args("run", "@a,b.png", output), "--top-k=2"]) == 0

    monkeypatch.chdir(domain_root)
    domain = open_domain(tmp_path / output)
    assert (domain.items, domain.labels) == ([str(tmp_path / "@a,b.png")], ["=1+1"])


def test_predict_overwrites_only_prediction_files(trained_workdir, domain_root, tmp_path, capsys):
    output_path = tmp_path / "out.csv"
    args = make_predict_args(trained_workdir, domain_root / "target", output_path)
    for _ in range(2):
        assert cli.main(args) == 0

    output_path.write_text("path,label\na.png,cat\n")
    assert "exists and is not one" in run_failing_command(capsys, *args)
    assert read_csv_rows(output_path) == [{"path": "a.png", "label": "cat"}]
