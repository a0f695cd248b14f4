"""Tests reading directories of images."""

import shutil

import numpy as np
import pytest
from PIL import Image
from sample_domains import SAMPLE_IMAGES, SAMPLE_LABELS, assert_matches_sample, write_sample_domain

from ssl_da import cli
from ssl_da.data.formats import open_domain
from ssl_da.storage.workdir import Workdir
from ssl_da.utils.files import write_json


def test_system_files_symlinks_and_unusual_names_are_handled(tmp_path):
    root = write_sample_domain(tmp_path / "my photos")
    for name in [".DS_Store", "red/Thumbs.db", "red/._005.png", "README.md", "blue/notes.txt"]:
        (root / name).write_text("not an image")
    shutil.copytree(root / "red", root / "__MACOSX")
    shutil.copytree(root / "red", root / "red" / ".ipynb_checkpoints")
    (root / "blue" / "cycle").symlink_to(root)
    (root / "blue" / "nested").mkdir()
    (root / "blue" / "000.png").rename(root / "blue" / "nested" / "é 猫.JPG")
    (root / "blue" / "001.png").rename(root / "blue" / "no extension")
    (root / "green").rename(tmp_path / "external")
    (root / "green").symlink_to(tmp_path / "external")
    assert_matches_sample(open_domain(root))


def test_single_images_subdirectory_is_not_a_class(tmp_path):
    write_sample_domain(tmp_path / "images")
    assert_matches_sample(open_domain(tmp_path))


def write_mask(path, size=20):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.zeros((size, size), np.uint8)
    pixels[size // 4 : size // 2, size // 3 :] = 255
    Image.fromarray(pixels).save(path)


def write_images(root, pattern):
    for index, (image, label) in enumerate(zip(SAMPLE_IMAGES, SAMPLE_LABELS, strict=True)):
        path = root / pattern.format(label=label, index=index)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path, "PNG")


@pytest.mark.parametrize(
    ("image_pattern", "mask_pattern"),
    [
        ("{label}/images/{index}.png", "{label}/masks/{index}.png"),
        ("{label}/{index}/images/a.png", "{label}/{index}/masks/b.png"),
        ("images/{label}/{index}.png", "masks/{label}/{index}.png"),
        ("{label}/{index}.png", "{label}/Lung Masks/{index}.png"),
        ("{label}/{index}.png", "{label}/gt/other{index}.jpg"),
        ("{label}/{index}.png", "mask/{index}.png"),
        ("{label}/{index}.png", "{label}_masks/{index}.png"),
        ("{label}/{index}.png", "ground_truth/{label}/{index}_mask.png"),
        ("{label}/{index}.png", "{label}/{index}_mask.png"),
        ("{label}/scan ({index}).png", "{label}/scan ({index})_mask_1.png"),
        ("{label}/{index}.png", "{label}/{index}-Segmentation.jpg"),
        ("{label}/{index}_sat.png", "{label}/{index}_mask.png"),
        ("{label}/image_{index}.png", "{label}/mask_{index}.png"),
        ("{label}/{index}.jpg", "{label}/{index}.png"),
    ],
)
def test_masks_are_neither_images_nor_classes(tmp_path, image_pattern, mask_pattern):
    write_images(tmp_path, image_pattern)
    for index, label in enumerate(SAMPLE_LABELS):
        write_mask(tmp_path / mask_pattern.format(label=label, index=index), size=200)
    domain = open_domain(tmp_path)
    assert_matches_sample(domain)
    assert not domain.empty_directories


@pytest.mark.parametrize(
    ("patterns", "are_drawings"),
    [
        (("mask/{index}.png", "no_mask/{index}.png"), False),
        (("mask/{index}.png", "no_mask/{index}.png"), True),
        (("mask/{index}.png", "hat/{index}.png"), False),
        (("mask/{index}.png", "hat/{index}.png"), True),
        (("mask/mask_{index}.png", "hat/{index}.png"), True),
        (("covered/{index}_mask.png", "bare/{index}.png"), False),
        (("people/{index}_mask.png", "people/{index}.png"), False),
        (("people/mask/{index}.png", "people/hat/{index}.png"), False),
        (("people/{index}.png", "people/{index}.jpg"), False),
    ],
)
def test_images_that_are_only_named_like_masks_are_kept(tmp_path, patterns, are_drawings):
    for pattern in patterns:
        write_images(tmp_path, pattern)
    paths = sorted(tmp_path.rglob("*.*"))
    if are_drawings:
        for path in paths:
            write_mask(path)
    assert open_domain(tmp_path).items == list(map(str, paths))


def write_workdir(directory):
    workdir = Workdir(directory)
    for path in (*workdir.figure_files.values(), workdir.events_directory / "image.png"):
        write_mask(path)
    write_json(workdir.metadata_file, {"format_version": 1})


@pytest.mark.parametrize("source_name", ["", "images"])
@pytest.mark.parametrize("workdir_name", ["", "run", "red/run", "sweep/default/task/seed0"])
def test_workdir_is_not_data(tmp_path, source_name, workdir_name):
    write_sample_domain(tmp_path / source_name)
    write_workdir(tmp_path / workdir_name)
    domain = open_domain(tmp_path)
    assert_matches_sample(domain)
    assert not domain.empty_directories


def test_outputs_are_neither_images_nor_classes(tmp_path):
    write_sample_domain(tmp_path)
    for name in ("overview.png", "red/overview.png", "sheets/overview.png"):
        assert cli.main(["check", str(tmp_path), f"--sheet={tmp_path / name}"]) == 0
    for name in ("red/004.png.cam.png", "explained/red/004.png.cam.png", "demo/demo_seed0.png"):
        write_mask(tmp_path / name)
    for name in ("export/variables", "failed_sweep/default/seed0", "failed_run", "out", "yellow"):
        (tmp_path / name).mkdir(parents=True)
    write_json(tmp_path / "export/ssl-da.json", {"format_version": 1})
    (tmp_path / "failed_run/.lock").touch()
    (tmp_path / "out/predictions.csv").touch()
    domain = open_domain(tmp_path)
    assert_matches_sample(domain)
    assert domain.empty_directories == ["yellow"]


def test_run_json_of_another_program_hides_no_images(tmp_path):
    write_sample_domain(tmp_path)
    (tmp_path / "red/004.png").rename(tmp_path / "red/graph.png")
    write_json(tmp_path / "red/run.json", {"exposure": 3})
    assert_matches_sample(open_domain(tmp_path))
