"""Tests of training on a frozen backbone, and of the feature cache that inference shares."""

import shutil

import numpy as np
import pytest
from helpers import (
    assert_trees_equal,
    interrupt_at_step,
    load_latest_variables,
    make_frozen_train_args,
    make_images,
    write_domain,
)
from PIL import Image

import ssl_da
from ssl_da import cli
from ssl_da.data import reader
from ssl_da.inference.predictor import Predictor


def fail_on_cache_miss(*_, **__):
    pytest.fail("Features were recomputed instead of being read from the cache.")


def test_frozen_checkpoints_exclude_backbone(frozen_workdir):
    assert "backbone" not in load_latest_variables(frozen_workdir)["params"]["classifier"]


def test_frozen_run_resumes_from_cache_without_target_labels_or_pretrained_weights(
    frozen_workdir, trained_workdir, domain_root, tmp_path, monkeypatch
):
    unlabelled_target = tmp_path / "target"
    unlabelled_target.mkdir()
    for index, file in enumerate(sorted(domain_root.glob("target/*/*"), reverse=True)):
        shutil.copy(file, unlabelled_target / f"{index}.png")
    pretrained_workdir = shutil.copytree(trained_workdir, tmp_path / "pretrained")
    workdir = tmp_path / "run"
    args = make_frozen_train_args(
        workdir, domain_root / "source", unlabelled_target, pretrained_workdir
    )
    monkeypatch.setattr(Predictor, "evaluate_images", fail_on_cache_miss)

    with interrupt_at_step(20):
        assert cli.main(args) == 130
    shutil.rmtree(pretrained_workdir)
    assert cli.main(args) == 0
    assert ssl_da.load(workdir).results["resumed_from_step"] == 16
    assert_trees_equal(load_latest_variables(workdir), load_latest_variables(frozen_workdir))


def test_prediction_reuses_features_cached_by_training(frozen_workdir, domain_root, monkeypatch):
    model = ssl_da.load(frozen_workdir)
    expected = model.predict_proba(make_images(1, images_per_class=7)[0])
    monkeypatch.setattr(Predictor, "evaluate_images", fail_on_cache_miss)
    np.testing.assert_allclose(model.predict_proba(domain_root / "target"), expected, atol=1e-5)


def test_only_uncached_files_are_decoded(
    frozen_workdir, trained_workdir, domain_root, tmp_path, monkeypatch
):
    target = shutil.copytree(domain_root / "target", tmp_path / "target")
    (target / "red" / "020.png").unlink()
    write_domain(target, seed=91, images_per_class=1)  # Overwrites one file and adds two.
    new_paths = {str(target / name) for name in ("blue/000.png", "green/001.png", "red/002.png")}
    files = sorted(target.glob("*/*"))
    model = ssl_da.load(frozen_workdir)
    expected = model.predict_proba([np.asarray(Image.open(file)) for file in files])
    corrupt_file = target / "blue" / "0.png"
    corrupt_file.write_bytes(b"not an image")

    decoded_paths = set()
    original_decode_image = reader.decode_image

    def record_and_decode(path, *args):
        decoded_paths.add(path)
        return original_decode_image(path, *args)

    monkeypatch.setattr(reader, "decode_image", record_and_decode)

    predictions = model.classify(target)
    assert decoded_paths == {*new_paths, str(corrupt_file)}
    assert len(predictions.unreadable) == 1
    assert list(predictions.labels) == [file.parent.name for file in files]
    np.testing.assert_allclose(predictions.confidences, expected.max(1), atol=1e-5)

    corrupt_file.unlink()
    decoded_paths.clear()
    args = make_frozen_train_args(tmp_path / "run", domain_root / "source", target, trained_workdir)
    assert cli.main(args) == 0
    assert decoded_paths == new_paths

    decoded_paths.clear()
    for directory in (target, domain_root / "source"):
        model.predict(directory)
    np.testing.assert_allclose(model.predict_proba(target), expected, atol=1e-5)
    assert not decoded_paths
