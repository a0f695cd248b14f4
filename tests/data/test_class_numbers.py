"""Tests that a number has the same class in different lists."""

import json
import shutil

import pytest
from PIL import Image

import ssl_da
from ssl_da import UserError, cli
from ssl_da.data.inputs import Inputs
from ssl_da.data.task_builder import build_task

NAMES = ["reed", "fern", "moss"]


def write_list(path, directory_names, numbers=(0, 1, 2)):
    """Writes one distinct image for each number, and a list of them."""
    lines = []
    for index, (name, number) in enumerate(zip(directory_names, numbers, strict=True)):
        image_path = path.with_suffix("") / name / f"{index}.png"
        image_path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (index, ord(path.stem[0]), 0)).save(image_path)
        lines.append(f"{image_path.relative_to(path.parent)} {number}\n")
    path.write_text("".join(lines))
    return path


def build_list_task(sources, target):
    inputs = Inputs(sources, target)
    return build_task(inputs, labelled=True, adapt_to_target=True, validation_fraction=0, seed=0)


@pytest.mark.parametrize(
    ("source_names", "target_names", "target_numbers", "expected_labels"),
    [
        (NAMES, [""] * 3, ["2", "00", "-1"], ["moss", "reed", None]),
        ([""] * 3, NAMES, [0, 1, 2], ["0", "1", "2"]),
        (NAMES, ["n01", "n02", "n03"], [0, 1, 2], NAMES),
        (NAMES, NAMES, [2, 0, 1], NAMES),
    ],
)
def test_target_numbers_follow_source(
    tmp_path, source_names, target_names, target_numbers, expected_labels
):
    source = write_list(tmp_path / "train.txt", source_names)
    task = build_list_task([source], write_list(tmp_path / "val.txt", target_names, target_numbers))
    assert [task.classes[i] if i >= 0 else None for i in task.test.labels] == expected_labels


def test_numbered_and_named_sources_share_classes(tmp_path, capsys):
    sources = [write_list(tmp_path / "val.txt", [""] * 3), write_list(tmp_path / "art.txt", NAMES)]
    assert build_list_task(sources, None).classes == ("fern", "moss", "reed")
    assert cli.main(["check", "--json", *map(str, reversed(sources))]) == 0
    domains = json.loads(capsys.readouterr().out)["domains"]
    assert [domain["class_counts"] for domain in domains] == [dict.fromkeys(NAMES, 1)] * 2


def test_numbers_are_not_guessed_if_sources_disagree(tmp_path):
    sources = [write_list(tmp_path / "a.txt", NAMES), write_list(tmp_path / "b.txt", NAMES[::-1])]
    task = build_list_task(sources, write_list(tmp_path / "val.txt", [""] * 3))
    assert task.test.labels.tolist() == [-1] * 3


def test_offset_numbers_are_rejected(tmp_path):
    target = write_list(tmp_path / "val.txt", [""] * 3, [1, 2, 3])
    with pytest.raises(UserError, match="from 0 and from 1"):
        build_list_task([write_list(tmp_path / "train.txt", NAMES)], target)


def test_model_evaluates_numbered_list(trained_workdir, domain_root, tmp_path):
    metadata_path = shutil.copytree(trained_workdir, tmp_path / "run") / "run.json"
    metadata = json.loads(metadata_path.read_text())
    metadata_path.write_text(json.dumps(metadata | {"class_numbers": {"7": "blue"}}))
    (tmp_path / "val.txt").write_text(f"{domain_root / 'target/blue/000.png'} 7\n")
    assert list(ssl_da.load(tmp_path / "run").evaluate(tmp_path / "val.txt")["per_class"]) == [
        "blue"
    ]


def test_similar_names_with_other_numbers_are_rejected(tmp_path):
    source = write_list(tmp_path / "train.txt", NAMES)
    target = write_list(tmp_path / "val.txt", ["ferns", "reeds", "mosses"])
    with pytest.raises(UserError, match="got 0 for 'ferns', but 1"):
        build_list_task([source], target)
