"""Tests of the functions in `ssl_da.losses` that partial adaptation uses."""

import jax
import jax.numpy as jnp
import numpy as np

from ssl_da import losses


def test_reverse_gradient_is_identity_with_negated_scaled_gradient():
    def compute_cubic_loss(values, strength):
        return (losses.reverse_gradient(values, strength) ** 3).sum()

    values = jnp.array([1.0, -2.0])
    np.testing.assert_array_equal(losses.reverse_gradient(values, 0.3), values)
    compute_gradients = jax.jit(jax.grad(compute_cubic_loss, argnums=(0, 1)))
    value_gradient, strength_gradient = compute_gradients(values, 0.3)
    np.testing.assert_allclose(value_gradient, [-0.9, -3.6], rtol=1e-6)
    assert strength_gradient == 0


def test_class_weights_are_mean_probabilities_divided_by_their_maximum():
    probabilities = np.array([[0.7, 0.2, 0.1], [0.1, 0.8, 0.1]])
    weights = losses.class_weights(np.log(probabilities))
    np.testing.assert_allclose(weights, [0.8, 1, 0.2], rtol=1e-6)
