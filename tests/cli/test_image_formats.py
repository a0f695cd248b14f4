"""Tests that the file format of an image affects neither training nor inference."""

import csv
import itertools
import json

import numpy as np
import pytest
from helpers import (
    TINY_OVERRIDES,
    assert_trees_equal,
    load_latest_variables,
    make_predict_args,
    make_train_args,
    read_csv_rows,
)
from PIL import ExifTags, Image

import ssl_da
from ssl_da import cli

NON_IMAGE_FILENAMES = (".DS_Store", "Thumbs.db", "._x.jpg", "README.md")


def save_with_exif_rotation(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, "PNG", exif=exif)


def save_with_transparency(image, path):
    """Saves white pixels as transparent black."""
    pixels = np.array(image.convert("RGBA"))
    pixels[(pixels == 255).all(-1)] = 0
    Image.fromarray(pixels).save(path, "PNG")


WRITER_BY_FILENAME = {
    "uppercase.BMP": lambda image, path: image.save(path, "BMP"),
    "mislabelled webp.jpg": lambda image, path: image.save(path, "WEBP", lossless=True),
    "é 猫.tiff": lambda image, path: image.save(path, "TIFF", compression="tiff_lzw"),
    "cmyk.tif": lambda image, path: image.convert("CMYK").save(path, "TIFF"),
    "palette.gif": lambda image, path: image.save(path, "GIF"),
    "nested/rotated.png": save_with_exif_rotation,
    "transparent": save_with_transparency,
}


@pytest.fixture(scope="module")
def dataset_roots(domain_root, tmp_path_factory):
    """Two datasets with identical pixels: one of PNG files, and one of mixed formats."""
    png_root, mixed_root = tmp_path_factory.mktemp("png"), tmp_path_factory.mktemp("mixed")
    input_paths = sorted([*domain_root.glob("source/*/*"), *domain_root.glob("target/*/*")])
    writers = itertools.cycle(WRITER_BY_FILENAME.items())
    for index, input_path in enumerate(input_paths):
        domain, label, _ = input_path.parts[-3:]
        pixels = np.array(Image.open(input_path)) // 64 * 64  # Fits a GIF palette.
        pixels[:3, :3] = 255
        image = Image.fromarray(pixels)

        png_path = png_root / domain / label / f"{index:03}.png"
        png_path.parent.mkdir(parents=True, exist_ok=True)
        image.save(png_path)

        filename, write_image = next(writers)
        class_directory = label.upper() if domain == "target" else label
        mixed_path = mixed_root / domain / class_directory / f"{index:03} {filename}"
        mixed_path.parent.mkdir(parents=True, exist_ok=True)
        write_image(image, mixed_path)
        for name in NON_IMAGE_FILENAMES:
            (mixed_path.parent / name).write_text("not an image")
    return png_root, mixed_root


def write_windows_source_list(root):
    """Lists `root/source` in a tab-separated UTF-16 file with backslashes, and returns its path."""
    rows = [("Path", "Label")]
    for path in root.glob("source/*/**/*"):
        if path.is_file() and path.name not in NON_IMAGE_FILENAMES:
            components = path.relative_to(root).parts
            rows.append(("\\".join(components), components[1]))
    list_path = root / "source.csv"
    with list_path.open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter="\t").writerows(rows)
    return list_path


def test_weights_are_independent_of_file_format(dataset_roots, tmp_path):
    png_root, mixed_root = dataset_roots
    for name, root in {"png": png_root, "mixed": mixed_root}.items():
        assert cli.main(make_train_args(tmp_path / name, root / "source", root / "target")) == 0
    ssl_da.fit(
        write_windows_source_list(mixed_root),
        mixed_root / "target",
        config="default:rotation",
        overrides=TINY_OVERRIDES,
        workdir=tmp_path / "list_file",
    )
    expected = load_latest_variables(tmp_path / "png")
    assert_trees_equal(load_latest_variables(tmp_path / "mixed"), expected)
    assert_trees_equal(load_latest_variables(tmp_path / "list_file"), expected)


def test_inference_is_independent_of_file_format(trained_workdir, dataset_roots, tmp_path, capsys):
    def run_inference(images):
        assert cli.main(make_predict_args(trained_workdir, images, tmp_path / "out.csv")) == 0
        rows = read_csv_rows(tmp_path / "out.csv")
        capsys.readouterr()
        assert (
            cli.main(["evaluate", f"--workdir={trained_workdir}", f"--data={images}", "--json"])
            == 0
        )
        return {
            "predictions": [(row["label"], row["confidence"]) for row in rows],
            "metrics": json.loads(capsys.readouterr().out),
            "features": ssl_da.load(trained_workdir).features(images).tolist(),
        }

    png_root, mixed_root = dataset_roots
    expected = run_inference(png_root / "target")
    assert len(expected["predictions"]) == 21
    assert run_inference(mixed_root / "target") == expected
