"""Tests the `export` command."""

import json

import numpy as np
import pytest
from helpers import make_images, run_failing_command, run_python
from PIL import Image

import ssl_da
from ssl_da import cli

# Runs each SavedModel through both of its entry points, with JAX and ssl-da made unimportable.
SERVING_SCRIPT = """
import json, sys
sys.modules["jax"] = sys.modules["ssl_da"] = None
import numpy as np, tensorflow as tf

images = np.load(sys.argv[1])
results = []
for directory in sys.argv[2:]:
    model = tf.saved_model.load(directory)
    batches = [model.predict(images[:1]), model.signatures["serving_default"](images=images[1:])]
    outputs = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    outputs["label"] = np.char.decode(outputs["label"].astype(bytes))
    results.append({name: values.tolist() for name, values in outputs.items()})
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def exported_models(trained_workdir, frozen_workdir, tmp_path_factory):
    """Maps each export directory to the `Model` that it must match."""
    models = {}
    for workdir, use_ten_crop in [
        (trained_workdir, False),
        (trained_workdir, True),
        (frozen_workdir, False),
    ]:
        output_directory = tmp_path_factory.mktemp("export") / "model"
        args = ["export", f"--workdir={workdir}", f"--output={output_directory}"]
        if use_ten_crop:
            args.append("--ten-crop")
        assert cli.main(args) == 0
        models[output_directory] = ssl_da.load(workdir, ten_crop=use_ten_crop)
    return models


def make_blended_images():
    """Returns non-square random mixtures of the classes, whose probabilities do not saturate."""
    class_images, _ = make_images(5, images_per_class=1)
    mixture_weights = np.random.default_rng(0).dirichlet([1, 1, 1], size=6)
    images = np.einsum("nc,chwk->nhwk", mixture_weights, class_images).astype(np.uint8)
    return np.stack([Image.fromarray(image).resize((45, 31)) for image in images])


def test_saved_model_matches_predict_without_jax(exported_models, tmp_path):
    images = make_blended_images()
    np.save(tmp_path / "images.npy", images)
    process = run_python("-c", SERVING_SCRIPT, tmp_path / "images.npy", *exported_models)
    assert process.returncode == 0, process.stderr
    for model, outputs in zip(exported_models.values(), json.loads(process.stdout), strict=True):
        assert outputs["label"] == model.predict(images).tolist()
        assert len(set(outputs["label"])) > 1
        np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(images), atol=2e-3)
        np.testing.assert_allclose(outputs["features"], model.features(images), atol=5e-3)


def test_export_metadata_lists_classes(exported_models):
    for directory in exported_models:
        metadata = json.loads((directory / "ssl-da.json").read_text())
        assert metadata["classes"] == ["blue", "green", "red"]


def test_export_overwrites_only_exports(trained_workdir, tmp_path, capsys):
    args = ["export", f"--workdir={trained_workdir}", f"--output={tmp_path / 'model'}"]
    for _ in range(2):
        assert cli.main(args) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["model"]

    user_file = tmp_path / "model" / "notes.txt"
    user_file.write_text("user data")
    assert "must be a new path or a SavedModel directory" in run_failing_command(capsys, *args)
    assert user_file.read_text() == "user data"
