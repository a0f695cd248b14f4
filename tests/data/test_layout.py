"""Tests detecting directories of splits."""

import pytest

from ssl_da import UserError
from ssl_da.data import layout
from ssl_da.data.domain import Domain
from ssl_da.data.formats import open_domain


def create_domain(root, directory_names):
    for name in directory_names.split():
        (root / name).mkdir(parents=True)
        (root / name / "0.png").touch()
    return open_domain(root)


@pytest.mark.parametrize(
    ("directory_names", "expected_message"),
    [
        ("train/cat train/dog test", "splits test, train.*such as '[^']*/train'"),
        ("Train/cat Train/dog Val/cat Val/dog extra", "splits Train, Val.*/Train'"),
        ("seg_train/a seg_train/b seg_test/a seg_test/b seg_pred", "such as '[^']*/seg_train'"),
        ("training_set/cat training_set/dog test1", "such as '[^']*/training_set'"),
        ("train/cat train/dog unlabeled", "such as '[^']*/train'"),
        ("train/cat train/dog test_stg1 predict", "such as '[^']*/train'"),
        ("train valid test", "splits test, train, valid.*table"),
        ("train_images test_images", "table"),
        ("cat dog test", "Move '[^']*/test'"),
        ("cat dog train/cat train/dog", "splits train"),
    ],
)
def test_splits_are_rejected(tmp_path, directory_names, expected_message):
    with pytest.raises(UserError, match=expected_message):
        layout.check_directory_level(create_domain(tmp_path, directory_names))


@pytest.mark.parametrize(
    "directory_names",
    [
        "bus car train",
        "car train/diesel train/steam",
        "invalid unsure valid",
        "blank control test",
        "test_tube train trainers",
        "cat/train cat/test dog/train dog/test",
    ],
)
def test_classes_named_like_splits_are_accepted(tmp_path, directory_names):
    source = create_domain(tmp_path, directory_names)
    layout.check_directory_level(source)
    layout.check_directory_level(source, source)


def test_listed_labels_may_be_split_names():
    layout.check_directory_level(Domain("list.csv", ["0.png", "1.png"], ["train", "test"]))


def test_split_of_target_is_not_scored_as_class(tmp_path):
    target = create_domain(tmp_path / "target", "train test")
    layout.check_directory_level(create_domain(tmp_path / "animals", "cat dog"), target)
    with pytest.raises(UserError, match="target' must contain class directories"):
        layout.check_directory_level(create_domain(tmp_path / "vehicles", "car train"), target)
