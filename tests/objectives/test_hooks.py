"""Hooks for weight averaging, frozen parameters and transforms between backbone stages."""

import jax
import numpy as np
import pytest
from helpers import TINY_OVERRIDES, assert_trees_equal, load_latest_variables, make_images
from ml_collections import ConfigDict

import ssl_da
from ssl_da.models import layers
from ssl_da.objectives.hooks import ParameterFreezing, StageTransform, WeightAveraging
from ssl_da.objectives.registry import TERMS
from ssl_da.storage.weights import load_classifier_variables
from ssl_da.storage.workdir import Workdir


class UniformAverage(WeightAveraging):
    def compute_step_size(self, step, total_steps, scalars):
        return 1 / (step + 1)


class FrozenHead(ParameterFreezing):
    def is_frozen(self, path):
        return path[:2] == ("classifier", "head")


class BatchRoll(StageTransform):
    """Replaces each image's maps with those of the next image of its view."""

    def transform_maps(self, maps, stage_index, examples, scalars):
        assert maps.shape[0] == len(examples.domains)
        return jax.numpy.roll(maps, 1, axis=0) if stage_index == 0 else maps


@pytest.fixture
def fit_with_hook(tmp_path, monkeypatch):
    def fit(name, hook_class, overrides=(), config_name="default:rotation"):
        config = ssl_da.load_config(config_name, TINY_OVERRIDES | {"train.select": "last"})
        if hook_class:
            monkeypatch.setitem(TERMS, "hook", hook_class)
            config.loss.hook = ConfigDict({"term": "hook", "streams": ("source",)})
        data = make_images(0), make_images(1)
        ssl_da.fit(*data, config=config, overrides=dict(overrides), workdir=tmp_path / name)
        return tmp_path / name

    return fit


def test_inference_uses_the_mean_of_the_weights_after_each_step(fit_with_hook):
    def fit_steps(name, hook_class, step_count):
        return fit_with_hook(name, hook_class, {"train.steps": step_count, "train.drops": 0})

    first, second = (
        load_classifier_variables(Workdir(fit_steps(f"baseline{count}", None, count)))
        for count in (1, 2)
    )
    fit_steps("averaged", UniformAverage, 1)
    averaged = load_classifier_variables(Workdir(fit_steps("averaged", UniformAverage, 2)))
    assert not np.allclose(first["params"]["head"]["bias"], second["params"]["head"]["bias"])
    jax.tree.map(
        lambda actual, a, b: np.testing.assert_allclose(actual, (a + b) / 2, atol=1e-6),
        averaged,
        first,
        second,
    )


def test_frozen_parameters_receive_no_update_or_weight_decay(fit_with_hook):
    initial_workdir = fit_with_hook("initial", None, {"train.learning_rate": 0.0})
    initial = load_latest_variables(initial_workdir)["params"]["classifier"]
    updated = load_latest_variables(fit_with_hook("trained", FrozenHead))["params"]["classifier"]
    assert_trees_equal(updated["head"], initial["head"])
    assert not np.allclose(updated["backbone"]["fc2"]["bias"], initial["backbone"]["fc2"]["bias"])


def test_stage_transform_is_per_view_whether_or_not_views_share_a_pass(fit_with_hook, monkeypatch):
    def fit_one_step(name, hook_class):
        workdir = fit_with_hook(name, hook_class, {"train.steps": 1})
        return load_latest_variables(workdir)["params"]["classifier"]["head"]["kernel"]

    class SeparatePassBatchRoll(BatchRoll):
        """A distinct subclass, which forces the train step to be retraced."""

    baseline_kernel, shared_pass_kernel = (
        fit_one_step("baseline", None),
        fit_one_step("shared", BatchRoll),
    )
    monkeypatch.setattr(layers, "can_share_forward_pass", lambda shapes: False)
    np.testing.assert_allclose(
        fit_one_step("separate", SeparatePassBatchRoll), shared_pass_kernel, atol=1e-7
    )
    assert np.abs(shared_pass_kernel - baseline_kernel).max() > 1e-5


def test_stage_transform_rejects_a_frozen_backbone(fit_with_hook, trained_workdir):
    overrides = {"model.frozen": True, "model.pretrained": trained_workdir}
    with pytest.raises(ssl_da.UserError, match=r"loss\.hook requires a fine-tuned backbone"):
        fit_with_hook("frozen", BatchRoll, overrides, "default")
