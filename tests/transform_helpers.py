"""Random inputs for the tests of `ssl_da.transforms`."""

import jax
import numpy as np


def create_noise_image(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (size, size, 3), np.uint8)


def create_keys(count):
    return jax.random.split(jax.random.key(0), count)
