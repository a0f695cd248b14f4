"""Additional named streams, and runs without sources."""

import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from helpers import TINY_OVERRIDES, assert_trees_equal, load_latest_variables, make_images
from ml_collections import ConfigDict

import ssl_da
from ssl_da.config import terms
from ssl_da.data.inputs import Inputs
from ssl_da.data.task_builder import build_task
from ssl_da.objectives.registry import TERMS
from ssl_da.objectives.term import Term, View, create_mean_metric
from ssl_da.storage.metrics_log import read_metrics


def create_config(**entries):
    config = ssl_da.load_config("pacs_da:deepall", TINY_OVERRIDES)
    config.loss.update(entries)
    return config


def make_yellow_images(seed):
    images = np.random.default_rng(seed).integers(0, 80, (8, 20, 20, 3), np.uint8)
    images[..., :2] += 170
    return images


def test_labelled_stream_trains_and_is_excluded_from_the_target_score():
    images, labels = make_images(1, 7)
    yellow_images = make_yellow_images(2)
    target = np.concatenate([images, yellow_images]), [*labels, *["blue"] * 8]
    config = create_config()
    config.loss.classification.streams = ("source", "corrections")
    model = ssl_da.fit(
        make_images(0),
        target,
        streams={"corrections": (yellow_images, ["blue"] * 8)},
        config=config,
        overrides={"train.epochs": 10, "train.select": "last"},
    )
    # Yellow has the channels of red and green, so only "corrections" supervises this label.
    assert set(model.predict(make_yellow_images(3))) == {"blue"}
    assert model.results["target_images_scored"] == len(images)


@pytest.mark.parametrize("per_domain", [False, True])
def test_additional_stream_keeps_the_seed_ids_of_builtin_streams(per_domain):
    inputs = Inputs([make_images(0), make_images(1)], make_images(2), streams={"a": make_images(3)})
    task = build_task(inputs, labelled=True, adapt_to_target=True, validation_fraction=0, seed=0)
    seed_ids = {
        name: list(task.split_into_groups(stream, per_domain=per_domain))
        for name, stream in task.streams.items()
    }
    assert seed_ids["source"] + seed_ids["target"] == ([2, 3, 4] if per_domain else [0, 1])
    assert min(seed_ids["a"]) >= 2**32


@pytest.mark.parametrize(
    ("loss_streams", "streams", "message"),
    [
        (("source",), {"extra": make_images(1)}, "unused streams extra"),
        (("source", "extra"), {}, "stream 'extra'"),
        (("source",), {"target": make_images(1)}, "reserved names"),
        (("source", "extra"), {"extra": make_images(1)[0]}, "requires a labelled stream"),
        (("source", "target"), {}, "requires a labelled stream; got 'target'"),
    ],
)
def test_invalid_streams_are_rejected(loss_streams, streams, message):
    config = create_config()
    config.loss.classification.streams = loss_streams
    with pytest.raises(ssl_da.UserError, match=message):
        ssl_da.fit(make_images(0), make_images(2), streams=streams, config=config)


class FeatureMemory(Term):
    """Compares the features of each example with those that the last refresh stored for it."""

    @nn.compact
    def __call__(self, context):
        forward_pass = context.passes[View("target", teacher=True)]
        memory = self.variable("state", "features", jnp.zeros, (21, forward_pass.features.shape[1]))
        errors = jnp.abs(memory.value[forward_pass.indices] - forward_pass.features).max(1)
        return jnp.zeros(()), {"error": create_mean_metric(errors)}

    def views(self):
        return (View("target", teacher=True),)

    def refresh_from_outputs(self, state, compute_output):
        return {"features": compute_output("target", "features")}


def test_pass_indices_address_the_rows_of_a_refresh(tmp_path, monkeypatch):
    monkeypatch.setitem(TERMS, "memory", FeatureMemory)
    entry = ConfigDict({"term": "memory", "streams": ("target",), "weight": 1.0})
    ssl_da.fit(
        make_images(0),
        make_images(1, 7),
        config=create_config(memory=entry),
        overrides={"train.learning_rate": 0.0},
        workdir=tmp_path,
    )
    records = read_metrics(tmp_path / "metrics.jsonl")
    first_error, *later_errors = [row["memory/error"] for row in records if "memory/error" in row]
    assert first_error > 0.01
    assert max(later_errors) < 1e-5


@pytest.mark.parametrize("parent_fixture", ["trained_workdir", "frozen_workdir"])
def test_run_without_sources_continues_from_the_parent_classifier(
    parent_fixture, request, tmp_path
):
    parent_workdir = request.getfixturevalue(parent_fixture)
    parent = ssl_da.load(parent_workdir)
    # Blends of two classes leave the predictions uncertain, so that entropy has a gradient.
    images, labels = make_images(5)
    target = (0.55 * images + 0.45 * np.roll(images, 12, axis=0)).astype(np.uint8), labels

    def fit_without_sources(name, learning_rate, epochs=2):
        overrides = {
            "model.pretrained": parent_workdir,
            "train.learning_rate": learning_rate,
            "train.epochs": epochs,
            "train.weight_decay": 0.0,
        }
        config = create_config(entropy=terms.entropy(1.0))
        return ssl_da.fit([], target, config=config, overrides=overrides, workdir=tmp_path / name)

    def get_mean_logit_margin(model):
        return np.ptp(
            np.log(model.predict_proba(target[0])) * model.results["temperature"], 1
        ).mean()

    unchanged = fit_without_sources("unchanged", 0.0)
    assert unchanged.classes == parent.classes
    assert list(unchanged.config.loss) == ["entropy"]
    assert unchanged.results["val_accuracy"] is None
    assert get_mean_logit_margin(unchanged) == pytest.approx(
        get_mean_logit_margin(parent), rel=1e-3
    )

    fit_without_sources("extended", 0.01, epochs=1)
    assert fit_without_sources("extended", 0.01).results["resumed_from_step"] > 0
    adapted = fit_without_sources("adapted", 0.01)
    assert get_mean_logit_margin(adapted) > get_mean_logit_margin(unchanged)
    assert adapted.results["target_accuracy"] == adapted.evaluate(*target)["accuracy"]
    assert_trees_equal(
        load_latest_variables(tmp_path / "extended"), load_latest_variables(tmp_path / "adapted")
    )


def test_run_without_sources_rejects_terms_that_read_them(trained_workdir):
    overrides = TINY_OVERRIDES | {"model.pretrained": trained_workdir}
    with pytest.raises(ssl_da.UserError, match=r"loss\.rotation requires source images"):
        ssl_da.fit([], make_images(1), config="default:rotation", overrides=overrides)
