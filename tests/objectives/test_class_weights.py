"""End-to-end tests of partial adaptation on a target that lacks one source class."""

import jax
import numpy as np
import pytest
from helpers import fit_tiny_model, load_latest_variables, make_images

import ssl_da
from ssl_da.data.decode import decode_image
from ssl_da.models.classifier import Classifier


@pytest.fixture(scope="module")
def partial_run(tmp_path_factory):
    """The workdir and the target images of an `office31_pda` run without red target images."""
    workdir = tmp_path_factory.mktemp("partial")
    images, labels = make_images(1)
    images, labels = images[labels != "red"], labels[labels != "red"]
    overrides = {"train.epochs": 6, "train.learning_rate": 0.003}
    fit_tiny_model(workdir, overrides, config="office31_pda", target=(images, labels))
    return workdir, images


def test_class_weights_suppress_absent_class(partial_run):
    workdir, images = partial_run
    model = ssl_da.load(workdir, ten_crop=False)
    mean_probabilities = model.predict_proba(images).mean(0)
    gamma = load_latest_variables(workdir)["state"]["class_weights"]["gamma"]
    np.testing.assert_allclose(gamma, mean_probabilities / mean_probabilities.max(), atol=1e-5)
    weights = model.results["class_weights"]
    assert weights["red"] < 0.2
    assert min(weights["blue"], weights["green"]) > 0.8
    assert model.results["selected_step"] == model.results["steps"]
    assert (workdir / "class_weights.png").read_bytes().startswith(b"\x89PNG")


def test_partial_adaptation_model_averages_probabilities_over_ten_crops(partial_run):
    workdir, _ = partial_run
    images = np.random.default_rng(0).integers(0, 256, (3, 20, 20, 3), np.uint8)
    decoded_images = np.stack([decode_image(image, 18) for image in images])
    offsets = [(0, 0), (0, 2), (2, 0), (2, 2), (1, 1)]
    crops = [decoded_images[:, top : top + 16, left : left + 16] for top, left in offsets]
    flipped_crops = [crop[:, :, ::-1] for crop in crops]
    variables = {"params": load_latest_variables(workdir)["params"]["classifier"]}
    apply_classifier = jax.jit(Classifier("digits", num_classes=3).apply)
    _, logits = apply_classifier(variables, np.concatenate(crops + flipped_crops) / 255)
    expected = jax.nn.softmax(logits).reshape(10, 3, 3).mean(0)
    np.testing.assert_allclose(ssl_da.load(workdir).predict_proba(images), expected, atol=1e-5)
    assert not np.allclose(ssl_da.load(workdir, ten_crop=False).predict_proba(images), expected)
