"""Tests the `check` command."""

import json
import shutil

import numpy as np
from helpers import run_failing_command, write_domain
from PIL import Image
from sample_domains import copy_with_corrupt_files

from ssl_da import cli


def test_check_reports_mismatches_unreadable_files_and_duplicates(domain_root, tmp_path, capsys):
    source, target = copy_with_corrupt_files(domain_root, tmp_path)
    shutil.rmtree(target / "green")
    (target / "red").rename(target / "Red")
    shutil.copy(source / "red/030.png", source / "blue/copy.png")
    Image.open(source / "red/031.png").save(target / "Red/leak.bmp")
    unlabelled = tmp_path / "unlabelled"
    write_domain(unlabelled / "2026-01", 5, images_per_class=1)
    sheet_path = tmp_path / "sheet.png"

    args = ["check", str(source), str(target), str(unlabelled), f"--sheet={sheet_path}"]
    assert cli.main(args) == 1
    sections = capsys.readouterr().out.split("\n\n")
    count_table, mismatches, image_errors, intra_domain, cross_domain, _ = sections
    assert [line.split()[-3:] for line in count_table.splitlines()[2:]] == [
        ["13", "7", "0"],
        ["12", "0", "0"],
        ["12", "8", "0"],
        ["0", "0", "3"],
        ["37", "15", "3"],
    ]
    assert "is missing green" in mismatches
    assert "Red as red" in mismatches
    assert "2026-01 are ignored" in mismatches
    assert "empty.png" in image_errors
    assert "truncated.jpg" in image_errors
    assert "copy.png" in intra_domain
    assert "in different classes" in intra_domain
    assert "leak" not in intra_domain
    assert "leak.bmp" in cross_domain
    assert "031.png" in cross_domain

    first_thumbnail = np.array(Image.open(sheet_path))[30:90, 150:210]
    red, _, blue = first_thumbnail.mean((0, 1))
    assert blue > 150 > red


def test_check_accepts_valid_data_and_overwrites_only_contact_sheets(domain_root, tmp_path, capsys):
    args = ["check", str(domain_root / "source"), str(domain_root / "target")]
    for _ in range(2):
        assert cli.main([*args, f"--sheet={tmp_path}/sheet.png"]) == 0
        assert capsys.readouterr().out.count(": none") == 4
    message = run_failing_command(capsys, *args, f"--sheet={domain_root}/source/red/030.png")
    assert "--sheet must be a new path or a contact sheet" in message


def test_check_rejects_source_with_single_class(tmp_path, capsys):
    write_domain(tmp_path / "outer" / "inner", 0, images_per_class=1)
    args = ["check", tmp_path / "outer", f"--sheet={tmp_path}/sheet.png"]
    assert "single class" in run_failing_command(capsys, *args)


def test_check_prints_only_json_even_if_training_would_fail(domain_root, tmp_path, capsys):
    source, target = copy_with_corrupt_files(domain_root, tmp_path)
    (target / "red").rename(target / "Red")
    shutil.rmtree(target / "green")
    write_domain(target / "2026-01", 5, images_per_class=1)
    assert cli.main(["check", str(source), str(target), "--json"]) == 1
    source_summary, target_summary = json.loads(capsys.readouterr().out)["domains"]
    assert source_summary == {
        "name": str(source),
        "class_counts": {"blue": 12, "green": 12, "red": 12},
        "unlabelled_count": 0,
        "unreadable": [str(source / "red/empty.png")],
    }
    assert target_summary == {
        "name": str(target),
        "class_counts": {"2026-01": 3, "blue": 7, "red": 7},
        "unlabelled_count": 0,
        "unreadable": [str(target / "blue/truncated.jpg")],
    }


def test_check_accepts_single_unlabelled_domain(domain_root, capsys):
    assert cli.main(["check", str(domain_root / "source/red"), "--json"]) == 0
    (summary,) = json.loads(capsys.readouterr().out)["domains"]
    assert (summary["class_counts"], summary["unlabelled_count"]) == ({}, 12)


def test_check_rejects_any_target_that_is_within_the_source(domain_root, capsys):
    domains = [domain_root / name for name in ("source", "target", "source/red")]
    assert "also in the sources" in run_failing_command(capsys, "check", "--json", *domains)


def test_check_rejects_split_directories(tmp_path, capsys):
    write_domain(tmp_path / "train", 0, images_per_class=1)
    shutil.copytree(tmp_path / "train/red", tmp_path / "test")
    message = run_failing_command(capsys, "check", "--json", tmp_path)
    assert "the splits test, train" in message
    assert f"'{tmp_path}/train'" in message
