import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssl_da import losses

LOGITS = jnp.log(jnp.array([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]])) + 3


def test_cross_entropy_matches_closed_form():
    labels = jnp.array([0, 1])
    assert losses.cross_entropy(LOGITS, labels) == pytest.approx((math.log(2) + math.log(10)) / 2)
    assert losses.cross_entropy(LOGITS, labels, jnp.array([False, True])) == pytest.approx(
        math.log(10)
    )


def test_entropy_matches_closed_form():
    first_row, second_row = 1.5 * math.log(2), 0.2 * math.log(10) + 0.8 * math.log(1.25)
    assert losses.entropy(LOGITS) == pytest.approx((first_row + second_row) / 2)
    assert losses.entropy(LOGITS, jnp.array([True, False])) == pytest.approx(first_row)


def test_imbalance_matches_closed_form():
    marginal = [0.3, 0.175, 0.525]
    assert losses.imbalance(LOGITS) == pytest.approx(
        sum(q * math.log(3 * q) for q in marginal), rel=1e-5
    )
    assert losses.imbalance(LOGITS, jnp.array([True, False])) == pytest.approx(
        math.log(3) - 1.5 * math.log(2), rel=1e-5
    )


def test_impurity_matches_closed_form():
    first_row, second_row = 1 - 0.25 - 2 * 0.0625, 1 - 0.02 - 0.64
    assert losses.impurity(2.5 * LOGITS) == pytest.approx((first_row + second_row) / 2)
    assert losses.impurity(LOGITS, jnp.array([False, True]), temperature=1) == pytest.approx(
        second_row
    )


@pytest.mark.parametrize("loss_function", [losses.entropy, losses.impurity])
def test_empty_mask_gives_zero_loss_and_gradient(loss_function):
    value, gradient = jax.value_and_grad(loss_function)(LOGITS, jnp.zeros(2, bool))
    assert value == 0
    np.testing.assert_array_equal(gradient, 0)


def test_entropy_gradient_is_finite_for_saturated_logits():
    assert np.isfinite(jax.grad(losses.entropy)(jnp.array([[1e4, -1e4]]))).all()


@pytest.mark.parametrize("seed", range(5))
def test_masked_mean_across_devices_matches_global_mean(seed):
    rng = np.random.default_rng(seed)
    values, mask = rng.normal(size=(4, 5)), rng.random((4, 5)) < 0.4
    compute_global_mean = jax.vmap(
        lambda values, mask: losses.masked_mean(values, mask, "devices"), axis_name="devices"
    )
    np.testing.assert_allclose(compute_global_mean(values, mask), values[mask].mean(), atol=1e-6)
