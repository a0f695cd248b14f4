"""Tests each benchmark's tasks, layouts and splits."""

import collections
import logging
import shutil
from pathlib import Path

import layouts
import numpy as np
import pytest
from helpers import write_tfds
from PIL import Image

from ssl_da import UserError, load_config
from ssl_da.data.benchmarks import get_benchmark
from ssl_da.data.decode import decode_image
from ssl_da.training.plan import create_plan


def open_benchmark(name, root, target="", sources=(), needs_unlabelled=True):
    benchmark = get_benchmark(name)
    return benchmark.open_task(str(root), benchmark.resolve_task(sources, target), needs_unlabelled)


def count_labels(domain):
    return dict(collections.Counter(domain.labels))


def test_task_counts():
    expected = {
        "pacs": 4,
        "office31_partial": 6,
        "office_home_pairs": 12,
        "compcars": 870,
        "visda_partial": 1,
        "digits": 2,
        "domainnet": 6,
    }
    assert {name: len(get_benchmark(name).list_tasks()) for name in expected} == expected


def test_ambiguous_task_is_rejected():
    with pytest.raises(UserError, match=r"data\.sources=DOMAIN .* amazon, dslr"):
        get_benchmark("office31_partial").resolve_task((), "webcam")
    with pytest.raises(UserError, match=r"data\.target=DOMAIN"):
        get_benchmark("pacs").resolve_task((), "")


@pytest.mark.parametrize("subdirectory", ["", "kfold", "PACS", "pacs/images", "PACS/kfold"])
def test_pacs_is_found_in_optional_directories(tmp_path, subdirectory, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ssl_da"), "propagate", True)
    layouts.write_pacs(tmp_path, subdirectory)
    inputs = open_benchmark("pacs", tmp_path, "cartoon")
    assert [source.name for source in inputs.sources] == ["art_painting", "photo", "sketch"]
    assert {Path(item).parts[-3] for item in inputs.target.items} == {"cartoon"}
    assert "the official count is 2344" in caplog.text


@pytest.mark.parametrize("image_subdirectory", ["images", ""])
def test_office31_partial_filters_only_target_classes(tmp_path, image_subdirectory):
    layouts.write_office31(tmp_path, image_subdirectory)
    inputs = open_benchmark("office31_partial", tmp_path, "webcam", ["amazon"])
    assert count_labels(inputs.sources[0]) == {"back_pack": 2, "mug": 2, "stapler": 2}
    assert count_labels(inputs.target) == {"back_pack": 2, "mug": 2}


def test_office_caltech10_resolves_class_aliases(tmp_path):
    layouts.write_office_caltech10(tmp_path)
    inputs = open_benchmark("office_caltech10", tmp_path, "caltech")
    for domain in [*inputs.sources, inputs.target]:
        assert count_labels(domain) == {"back_pack": 2, "bike": 2, "mug": 2}


@pytest.mark.parametrize("directory_name", ["Real World", "Real_World", "real_world"])
def test_office_home_ignores_case_and_punctuation(tmp_path, directory_name):
    layouts.write_office_home(tmp_path, ("art", "Clipart", "Product", directory_name))
    assert directory_name in open_benchmark("office_home", tmp_path, "Real World").target.items[0]


def test_visda_infers_its_only_task(tmp_path):
    layouts.write_visda(tmp_path)
    inputs = open_benchmark("visda_partial", tmp_path)
    assert len(inputs.sources[0].items) == 6
    assert count_labels(inputs.target) == {"aeroplane": 2, "knife": 2}


@pytest.mark.parametrize(
    "splits", [("train", "crossval", "full", "test"), ("train", "crossval", "test")]
)
def test_vlcs_uses_published_split(tmp_path, splits):
    layouts.write_vlcs(tmp_path, splits)
    inputs = open_benchmark("vlcs", tmp_path, "sun", needs_unlabelled=False)
    assert [len(source.items) for source in inputs.sources] == [12, 12, 12]
    assert [Path(item).parts[-4:-2] for item in inputs.target.items] == [("SUN", "test")] * 6


def test_vlcs_derives_split_and_accepts_truncated_jpeg(tmp_path):
    domains = ("Caltech101", "LabelMe", "SUN09", "VOC2007")
    layouts.write_class_directories(tmp_path, domains, ("bird", "car"), images_per_class=5)
    truncated_path = tmp_path / "VOC2007" / "car" / "0.jpg"
    Image.fromarray(np.tile(layouts.make_random_pixels(), (9, 9, 1))).save(truncated_path)
    truncated_path.write_bytes(truncated_path.read_bytes()[:-2000])

    train_items = open_benchmark("vlcs", tmp_path, "sun", ["VOC2007"]).sources[0].items
    test_items = open_benchmark("vlcs", tmp_path, "pascal").target.items
    all_items = {*train_items, *test_items}
    assert (len(train_items), len(test_items), len(all_items)) == (7, 3, 10)
    assert all(decode_image(item, 8).any() for item in all_items)
    with pytest.raises(OSError, match="truncated"):
        decode_image(str(truncated_path), 8)


@pytest.mark.parametrize("list_subdirectory", ["", "splits", "image_list"])
def test_domainnet_adapts_on_train_split_and_evaluates_on_test_split(tmp_path, list_subdirectory):
    layouts.write_domainnet(tmp_path, list_subdirectory)
    config = load_config("domainnet_ssg", {"data.root": tmp_path, "data.target": "real"})
    task = create_plan(config, None, None).task
    assert task.classes == ("t-shirt", "The_Eiffel_Tower", "zigzag")
    assert len(task.domains) == 6
    filenames = [Path(item).name for item in task.pools["target"].items]
    source, target = task.streams["source"], task.streams["target"]
    assert sorted(filenames[row] for row in target.indices) == ["0.jpg"] * 3 + ["1.jpg"] * 3
    assert filenames[: len(task.test)] == ["2.jpg"] * 3
    assert set(task.pools["target"].domains) == {5}
    source_paths = task.pools["source"].items
    directory_names = [Path(source_paths[index]).parent.name for index in source.indices]
    assert directory_names == [task.classes[label] for label in source.labels]


def test_domainnet_reads_tfds(tmp_path):
    for name in ("real", "sketch"):
        splits = {
            "train": (layouts.make_random_pixels(4), ["a", "b", "a", "b"]),
            "test": (layouts.make_random_pixels(2), ["a", "b"]),
        }
        write_tfds(tmp_path, "domainnet", splits, ["a", "b"], config=name)
    inputs = open_benchmark("domainnet", tmp_path, "real", ["sketch"])
    assert [len(source.items) for source in inputs.sources] == [4]
    assert len(inputs.target_train.items) == 4
    assert len(inputs.target.items) == 2


def test_digits_reads_tfds_and_list_file(tmp_path):
    layouts.write_digits(tmp_path)
    for target in ("mnist_m", "svhn"):
        inputs = open_benchmark("digits", tmp_path, target)
        assert list(inputs.target.labels) == ["0", "1", "2", "0", "1", "2"]
        assert len(inputs.sources[0].items) == 12


def test_compcars_list_file_matches_original_release(tmp_path):
    def open_compcars(needs_unlabelled=True):
        return open_benchmark("compcars", tmp_path, "2014-3", ["2009-1"], needs_unlabelled)

    list_text = layouts.write_compcars(tmp_path)
    inputs = open_compcars()
    assert count_labels(inputs.target) == {"MPV": 1, "SUV": 1, "hatchback": 1}
    assert all(item.endswith("2014/view3.jpg") for item in inputs.target.items)
    assert len(inputs.unlabelled) == 28
    unlabelled_items = {item for domain in inputs.unlabelled for item in domain.items}
    assert unlabelled_items.isdisjoint(inputs.target.items)
    assert not open_compcars(needs_unlabelled=False).unlabelled

    (tmp_path / "car-images.txt").write_text(list_text)
    shutil.rmtree(tmp_path / "data" / "label")
    assert open_compcars() == inputs

    (tmp_path / "data" / "image").rename(tmp_path / "data" / "compcars")
    assert Path(open_compcars().target.items[0]).is_file()
