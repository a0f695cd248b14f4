"""Runs the documentation's examples and checks its reference tables for completeness."""

import re
import shutil
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from helpers import make_images, make_train_args

import ssl_da
from ssl_da import cli
from ssl_da.config.keys import flatten_config
from ssl_da.config.loading import get_builtin_configs
from ssl_da.data.benchmarks import BENCHMARKS
from ssl_da.models.backbones import BACKBONES
from ssl_da.storage.metrics_log import read_metrics

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def find_example(page_name, substring):
    """Returns the first Python code block of a page that contains `substring`."""
    text = (DOCS_DIRECTORY / page_name).read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    return next(block for block in blocks if substring in block)


def find_undocumented_names(page_name, names):
    text = (DOCS_DIRECTORY / page_name).read_text()
    return [name for name in names if f"`{name}`" not in text]


def test_custom_term_example(domain_root, tmp_path, monkeypatch):
    (tmp_path / "confidence.py").write_text(find_example("architecture.md", "class Confidence"))
    config_file = tmp_path / "custom_config.py"
    config_file.write_text(find_example("architecture.md", "def get_config"))
    monkeypatch.syspath_prepend(tmp_path)
    args = make_train_args(tmp_path / "run", domain_root / "source", domain_root / "target")
    assert cli.main([*args, "--config", str(config_file)]) == 0
    assert read_metrics(tmp_path / "run" / "metrics.jsonl")[0]["confidence/loss"] > 0


def test_custom_backbone_example():
    with mock.patch.dict(BACKBONES):
        exec(find_example("architecture.md", 'BACKBONES["small"]'), {"__name__": __name__})
        overrides = {"model.backbone": "small", "train.steps": 60, "train.batch_size": 8}
        model = ssl_da.fit(make_images(0), config="default:deepall", overrides=overrides)
        images, labels = make_images(1)
        assert model.evaluate(images, labels)["accuracy"] == 1
        assert model.features(images).shape == (36, 32)


def test_saved_model_example(frozen_workdir, domain_root, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(domain_root / "target/red/020.png", "new.png")
    ssl_da.load(frozen_workdir).export("model")
    exec(find_example("commands.md", "saved_model.load"), {})
    assert capsys.readouterr().out.startswith("red 0.")


def test_custom_training_loop_example():
    namespace = {}
    exec(find_example("python.md", "def rotation_loss"), namespace)

    def apply_model(weights, images):
        return images.mean((1, 2)) @ weights

    images = np.ones((5, 4, 4, 3), np.float32)
    weights = np.zeros((3, 4), np.float32)
    compute_loss_and_gradient = jax.jit(
        jax.value_and_grad(namespace["rotation_loss"], argnums=1), static_argnums=0
    )
    loss, gradient = compute_loss_and_gradient(apply_model, weights, jax.random.key(0), images)
    assert np.isclose(loss, np.log(4))
    assert gradient.any()


def test_every_config_is_documented():
    assert find_undocumented_names("configs.md", get_builtin_configs()) == []


def test_every_benchmark_is_documented():
    assert find_undocumented_names("benchmarks.md", BENCHMARKS) == []


def test_every_config_key_is_documented():
    config = ssl_da.load_config("default:deepall")
    keys = [key for key in flatten_config(config) if not key.startswith(("loss.", "name"))]
    assert find_undocumented_names("configs.md", keys) == []


def test_additional_stream_example(domain_root, trained_workdir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, directory in {"photos": "source", "sketches": "target"}.items():
        shutil.copytree(domain_root / directory, name)
    shutil.copytree("sketches/red", "corrected/red")
    overrides = {
        "model.backbone": "digits",
        "model.frozen": True,
        "model.pretrained": trained_workdir,
        "data.image_size": 16,
        "train.steps": 40,
        "train.dtype": "float32",
    }
    small_config = ssl_da.load_config("default", overrides)
    monkeypatch.setattr(ssl_da, "load_config", lambda name: small_config, raising=False)
    namespace = {"ssl_da": ssl_da}
    exec(find_example("python.md", "streams="), namespace)
    assert namespace["model"].results["target_images_scored"] == 14
    assert namespace["model"].results["target_accuracy"] == 1
