"""Test-time augmentation of images that are stored at the backbone's input size."""

import jax
import numpy as np
from helpers import make_images

import ssl_da
from ssl_da.inference.predictor import create_forward_function
from ssl_da.models.classifier import Classifier


def test_ten_crop_of_a_frozen_model_averages_the_image_and_its_horizontal_flip(frozen_workdir):
    images = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8)
    images[:, :, :8] = make_images(3)[0][::9, :16, :8]

    def compute_logits(images, ten_crop):
        model = ssl_da.load(frozen_workdir, ten_crop=ten_crop)
        return np.log(model.predict_proba(images).astype(float)) * model.results["temperature"]

    views = [jax.nn.softmax(compute_logits(view, False)) for view in (images, images[:, :, ::-1])]
    actual = jax.nn.softmax(compute_logits(images, True))
    np.testing.assert_allclose(actual, np.mean(views, 0), atol=1e-4)


def test_ten_crop_without_a_margin_runs_two_passes():
    classifier, stored_images = Classifier("digits", 3), np.zeros((1, 16, 16, 3), np.uint8)
    variables = jax.eval_shape(classifier.init, jax.random.key(0), stored_images)
    forward = create_forward_function(classifier, 16, ten_crop=True)
    equations = jax.make_jaxpr(forward)(variables, stored_images).eqns
    scan_lengths = [eqn.params["length"] for eqn in equations if eqn.primitive.name == "scan"]
    assert scan_lengths[-1] == 2
