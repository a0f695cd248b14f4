"""Tests of pretext pretraining, and of initializing a classifier from its workdir."""

import numpy as np
import pytest
from helpers import (
    TINY_OVERRIDES,
    assert_trees_equal,
    load_backbone_params,
    make_images,
    make_override_flags,
)

import ssl_da
from ssl_da import UserError, cli
from ssl_da.storage.metrics_log import read_metrics


def make_gradient_images(seed, image_count):
    """Generates noise [image_count, 20, 20, 3] whose brightness decreases from top to bottom."""
    noise = np.random.default_rng(seed).random((image_count, 20, 20, 3))
    return noise * np.linspace(1, 0, 20)[:, None, None]


def test_rotation_pretraining_needs_no_labels(tmp_path):
    images_file, workdir = tmp_path / "images.npz", tmp_path / "run"
    np.savez(images_file, images=make_gradient_images(0, image_count=200))
    args = ["train", f"--workdir={workdir}", f"--unlabelled={images_file}"]
    assert cli.main([*args, "--config=pretext_pretrain", *make_override_flags()]) == 0
    model = ssl_da.load(workdir)
    assert model.results["val_accuracy"] == 1
    assert model.results["target_accuracy"] is None
    test_images = make_gradient_images(1, image_count=2)
    assert model.features(test_images).shape == (2, 1024)
    with pytest.raises(UserError, match="no classes"):
        model.predict(test_images)


def test_score_pretext_evaluates_target_without_training_on_it(tmp_path):
    source = make_gradient_images(0, image_count=200), np.arange(200) % 2
    # The target is flipped vertically, so a head trained on the source alone has accuracy 0.
    target = make_gradient_images(1, image_count=20)[:, ::-1]
    overrides = TINY_OVERRIDES | {"train.score_pretext": True}
    ssl_da.fit(source, target, config="pacs_dg:rotation", overrides=overrides, workdir=tmp_path)
    final_metrics = read_metrics(tmp_path / "metrics.jsonl")[-1]
    assert final_metrics["rotation/val_accuracy"] == 1
    assert final_metrics["rotation/whole_target_accuracy"] == 0


def test_alexnet_loads_convolutions_from_cfn_workdir(tmp_path):
    cfn_workdir, alexnet_workdir = tmp_path / "cfn", tmp_path / "alexnet"
    images, labels = make_images(0, images_per_class=1)
    common_overrides = {"train.steps": 1, "train.batch_size": 2, "data.validation_fraction": 0}
    overrides = common_overrides | {"data.image_size": 75, "loss.jigsaw.permutations": 5}
    ssl_da.fit(images, config="pretext_pretrain:cfn", overrides=overrides, workdir=cfn_workdir)

    config = "pacs_dg:alexnet_deepall"
    overrides = common_overrides | {"data.image_size": 39, "train.learning_rate": 0.0}
    with pytest.raises(UserError, match="no downloadable weights"):
        ssl_da.fit((images, labels), config=config, overrides=overrides)
    overrides["model.pretrained"] = cfn_workdir
    ssl_da.fit((images, labels), config=config, overrides=overrides, workdir=alexnet_workdir)

    alexnet_params = load_backbone_params(alexnet_workdir)
    cfn_params = load_backbone_params(cfn_workdir)
    for layer_name in ("conv1", "conv2", "conv3", "conv4", "conv5"):
        assert_trees_equal(alexnet_params[layer_name], cfn_params[layer_name])
    assert alexnet_params["fc6"]["kernel"].shape == (256, 4096)
    assert cfn_params["fc6"]["kernel"].shape == (256, 1024)
