"""Repeated options, and outputs that collide with other paths of the command."""

import shutil

import pytest
from helpers import make_predict_args, read_csv_rows, run_failing_command, snapshot_directory

from ssl_da import cli


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("train", "--target"),
        ("train", "--check-set"),
        ("sweep", "--seeds"),
        ("evaluate", "--data"),
        ("explain", "--images"),
        ("predict", "--workdir"),
    ],
)
def test_single_valued_option_rejects_a_second_value(command, option, capsys):
    message = run_failing_command(capsys, command, option, "1", option, "2")
    assert f"{option} must be given once" in message


def test_predict_concatenates_repeated_images(trained_workdir, domain_root, tmp_path):
    args = make_predict_args(trained_workdir, domain_root / "target/red", tmp_path / "out.csv")
    assert cli.main([*args, "--images", str(domain_root / "source/blue"), "--top-k=2"]) == 0
    labels = [row["label"] for row in read_csv_rows(tmp_path / "out.csv")]
    assert labels == ["red"] * 7 + ["blue"] * 12


@pytest.mark.parametrize(
    ("images", "output", "extra_args", "message"),
    [
        ("p.csv", "p.csv", [], "--output must not overwrite --images"),
        ("link.csv", "./p.csv", [], "--output must not overwrite --images"),
        ("p.csv::label=label", "p.csv", [], "--output must not overwrite --images"),
        ("p.csv", "x.npz", ["--features=x.npz"], "--features must not overwrite --output"),
        ("p.csv", "run/checkpoints/99", [], "the workdir's checkpoints"),
        ("p.csv", "run/frozen.safetensors", [], "the workdir's frozen.safetensors"),
    ],
)
def test_predict_never_overwrites_a_path_that_it_uses(
    images, output, extra_args, message, trained_workdir, domain_root, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained_workdir, "run")
    corrected_rows = f"path,label,confidence\n{domain_root}/target/blue/000.png,red,0.9\n"
    (tmp_path / "p.csv").write_text(corrected_rows)
    (tmp_path / "link.csv").symlink_to("p.csv")
    initial_snapshot = snapshot_directory(tmp_path)
    args = make_predict_args("run", images, output)
    assert message in run_failing_command(capsys, *args, *extra_args)
    assert snapshot_directory(tmp_path) == initial_snapshot


def test_predict_never_overwrites_the_metadata_table_of_its_directory(
    trained_workdir, domain_root, tmp_path, capsys
):
    shutil.copy(domain_root / "target/blue/000.png", tmp_path)
    (tmp_path / "labels.csv").write_text("path,label,confidence\n000.png,red,0.9\n")
    args = make_predict_args(trained_workdir, f"{tmp_path}::label=label", tmp_path / "labels.csv")
    assert "--output must not overwrite --images" in run_failing_command(capsys, *args)


def test_explain_never_overwrites_a_listed_image(trained_workdir, domain_root, tmp_path, capsys):
    for name in ("a.png", "a.png.cam.png"):
        shutil.copy(domain_root / "target/blue/000.png", tmp_path / name)
    (tmp_path / "list.txt").write_text("a.png\na.png.cam.png\n")
    args = [f"--workdir={trained_workdir}", f"--images={tmp_path}/list.txt", f"--output={tmp_path}"]
    assert "must not overwrite --images" in run_failing_command(capsys, "explain", *args)


def test_check_never_overwrites_a_sheet_that_it_reads(domain_root, tmp_path, capsys):
    sheet = tmp_path / "sheet.png"
    assert cli.main(["check", str(domain_root / "source"), f"--sheet={sheet}"]) == 0
    assert "must not overwrite" in run_failing_command(capsys, "check", sheet, "--sheet", sheet)
