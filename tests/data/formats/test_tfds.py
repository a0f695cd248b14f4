"""Tests reading TensorFlow Datasets."""

import pytest
from helpers import CLASSES, write_tfds
from sample_domains import SAMPLE_IMAGES, SAMPLE_LABELS, assert_matches_sample

from ssl_da import UserError
from ssl_da.data.formats import open_domain, tfds
from ssl_da.runtime.environment import import_tensorflow


def test_prepared_dataset_is_read_by_split(tmp_path):
    splits = {"train": (SAMPLE_IMAGES, SAMPLE_LABELS)}
    builder = write_tfds(tmp_path, "colours", splits, CLASSES[::-1])
    assert_matches_sample(open_domain(f"tfds:{builder.data_dir}"))
    assert len(open_domain(f"tfds:{builder.data_dir}:train[:4]").items) == 4
    with pytest.raises(UserError, match="Unknown split"):
        open_domain(f"tfds:{builder.data_dir}:test")


def test_offline_mode_prevents_download(tmp_path, monkeypatch):
    import_tensorflow()
    import tensorflow_datasets as tfds

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", pytest.fail)
    with pytest.raises(UserError, match="SSL_DA_OFFLINE is set"):
        open_domain("tfds:mnist")


def test_latest_version_is_selected_numerically(tmp_path):
    for version in ("9.0.0", "10.2.0", "10.10.0", "11.0.0.incompleteA1B2"):
        (tmp_path / "mnist" / version).mkdir(parents=True)
        (tmp_path / "mnist" / version / "dataset_info.json").touch()
    assert tfds.find_prepared_dataset(str(tmp_path), "mnist") == tmp_path / "mnist/10.10.0"
