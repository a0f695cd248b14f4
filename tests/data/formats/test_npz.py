"""Tests reading .npz files."""

import numpy as np
import pytest
from sample_domains import SAMPLE_IMAGES, SAMPLE_LABELS, assert_matches_sample

from ssl_da import UserError
from ssl_da.data.formats import open_domain


def test_images_and_labels_are_read(tmp_path):
    np.savez(tmp_path / "sample.npz", images=SAMPLE_IMAGES, labels=SAMPLE_LABELS)
    assert_matches_sample(open_domain(tmp_path / "sample.npz"))


def test_label_column_with_unlabelled_rows_is_read(tmp_path):
    np.savez(tmp_path / "sample.npz", images=SAMPLE_IMAGES[:3], labels=[[0], [-1], [2]])
    assert open_domain(tmp_path / "sample.npz").labels == [0, None, 2]


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [
        ({"images": SAMPLE_IMAGES, "labels": SAMPLE_LABELS.astype(object)}, "without pickled"),
        ({"arr_0": SAMPLE_IMAGES}, "must contain the array 'images'.*got arr_0"),
    ],
)
def test_invalid_arrays_are_rejected(tmp_path, arrays, expected_message):
    np.savez(tmp_path / "invalid.npz", **arrays)
    with pytest.raises(UserError, match=expected_message):
        open_domain(tmp_path / "invalid.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_corrupt_file_is_rejected(tmp_path, save):
    path = tmp_path / "damaged.npz"
    save(path, images=SAMPLE_IMAGES, labels=SAMPLE_LABELS)
    contents = path.read_bytes()
    overwritten = [contents[:start] + bytes(50) + contents[start + 50 :] for start in (60, 2000)]
    for corrupt_contents in [b"", contents[:1000], *overwritten]:
        path.write_bytes(corrupt_contents)
        with pytest.raises(UserError, match="must be an intact"):
            open_domain(path)
