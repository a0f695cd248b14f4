"""Tests the containers, columns, image locations and options of tables."""

import json
import shlex
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from ssl_da import UserError
from ssl_da.data import classes
from ssl_da.data.domain import read_item_bytes
from ssl_da.data.formats import get_spec_path, open_domain

CLASSES = ["fern", "moss", "reed"]
LABELS = CLASSES * 2


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    directory = tmp_path / "home" / "dataset"
    directory.mkdir(parents=True)
    monkeypatch.chdir(directory)


def format_rows(template):
    return [
        template.format(
            index=index,
            label=label,
            number=index % 3,
            one_hot=", ".join(str(int(label == name)) for name in CLASSES),
        )
        for index, label in enumerate(LABELS)
    ]


def write_images(template):
    paths = [Path(path) for path in format_rows(template)]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), index).save(path)
    return paths


def write_table(path, header, template):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join([header, *format_rows(template)]))
    return path


def assert_matches(spec, expected_paths, expected_labels=LABELS):
    domain = open_domain(spec)
    assert [Path(item).resolve() for item in domain.items] == [p.resolve() for p in expected_paths]
    assert domain.labels == expected_labels


def get_suggested_spec(spec, option):
    with pytest.raises(UserError) as error_info:
        open_domain(spec)
    words = shlex.split(str(error_info.value).partition("Pass one of:")[2])
    return next(word.rstrip(",;") for word in words if option in word)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path,class", "{index}.jpg,{label}"),
        ("Image ID,Class Name,class_id,width", "{index},{label},{number},2"),
        (",id,breed", "{number},{index},{label}"),
        ("filename, fern, moss, reed, Unlabeled", "{index}.jpg, {one_hot}, 0"),
        ("image_id,site,fern,moss,reed", "{index},north,{one_hot}"),
        ("img_filename,label,place_filename", "{index}.jpg,{label},/b/bamboo.jpg"),
        ("annotator,choice,id,image", "1,{label},9,/data/upload/1/0a1b2c3d-{index}.jpg"),
        ("choice,image", "{label},/data/local-files/?d=my%20data%5C{index}.jpg"),
        ("url,label", "https://example.com/a/{index}.jpg,{label}"),
        ("", "{index} {label}"),
        ("id,label", "{index}.0,{label}"),
        (",id,style,label", "{number},{index},photo,{label}"),
    ],
)
def test_usual_columns_are_detected(header, row):
    assert_matches(write_table("table.csv", header, row), write_images("{index}.jpg"))


@pytest.mark.parametrize(
    ("table_path", "listed_path", "image_path"),
    [
        ("train.csv", "{index}", "train_images/{index}.jpg"),
        ("train.csv", "{index}.jpg", "train/train/{index}.JPG"),
        ("table.csv", "{index}.jpg", "part_{number}/{index}.jpg"),
        ("annotations/train.csv", "{index}.jpg", "images/train/{index}.jpg"),
        ("lists/art.csv", "Real_World/{label}/{index}.jpg", "Real World/{label}/{index}.jpg"),
        ("art.csv", "/home/ann/data/art/{label}/{index}.jpg", "art/{label}/{index}.jpg"),
        ("table.csv", "C:\\Users\\Ann\\{index}.jpg", "images/{index}.jpg"),
    ],
)
def test_images_are_located(table_path, listed_path, image_path):
    write_table(table_path, "image,label", f"{listed_path},{{label}}")
    assert_matches(table_path, write_images(image_path))


@pytest.mark.parametrize(
    ("listed_path", "image_path"),
    [
        ("/data/art/{label}/{index}.jpg", "clipart/{label}/{index}.jpg"),
        ("images/{index}.jpg", "../other_dataset/images/{index}.jpg"),
        ("{label}/0.jpg", "{index}.jpg"),
    ],
)
def test_other_images_with_equal_names_are_not_substituted(listed_path, image_path):
    write_images(image_path)
    with pytest.raises(UserError, match="do not exist"):
        open_domain(write_table("table.csv", "path,label", f"{listed_path},{{label}}"))


def test_image_directory_is_chosen_by_name_or_option():
    train_paths, test_paths = write_images("train/{index}.jpg"), write_images("test/{index}.jpg")
    for path in ("train.csv", "test.csv", "table.csv"):
        write_table(path, "id,label", "{index},{label}")
    assert_matches("train.csv", train_paths)
    assert_matches("test.csv", test_paths)
    assert_matches(get_suggested_spec("table.csv", "images=test"), test_paths)


def test_id_of_several_files_requires_template():
    paths = write_images("{index}.png")
    write_images("{index}.jpg")
    write_table("table.csv", "id,label", "{index},{label}")
    with pytest.raises(UserError, match=r"0\.jpg, 0\.png"):
        open_domain("table.csv")
    assert_matches("table.csv::path={id}.png", paths)


def test_ambiguous_columns_are_rejected_with_working_specs():
    paths = write_images("{index}.jpg")
    write_table("my table.csv", "left,right,class,category", "{index}.jpg,0.jpg,{label},plant")
    spec = get_suggested_spec("my table.csv", "path=left")
    assert_matches(get_suggested_spec(spec, "label=class"), paths)
    assert_matches(f"{spec}::label=", paths, [None] * 6)


@pytest.mark.parametrize(("header", "cells"), [("tumor", "1"), ("tumor,necrosis", "1,{number}")])
def test_unrecognized_label_column_is_named_when_labels_are_required(header, cells):
    write_images("{index}.jpg")
    domain = open_domain(write_table("table.csv", f"path,{header}", f"{{index}}.jpg,{cells}"))
    assert domain.labels == [None] * 6
    with pytest.raises(UserError, match=r"table\.csv::label=tumor"):
        classes.collect_source_classes([domain])


def test_options_select_rows_and_build_paths():
    paths = write_images("patches/node_{number}/patch_{index}.png")
    write_table("metadata.csv", ",node,x,tumor,split", "{index},{number},{index},{label},{number}")
    spec = "metadata.csv::path=patches/node_{node}/patch_{x}.png::label=tumor"
    assert get_spec_path(spec) == "metadata.csv"
    assert_matches(f"{spec}::where=split=1", paths[1::3], ["moss"] * 2)
    assert_matches(f"{spec}::where=split=0::where=split=2::where=x=5", paths[5:], ["reed"])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("table.csv::lable=y", "Did you mean 'label'"),
        ("table.csv::label=labl", "Unknown column 'labl'"),
        ("table.csv::where=label=oak", "fern, moss, reed.*got 'oak'"),
        ("table.csv::where=label", "where=COLUMN=VALUE"),
        ("table.csv::images=missing", "must be a directory"),
        ("table.csv::encoding=unknown", "Cannot decode"),
        ("0.jpg::label=y", "must follow the path of a table"),
    ],
)
def test_invalid_option_is_rejected(spec, message):
    write_images("{index}.jpg")
    write_table("table.csv", "path,label", "{index}.jpg,{label}")
    with pytest.raises(UserError, match=message):
        open_domain(spec)


@pytest.mark.parametrize(
    ("cells", "expected_labels"),
    [
        (["0", "-1", "1", ""], ["0", None, "1", None]),
        (["0.0", "NaN", "1.0", "-1.0"], ["0", None, "1", None]),
        (["fern", "-1", "None", ""], ["fern", None, "None", None]),
        (["-1", "1", "1", ""], ["-1", "1", "1", None]),
    ],
)
def test_partly_labelled_table(cells, expected_labels):
    paths = write_images("{index}.jpg")[:4]
    Path("table.csv").write_text("".join(f"{index}.jpg,{c}\n" for index, c in enumerate(cells)))
    assert_matches("table.csv", paths, expected_labels)
    with pytest.raises(UserError, match=r"table\.csv::rows=labelled"):
        classes.collect_source_classes([open_domain("table.csv")])
    assert open_domain("table.csv::rows=labelled").labels == list(filter(None, expected_labels))
    assert open_domain("table.csv::rows=unlabelled").items[-1] == "3.jpg"


def test_total_row_is_ignored():
    Path("table.csv").write_text(
        "\n".join(["id,label", *format_rows("{index},{label}"), "Total,6"])
    )
    assert_matches("table.csv", write_images("{index}.jpg"))


def test_json_lines_are_read():
    write_table("table.jsonl", "", '{{"file_name": "{index}.jpg", "label": "{label}"}}')
    assert_matches("table.jsonl", write_images("{index}.jpg"))


def test_label_studio_json_is_read():
    def write_tasks(choices):
        tasks = [
            {
                "id": 100 + index,
                "annotations": [{"id": 7, "result": [{"value": {"choices": names}}]}],
                "predictions": [{"result": [{"value": {"choices": ["oak"]}}]}],
                "file_upload": f"0a1b2c3d-{index}.jpg",
                "data": {"image": f"/data/upload/1/0a1b2c3d-{index}.jpg"},
            }
            for index, names in enumerate(choices)
        ]
        Path("export.json").write_text(json.dumps(tasks, indent=2))

    write_tasks([[label] for label in LABELS[:5]] + [[]])
    assert_matches("export.json", write_images("images/{index}.jpg"), [*LABELS[:5], None])
    write_tasks([["fern"], ["fern", "moss"]])
    with pytest.raises(UserError, match=r"row 2 .* must be one class"):
        open_domain("export.json")


def test_workbook_is_read():
    paths = write_images("{index}.jpg")
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("June")
    for row in [["Survey"], [], [None, "ID", "Class"], *([None, i, i % 3] for i in range(6))]:
        sheet.append(row)
    workbook.save("table.xlsx")
    assert_matches("table.xlsx", paths, list("012012"))
    workbook.copy_worksheet(sheet).delete_rows(4)
    workbook.save("table.xlsx")
    assert_matches(get_suggested_spec("table.xlsx", "Copy"), paths[1:], list("12012"))


def test_parquet_shards_with_embedded_images_are_read():
    images = [path.read_bytes() for path in write_images("../{index}.png")]
    features = {"label": {"names": CLASSES, "_type": "ClassLabel"}, "image": {"_type": "Image"}}
    table = pyarrow.table(
        {
            "image": [{"bytes": image, "path": "a.png"} for image in images],
            "label": [0, 1, 2, 0, 1, -1],
        },
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    Path("data").mkdir()
    for name, start in [("train-0-of-2", 0), ("train-1-of-2", 2), ("test-0-of-1", 4)]:
        pyarrow.parquet.write_table(table.slice(start, 2), f"data/{name}.parquet")
    train_domain = open_domain(get_suggested_spec(".", "split=train"))
    assert list(map(read_item_bytes, train_domain.items)) == images[:4]
    assert train_domain.labels == LABELS[:4]
    assert open_domain("data/test-0-of-1.parquet").labels == ["moss", None]


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".jsonl", ".csv"])
@pytest.mark.parametrize("contents", [b"", b"{broken", bytes(range(256))], ids=len)
def test_corrupt_file_is_rejected(suffix, contents):
    Path(f"table{suffix}").write_bytes(contents)
    with pytest.raises(UserError, match=f"table{suffix}"):
        open_domain(f"table{suffix}")


@pytest.mark.parametrize("name", ["{index}.jpg", "images/{index}.jpg"])
def test_directory_is_labelled_by_its_metadata_table(name):
    paths = write_images(f"train/{name}")
    rows = format_rows(f"{name},{{label}}")
    Path("train/metadata.csv").write_text("\n".join(["file_name,label", *rows[:0:-1]]))
    assert_matches("train", paths, [None, *LABELS[1:]])
    assert_matches("train::where=label=moss", paths[4::-3], ["moss"] * 2)


@pytest.mark.parametrize(
    "header", ["file_name,text,width", "path,label,confidence", "path,class,category"]
)
def test_directory_stays_unlabelled_without_usable_labels(header):
    write_table("labels.csv", header, "{index}.jpg,{label},1")
    assert_matches(".", write_images("{index}.jpg"), [None] * 6)


def test_class_directories_are_kept_if_metadata_table_agrees():
    paths = sorted(write_images("{label}/{index}.jpg"))
    write_table("metadata.csv", "file_name,label", "{label}/{index}.jpg,class {number}")
    assert_matches(".", paths, sorted(LABELS))


@pytest.mark.parametrize("table_labels", [CLASSES, ["class 0", "class 1", "class 2"]])
def test_metadata_table_corrects_a_few_directory_labels(table_labels):
    paths = [path for copy in "ab" for path in write_images(f"{{label}}/{copy}{{index}}.jpg")]
    labels = [table_labels[1], *(table_labels * 4)[1:]]
    rows = [f"{path},{label}" for path, label in zip(paths, labels, strict=True)]
    Path("labels.csv").write_text("\n".join(["path,label", *rows]))
    assert_matches(".", sorted(paths), ["moss", *sorted(CLASSES * 4)[1:]])


def test_metadata_table_may_list_only_corrections():
    paths = sorted(write_images("{label}/{index}.jpg"))
    Path("labels.csv").write_text("path,label\nfern/0.jpg,moss\nmoss/1.jpg,fern")
    assert_matches(".", paths, ["moss", "fern", "fern", "moss", "reed", "reed"])


def test_numbered_files_of_another_split_require_the_images_option():
    paths = write_images("train/{index}.jpg")
    write_table("test.csv", "id,label", "{index},{label}")
    with pytest.raises(UserError, match="directory of another split"):
        open_domain("test.csv")
    assert_matches("test.csv::images=train", paths)


def test_coordinate_is_not_a_label():
    write_table("list.csv", "filename,x,y,animal", "{index}.jpg,5,{number},{label}")
    assert_matches("list.csv", write_images("{index}.jpg"), [None] * 6)


@pytest.mark.parametrize(
    ("cells", "expected_labels"),
    [
        (["fern", "NA", "#N/A", "NaN", "none", "moss"], ["fern", None, None, None, "none", "moss"]),
        (["EU", "NA", "SA"] * 2, ["EU", "NA", "SA"] * 2),
    ],
)
def test_missing_values_among_names_are_unlabelled(cells, expected_labels):
    rows = [f"{index}.jpg,{cell}" for index, cell in enumerate(cells)]
    Path("list.csv").write_text("\n".join(["path,label", *rows]))
    assert_matches("list.csv", write_images("{index}.jpg"), expected_labels)


def test_uploads_with_the_same_name_are_rejected():
    write_images("{index}.jpg")
    Path("list.csv").write_text("path,label\naaaaaaaa-1.jpg,fern\nbbbbbbbb-1.jpg,moss")
    with pytest.raises(UserError, match="must have its own file"):
        open_domain("list.csv")


def test_corrections_of_numbered_directories_are_not_a_renumbering():
    paths = sorted(write_images("{number}/{index}.jpg"))
    Path("labels.csv").write_text("path,label\n0/0.jpg,1\n1/1.jpg,7")
    assert_matches(".", paths, ["1", "0", "7", "1", "2", "2"])


def test_labels_file_overrides_unrelated_subdirectories():
    paths = write_images("batch{index}/{index}.jpg")
    write_table("labels.csv", "filename,class", "batch{index}/{index}.jpg,{label}")
    assert_matches(".", paths)


def test_malformed_corrections_are_reported_when_labels_are_required():
    write_images("{label}/{index}.jpg")
    Path("labels.csv").write_text('path,label\nfern/0.jpg,"moss\nmoss/1.jpg,fern\n')
    with pytest.raises(UserError, match=r"Repair or remove .* opens a quote"):
        classes.collect_source_classes([open_domain(".")])
