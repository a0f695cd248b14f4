"""Tests the matching of labels to classes."""

import unicodedata

import pytest
from helpers import CLASSES, write_domain
from PIL import Image
from sample_domains import SAMPLE_IMAGES, write_sample_domain

from ssl_da import UserError
from ssl_da.data import classes, layout
from ssl_da.data.classes import UNLABELLED
from ssl_da.data.formats import open_domain


def make_domain(labels):
    return open_domain((SAMPLE_IMAGES[: len(labels)], labels))


def test_matching_ignores_case_and_unicode_normalization():
    first_source = make_domain(["dog", "café", "ant"])
    second_source = make_domain(["DOG", unicodedata.normalize("NFD", "Café")])
    class_names = classes.collect_source_classes([first_source, second_source])
    assert class_names == ("ant", "café", "dog")
    assert classes.encode_labels(second_source, class_names).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("labels", "expected_indices"),
    [(["2024-01", "camera 2"], [UNLABELLED, UNLABELLED]), (["Red", "x"], [2, UNLABELLED])],
)
def test_unknown_target_labels_are_ignored(labels, expected_indices):
    assert classes.encode_target_labels(make_domain(labels), CLASSES).tolist() == expected_indices


def test_matching_ignores_leading_zeros_and_keeps_order(tmp_path):
    for name in ("01", "02", "10"):
        (tmp_path / name).mkdir()
        Image.fromarray(SAMPLE_IMAGES[0]).save(tmp_path / name / "0.png")
    unpadded = make_domain([10, 2, 1])
    class_names = classes.collect_source_classes([open_domain(tmp_path), unpadded])
    assert class_names == ("01", "02", "10")
    assert classes.encode_labels(unpadded, class_names).tolist() == [2, 1, 0]


def test_mixed_zero_based_and_one_based_labels_are_rejected():
    zero_based, one_based = make_domain(range(6)), make_domain(range(1, 7))
    with pytest.raises(UserError, match="from 0 and from 1"):
        classes.collect_source_classes([one_based, zero_based])
    with pytest.raises(UserError, match="from 0 and from 1"):
        classes.encode_target_labels(one_based, classes.collect_source_classes([zero_based]))


def test_extra_directory_level_is_detected(tmp_path):
    for subdirectory in ("splits/train", "splits/test", "cameras/left", "cameras/right"):
        write_domain(tmp_path / subdirectory, 0, images_per_class=1)
    with pytest.raises(UserError, match="extra directory level"):
        layout.check_directory_level(open_domain(tmp_path / "splits"))
    with pytest.raises(UserError, match="extra directory level"):
        layout.check_directory_level(open_domain(tmp_path / "cameras"), make_domain(CLASSES))
    with pytest.raises(UserError, match="one directory level deeper"):
        classes.encode_known_labels(open_domain(tmp_path / "splits"), CLASSES)


def test_source_with_single_class_is_rejected(tmp_path):
    write_sample_domain(tmp_path / "my photos")
    with pytest.raises(UserError, match="single class 'my photos'"):
        classes.collect_source_classes([open_domain(tmp_path)])


def test_sources_with_disjoint_classes_are_rejected():
    with pytest.raises(UserError, match="shares no class"):
        classes.collect_source_classes([make_domain(CLASSES), make_domain(range(6))])


def test_unlabelled_source_image_is_rejected(tmp_path):
    write_sample_domain(tmp_path)
    Image.fromarray(SAMPLE_IMAGES[0]).save(tmp_path / "unlabelled.png")
    with pytest.raises(UserError, match=r"unlabelled\.png"):
        classes.collect_source_classes([open_domain(tmp_path)])


def test_upper_and_lower_case_letters_are_not_merged():
    with pytest.raises(UserError, match="'A' and 'a'"):
        classes.collect_source_classes([make_domain(["A", "a", "b"])])


def test_minus_one_is_a_class_beside_one_and_missing_labels():
    assert make_domain([-1, 1, None]).labels == [-1, 1, None]
    assert make_domain(["-1", "1"]).labels == ["-1", "1"]
