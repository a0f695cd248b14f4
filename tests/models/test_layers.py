import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssl_da.models import layers
from ssl_da.models.backbones import get_backbone


def compute_training_maps(backbone, images, stage_hook):
    keys = jax.random.split(jax.random.key(0), len(images))
    training = layers.LayerContext(keys, stage_hook=stage_hook)
    network = get_backbone(backbone).build()
    maps = layers.from_images(images)
    return network.init_with_output(jax.random.key(0), maps, training, method="convolve")[0]


@pytest.mark.parametrize(
    ("backbone", "channel_counts"),
    [
        ("resnet18", [64, 128, 256, 512]),
        ("digits", [64, 128]),
        ("alexnet", [96, 256, 384, 384, 256]),
        ("cfn", []),
        ("dinov2_small", []),
    ],
)
def test_stage_hook_runs_after_each_stage(backbone, channel_counts):
    calls = []

    def record_call(stage_index, maps):
        calls.append((stage_index, layers.get_channel_count(maps)))
        return maps

    size = get_backbone(backbone).min_image_size
    images = np.zeros((2, size, size, 3), np.float32)
    jax.eval_shape(lambda: compute_training_maps(backbone, images, record_call))
    assert calls == list(enumerate(channel_counts))


def test_stage_hook_result_replaces_maps():
    def fill_last_stage(stage_index, maps):
        return jnp.full_like(maps, 7) if stage_index == 1 else maps

    images = np.ones((2, 16, 16, 3), np.float32)
    maps = jax.jit(lambda: compute_training_maps("digits", images, fill_last_stage))()
    np.testing.assert_array_equal(maps, 7)


@pytest.mark.parametrize("training", [None, layers.LayerContext(keys=None)])
def test_apply_stage_hook_without_hook_returns_input(training):
    maps = np.ones((1, 2, 2, 1))
    assert layers.apply_stage_hook(maps, training, 0) is maps
