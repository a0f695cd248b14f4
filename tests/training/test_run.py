"""End-to-end tests of training runs."""

import shutil

import jax
import numpy as np
import pytest
from helpers import (
    CLASSES,
    TINY_OVERRIDES,
    assert_trees_equal,
    fit_tiny_model,
    interrupt_at_step,
    load_backbone_params,
    load_latest_variables,
    make_images,
)

import ssl_da
from ssl_da import UserError
from ssl_da.storage.metrics_log import read_metrics


@pytest.mark.parametrize(
    ("subdirectories", "expected_accuracy"),
    [pytest.param(CLASSES, 7 / 21, id="wrong_labels"), pytest.param([""], None, id="no_labels")],
)
def test_weights_are_independent_of_target_labels(
    trained_workdir, domain_root, tmp_path, subdirectories, expected_accuracy
):
    files = sorted((domain_root / "target").rglob("*.png"), reverse=True)
    for index, file in enumerate(files):
        directory = tmp_path / "target" / subdirectories[index % len(subdirectories)]
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, directory / f"{index}.png")
    model = ssl_da.fit(
        domain_root / "source",
        tmp_path / "target",
        config="default:rotation",
        overrides=TINY_OVERRIDES,
        workdir=tmp_path / "run",
    )
    assert_trees_equal(
        load_latest_variables(tmp_path / "run"), load_latest_variables(trained_workdir)
    )
    assert model.results["target_accuracy"] == expected_accuracy


def test_target_images_affect_adaptation_but_not_generalization(tmp_path):
    def train_head_kernel(config, target_seed):
        workdir = tmp_path / f"{config}-{target_seed}"
        fit_tiny_model(workdir, config=config, target=make_images(target_seed))
        return load_latest_variables(workdir)["params"]["classifier"]["head"]["kernel"]

    assert (train_head_kernel("pacs_da", 1) != train_head_kernel("pacs_da", 2)).any()
    np.testing.assert_array_equal(train_head_kernel("pacs_dg", 1), train_head_kernel("pacs_dg", 2))


def test_resume_after_exception_matches_uninterrupted_run(tmp_path):
    def read_losses(workdir):
        return [row.get("loss") for row in read_metrics(workdir / "metrics.jsonl")]

    overrides = {"train.log_every": 3}
    resumed_workdir, reference_workdir = tmp_path / "resumed", tmp_path / "reference"
    fit_tiny_model(reference_workdir, overrides)
    with interrupt_at_step(9), pytest.raises(KeyboardInterrupt):
        fit_tiny_model(resumed_workdir, overrides)
    assert fit_tiny_model(resumed_workdir, overrides).results["resumed_from_step"] == 8
    assert_trees_equal(
        load_latest_variables(resumed_workdir), load_latest_variables(reference_workdir)
    )
    assert read_losses(resumed_workdir) == read_losses(reference_workdir)


def test_diverging_run_raises_and_preserves_finite_checkpoint(tmp_path):
    with pytest.raises(UserError, match="not finite at step"):
        fit_tiny_model(tmp_path, {"train.learning_rate": 1e4, "train.steps": 10})
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(load_latest_variables(tmp_path)))
    assert not (tmp_path / "results.json").exists()


def test_workdir_accepts_new_config_after_out_of_memory_error(tmp_path, monkeypatch):
    def exhaust_memory(*_):
        return jax.numpy.zeros(2**46).block_until_ready()

    with monkeypatch.context() as patch, pytest.raises(UserError, match="does not fit"):
        patch.setattr("ssl_da.training.run.compile_train_step", lambda *_: exhaust_memory)
        fit_tiny_model(tmp_path, {"train.batch_size": 16})
    assert fit_tiny_model(tmp_path).results["steps"] == 12


def test_new_hyperparameters_and_data_do_not_recompile(caplog):
    fit_tiny_model()
    overrides = {
        "seed": 3,
        "train.learning_rate": 0.02,
        "train.epochs": 2,
        "augment.beta": 0.7,
        "loss.entropy.weight": 0.0,
    }
    with jax.log_compiles():
        fit_tiny_model(overrides=overrides, target=make_images(4, images_per_class=5))
        # One deliberate compilation verifies that compilations are logged.
        jax.jit(lambda value: value + 1)(1)
    assert sum(message.startswith("Compiling") for message in caplog.messages) == 1


def test_pretrained_workdir_initializes_backbone(trained_workdir, tmp_path):
    overrides = {"model.pretrained": trained_workdir, "train.learning_rate": 0.0, "train.epochs": 1}
    fit_tiny_model(tmp_path, overrides)
    assert_trees_equal(load_backbone_params(tmp_path), load_backbone_params(trained_workdir))
