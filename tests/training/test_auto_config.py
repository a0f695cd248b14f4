"""Tests of the values that the `default` config derives from the data and the hardware."""

import dataclasses
import json

import pytest
from helpers import make_images

import ssl_da
from ssl_da.data.inputs import Inputs
from ssl_da.storage.metadata import RunMetadata
from ssl_da.training.plan import create_plan

FINE_TUNING_TERMS = {"classification", "rotation", "impurity"}
FROZEN_TERMS = {"classification", "self_training"}


def plan_run(input_size, overrides=None, *, has_target=True, previous=None):
    """Returns the `RunMetadata` of `default` for images of `input_size` x `input_size` pixels."""
    images, labels = make_images(0, images_per_class=2)
    scale = input_size // images.shape[1]
    images = images.repeat(scale, axis=1).repeat(scale, axis=2)
    inputs = Inputs([(images, labels)], 255 - images if has_target else None)
    return create_plan(ssl_da.load_config("default", overrides), inputs, previous).metadata


@pytest.mark.parametrize(
    ("input_size", "overrides", "backbone", "image_size", "frozen_backbone", "optimizer"),
    [
        (200, {}, "dinov2_small", 224, True, "sgd"),
        (40, {}, "resnet18", 64, False, "sgd"),
        (200, {"model.backbone": "resnet50"}, "resnet50", 111, False, "sgd"),
        (200, {"model.pretrained": "custom.safetensors"}, "resnet18", 111, False, "sgd"),
        (200, {"loss.rotation.source_weight": "0.3"}, "resnet18", 111, False, "sgd"),
        (200, {"model.frozen": "false"}, "resnet18", 111, False, "sgd"),
        (
            40,
            {"model.backbone": "dinov2_small", "model.frozen": False},
            "dinov2_small",
            224,
            False,
            "adam",
        ),
    ],
)
def test_recipe_depends_on_input_size_and_overrides(
    input_size, overrides, backbone, image_size, frozen_backbone, optimizer
):
    metadata = plan_run(input_size, overrides)
    config = metadata.config
    assert config.model.backbone == backbone
    assert config.data.image_size == image_size
    assert config.model.frozen == frozen_backbone
    assert set(config.loss) == (FROZEN_TERMS if frozen_backbone else FINE_TUNING_TERMS)
    assert config.train.optimizer == optimizer
    assert set(overrides).isdisjoint(metadata.auto_keys)


@pytest.mark.parametrize(
    ("images_per_class", "learning_rate", "head_rate_factor", "beta"),
    [(50, 5e-4, 10, 0.8), (400, 6e-3, 1, 0.6)],
)
def test_fine_tuning_hyperparameters_depend_on_images_per_class(
    images_per_class, learning_rate, head_rate_factor, beta
):
    inputs = Inputs([make_images(0, images_per_class)], None)
    config = create_plan(ssl_da.load_config("default"), inputs, None).metadata.config
    assert config.train.learning_rate == learning_rate
    assert config.train.head_rate_factor == head_rate_factor
    assert config.augment.beta == beta


@pytest.mark.parametrize(
    ("input_size", "overrides", "backbone_rate", "head_rate"),
    [
        (200, {"train.optimizer": "adam"}, 3e-3, 3e-3),
        (200, {"train.optimizer": "adam", "train.learning_rate": 1e-3}, 1e-3, 1e-3),
        (40, {"train.optimizer": "adam"}, 2e-5, 1e-3),
        (40, {"train.optimizer": "adam", "train.learning_rate": 1e-4}, 1e-4, 1e-4),
        (40, {"train.optimizer": "sgd", "model.pretrained": "none"}, 1e-2, 1e-2),
        (
            40,
            {"train.optimizer": "sgd", "model.backbone": "dinov2_small", "model.frozen": False},
            1e-4,
            1e-3,
        ),
    ],
)
def test_learning_rates_suit_explicit_optimizer(input_size, overrides, backbone_rate, head_rate):
    train = plan_run(input_size, overrides | {"train.batch_size": 64}).config.train
    assert train.optimizer == overrides["train.optimizer"]
    assert train.learning_rate == backbone_rate
    assert train.learning_rate * train.head_rate_factor == pytest.approx(head_rate)


def test_resumed_run_keeps_stored_learning_rate():
    overrides = {"train.optimizer": "adam"}
    previous = plan_run(200, overrides)
    previous.config.train.update(learning_rate=6e-3, head_rate_factor=50.0)
    assert previous.describe_differences(plan_run(200, overrides, previous=previous)) == []


def test_no_image_is_rotated_if_rotation_weights_are_zero():
    overrides = {"loss.rotation.source_weight": 0.0}
    assert plan_run(40, overrides).config.augment.beta == 0.8
    assert plan_run(40, overrides, has_target=False).config.augment.beta == 1
    assert plan_run(40, overrides | {"loss.rotation.target_weight": 0.0}).config.augment.beta == 1


def test_target_terms_are_omitted_without_target():
    assert set(plan_run(200, has_target=False).config.loss) == {"classification"}
    assert plan_run(40, has_target=False).config.loss.rotation.streams == ("source",)


def test_resumed_run_reuses_derived_values_on_different_hardware(monkeypatch):
    overrides = {"model.backbone": "resnet18"}
    serialized = json.dumps(plan_run(200, overrides).to_json())
    cpu_metadata = RunMetadata.from_json(json.loads(serialized))
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    assert plan_run(200, overrides).config.data.image_size == 222
    assert cpu_metadata.describe_differences(plan_run(200, overrides, previous=cpu_metadata)) == []

    # Earlier formats do not record which keys were derived.
    legacy_metadata = dataclasses.replace(cpu_metadata, auto_keys=())
    differences = legacy_metadata.describe_differences(
        plan_run(200, overrides, previous=legacy_metadata)
    )
    assert "data.image_size (expected 111, got 222)" in differences


def test_fine_tuning_recipe_learns_classes_that_differ_only_in_colour(tmp_path):
    overrides = {
        "model.backbone": "digits",
        "data.image_size": 16,
        "train.steps": 100,
        "train.batch_size": 8,
        "train.oracle": True,
    }
    source, target = make_images(0), make_images(1, images_per_class=7)
    model = ssl_da.fit(source, target, overrides=overrides, workdir=tmp_path)
    assert model.results["target_accuracy"] == 1
    assert set(model.config.loss) == FINE_TUNING_TERMS
