import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from helpers import compute_relative_error
from model_helpers import (
    COTANGENT_SEED,
    PLATFORMS,
    TOLERANCES,
    compute_output_and_gradients,
    sample_normal,
)

from ssl_da.models import layers
from ssl_da.models.batch_norm import BatchNorm
from ssl_da.runtime.platform import override_platform

pytestmark = pytest.mark.usefixtures("xla_optimizations")


def apply_module(module, inputs, params):
    variables = {"params": params, "batch_stats": {"mean": jnp.zeros(4), "var": jnp.ones(4)}}
    return module.apply(variables, inputs, mutable=["batch_stats"])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("group_count", [1, 3])
def test_two_devices_match_flax_applied_per_group(group_count, platform, dtype):
    images = sample_normal(6, 5, 3, 4) + 1
    cotangents = sample_normal(*images.shape, seed=COTANGENT_SEED)
    params = {"scale": sample_normal(4, seed=1), "bias": sample_normal(4, seed=2)}

    def apply_grouped_norm(images, params):
        module = BatchNorm(
            layers.LayerContext(keys=None, group_count=group_count, axis_name="devices")
        )
        maps, updates = apply_module(module, layers.from_images(images), params)
        return layers.to_images(maps), updates["batch_stats"]

    def apply_flax_norm(images, params):
        def normalize_group(group):
            return apply_module(nn.BatchNorm(use_running_average=False), group, params)[0]

        grouped_images = images.reshape(2, group_count, -1, 5, 3, 4)
        outputs = jax.vmap(normalize_group, in_axes=1, out_axes=1)(grouped_images)
        return outputs.reshape(images.shape)

    def run_shard(images, cotangents):
        outputs, vjp, statistics = jax.vjp(apply_grouped_norm, images, params, has_aux=True)
        input_grad, param_grads = vjp(cotangents)
        return outputs, input_grad, jax.lax.psum(param_grads, "devices"), statistics

    image_shards = images.reshape(2, 3, 5, 3, 4).astype(dtype)
    cotangent_shards = cotangents.reshape(image_shards.shape).astype(dtype)
    with override_platform(platform):
        run_shards = jax.jit(jax.vmap(run_shard, axis_name="devices"))
        outputs, input_grad, param_grads, statistics = run_shards(image_shards, cotangent_shards)
    actual_arrays = [
        outputs.reshape(images.shape),
        input_grad.reshape(images.shape),
        param_grads["bias"][0],
        param_grads["scale"][1],
    ]
    expected_arrays = compute_output_and_gradients(apply_flax_norm, images, params)
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        assert compute_relative_error(actual, expected) < TOLERANCES[dtype]

    expected_mean, expected_variance = 0, 1
    for pixels in (
        np.asarray(image_shards, np.float32).reshape(2, group_count, -1, 4).swapaxes(0, 1)
    ):
        expected_mean = 0.9 * expected_mean + 0.1 * pixels.mean((0, 1))
        expected_variance = 0.9 * expected_variance + 0.1 * pixels.var((0, 1), ddof=1)
    np.testing.assert_allclose(statistics["mean"][0], expected_mean, rtol=1e-5)
    np.testing.assert_allclose(statistics["var"][1], expected_variance, rtol=1e-5)
