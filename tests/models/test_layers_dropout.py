"""Tests of dropout with per-image random keys."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssl_da.models import layers


def test_dropout_preserves_mean_and_is_independent_across_images_and_layers():
    keys = jax.random.split(jax.random.key(0), 2)
    inputs = jnp.ones((2, 4000))
    first_layer_outputs = layers.dropout(inputs, keys, 1)
    second_layer_outputs = layers.dropout(inputs, keys, 2)
    assert set(np.unique(first_layer_outputs)) == {0, 2}
    assert first_layer_outputs.mean() == pytest.approx(1, abs=0.05)
    for independent_row in (first_layer_outputs[1], second_layer_outputs[0]):
        assert (first_layer_outputs[0] == independent_row).mean() == pytest.approx(0.5, abs=0.05)
