"""Tests of partial adaptation's loss against a NumPy implementation of the paper's equation 3."""

import jax
import numpy as np
import pytest
from pixel_classifier import (
    NO_AUGMENTATION_OVERRIDES,
    PixelClassifier,
    apply_dense,
    build_method,
    get_recorded_images,
    infer_pretext_labels,
    make_batches,
)
from scipy.special import expit, log_softmax

import ssl_da
from ssl_da.models import layers
from ssl_da.objectives.registry import get_loss_scalars

BATCH_SIZE = 32
ENTROPY_WEIGHT = 0.2
CLASS_WEIGHTS = np.array([1, 0.25, 0.6], np.float32)
_rng = np.random.default_rng(0)
SOURCE_IMAGES, TARGET_IMAGES = _rng.integers(0, 256, (2, BATCH_SIZE, 6, 6, 3), np.uint8)
LABELS = _rng.integers(3, size=BATCH_SIZE)


def initialize_loss(variant, overrides=()):
    """Returns initial variables and the jitted function `(variables, progress) -> loss`."""
    overrides = NO_AUGMENTATION_OVERRIDES | dict(overrides)
    config = ssl_da.load_config(f"office31_pda:{variant}", overrides)
    method = build_method(config, PixelClassifier("digits", num_classes=3))
    key = jax.random.key(0)
    args = make_batches(SOURCE_IMAGES, LABELS, TARGET_IMAGES), key, get_loss_scalars(config)

    def compute_loss(variables, progress):
        loss, _ = method.apply(variables, *args, progress)
        return loss

    return jax.device_get(jax.jit(method.init)(key, *args, 0.0)), jax.jit(compute_loss)


def compute_source_probabilities(discriminator_params, images):
    hidden = np.maximum(apply_dense(discriminator_params["fc1"], images), 0)
    hidden = np.maximum(apply_dense(discriminator_params["fc2"], hidden), 0)
    return expit(apply_dense(discriminator_params["fc3"], hidden)[:, 0])


@pytest.mark.parametrize(
    ("variant", "has_jigsaw", "has_class_weights", "has_discriminator"),
    [
        ("jigsaw", True, False, False),
        ("jigsaw_gamma", True, True, False),
        ("jigsaw_gamma_lambda", True, True, True),
        ("dann", False, False, True),
        ("pada", False, True, True),
    ],
)
def test_loss_matches_equation_3(
    variant, has_jigsaw, has_class_weights, has_discriminator, monkeypatch
):
    monkeypatch.setattr(layers, "dropout", lambda inputs, *_, **__: inputs)
    variables, compute_loss = initialize_loss(variant)
    params = variables["params"]
    example_weights = 1
    if has_class_weights:
        assert variables["state"]["class_weights"]["gamma"].tolist() == [1, 1, 1]
        variables["state"]["class_weights"]["gamma"] = CLASS_WEIGHTS
        example_weights = CLASS_WEIGHTS[LABELS]
    source_images, target_images = np.split(get_recorded_images(variables), 2)
    np.testing.assert_allclose(source_images, SOURCE_IMAGES / 255, atol=1e-6)

    def compute_log_probabilities(module_name, images):
        return log_softmax(apply_dense(params[module_name]["head"], images), axis=1)

    rows = np.arange(BATCH_SIZE)
    class_losses = -compute_log_probabilities("classifier", source_images)[rows, LABELS]
    expected = (example_weights * class_losses).mean()
    is_untransformed = np.ones(BATCH_SIZE, bool)
    if has_jigsaw:
        permutations = variables["state"]["jigsaw"]["permutations"]
        jigsaw_labels, _ = infer_pretext_labels(TARGET_IMAGES, target_images, permutations)
        is_untransformed = jigsaw_labels == 0
        assert 0 < is_untransformed.sum() < BATCH_SIZE
        expected -= compute_log_probabilities("jigsaw", target_images)[rows, jigsaw_labels].mean()
        log_probabilities = compute_log_probabilities("classifier", target_images)
        entropies = -(np.exp(log_probabilities) * log_probabilities).sum(1)
        expected += ENTROPY_WEIGHT * entropies[is_untransformed].mean()
    if has_discriminator:
        discriminator = params["adversarial"]["discriminator"]
        # Move the outputs away from 0.5, where swapped domain labels would give the same loss.
        discriminator["fc3"]["kernel"] = 10 * discriminator["fc3"]["kernel"]
        source_losses = -np.log(compute_source_probabilities(discriminator, source_images))
        target_losses = -np.log(1 - compute_source_probabilities(discriminator, target_images))
        expected += (example_weights * source_losses).mean()
        expected += target_losses[is_untransformed].mean()
    assert compute_loss(variables, 0.5) == pytest.approx(expected, rel=1e-5)


def test_class_weights_apply_after_first_quarter_of_training():
    variables, compute_loss = initialize_loss("jigsaw_gamma")
    unweighted_loss = compute_loss(variables, 0.3)
    variables["state"]["class_weights"]["gamma"] = CLASS_WEIGHTS
    assert compute_loss(variables, 0.24) == unweighted_loss
    assert compute_loss(variables, 0.26) < unweighted_loss


def test_gradient_is_reversed_for_features_but_not_for_discriminator():
    overrides = {"loss.classification.weight": 0.0, "loss.adversarial.max_reversal": 0.1}
    variables, compute_loss = initialize_loss("dann", overrides)

    def compute_offset_loss(offset, params, progress):
        perturbations = {"classifier": {"offset": offset}}
        return compute_loss({"params": params, "perturbations": perturbations}, progress)

    compute_loss_and_gradients = jax.jit(jax.value_and_grad(compute_offset_loss, argnums=(0, 1)))

    def compute_gradients(progress):
        """Returns the gradients of the feature offset and of the discriminator's last kernel."""
        _, (offset_gradient, param_gradients) = compute_loss_and_gradients(
            0.0, variables["params"], progress
        )
        return offset_gradient, param_gradients["adversarial"]["discriminator"]["fc3"]["kernel"]

    epsilon = 0.002
    upper_loss, _ = compute_loss_and_gradients(epsilon, variables["params"], 0.0)
    lower_loss, _ = compute_loss_and_gradients(-epsilon, variables["params"], 0.0)
    finite_difference = float(upper_loss - lower_loss) / (2 * epsilon)
    assert abs(finite_difference) > 1e-3
    _, initial_kernel_gradient = compute_gradients(progress=0.0)
    assert initial_kernel_gradient.any()
    for progress in (0.0, 0.1, 1.0):
        offset_gradient, kernel_gradient = compute_gradients(progress)
        reversal_strength = 0.1 * (2 / (1 + np.exp(-10 * progress)) - 1)
        assert offset_gradient == pytest.approx(-reversal_strength * finite_difference, rel=0.05)
        np.testing.assert_allclose(kernel_gradient, initial_kernel_gradient)
