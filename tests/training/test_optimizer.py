"""Tests of the optimizer's update rule and learning-rate schedules."""

import jax
import numpy as np
import optax
import pytest
from flax import traverse_util

from ssl_da.training.optimizer import Hyperparameters, Optimizer


@pytest.mark.parametrize(
    ("path", "weight_decay", "rate_factor"),
    [
        (("classifier", "backbone", "kernel"), 0.1, 1),
        (("classifier", "head", "kernel"), 0.1, 3),
        (("classifier", "head", "nodes"), 0.2, 3),
        (("rotation", "head", "kernel"), 0.1, 3),
    ],
)
def test_sgd_applies_nesterov_momentum_coupled_decay_and_step_decay(
    path, weight_decay, rate_factor
):
    hyperparameters = Hyperparameters(
        seed=0,
        total_steps=7,
        drop_interval=2,
        learning_rate=0.5,
        momentum=0.9,
        weight_decay=0.1,
        loss=None,
        max_drop_count=2,
        head_rate_factor=3,
        node_decay=0.2,
    )
    optimizer = Optimizer(name="sgd", nesterov=True)

    def create_tree(value):
        return traverse_util.unflatten_dict({path: value})

    gradients = [1.0, -2.0, 0.5, 3.0, 2.0, 1.0, 4.0]
    learning_rates = [0.5, 0.5, 0.05, 0.05, 0.005, 0.005, 0.005]
    weight = expected_weight = 2.0
    velocity = 0.0
    state = optimizer.create_transform(0, hyperparameters).init(create_tree(weight))
    for step, (gradient, learning_rate) in enumerate(zip(gradients, learning_rates, strict=True)):
        transform = optimizer.create_transform(step, hyperparameters)
        updates, state = transform.update(create_tree(gradient), state, create_tree(weight))
        weight += jax.tree.leaves(updates)[0]

        decayed_gradient = gradient + weight_decay * expected_weight
        velocity = 0.9 * velocity + decayed_gradient
        expected_weight -= rate_factor * learning_rate * (decayed_gradient + 0.9 * velocity)
        assert weight == pytest.approx(expected_weight, rel=1e-5)


def test_learning_rate_has_linear_warmup_and_cosine_decay():
    hyperparameters = Hyperparameters(
        seed=0,
        total_steps=100,
        drop_interval=80,
        learning_rate=0.5,
        momentum=0.9,
        weight_decay=0.0,
        loss=None,
        warmup_steps=4,
    )
    optimizer = Optimizer(name="sgd", nesterov=True, cosine_decay=True)
    steps = np.arange(100)
    expected = optax.cosine_decay_schedule(0.5, 100)(steps) * np.minimum((steps + 1) / 5, 1)
    actual = optimizer.compute_learning_rate(steps, hyperparameters)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
