import jax.numpy as jnp
import pytest
from model_helpers import assert_matches_reference, sample_normal

from ssl_da.models import cpu, standard
from ssl_da.models.cpu import winograd

pytestmark = pytest.mark.usefixtures("xla_optimizations")


@pytest.mark.parametrize(
    ("shape", "size", "padding"),
    [
        ((8, 8, 8, 64), 3, 1),
        ((3, 13, 10, 65), 3, 1),
        ((32, 4, 4, 64), 3, 1),
        ((8, 9, 10, 64), 3, 0),
        ((2, 14, 14, 64), 5, 0),
        ((3, 7, 8, 64), 5, 2),
    ],
)
def test_winograd_conv_matches_lax(shape, size, padding):
    images = sample_normal(*shape)
    kernel = sample_normal(size, size, shape[-1], 67, seed=1)
    maps = cpu.from_nhwc(images)
    assert winograd.is_applicable(maps, kernel, stride=1, padding=padding)
    assert not winograd.is_applicable(maps.astype(jnp.bfloat16), kernel, stride=1, padding=padding)
    assert_matches_reference(
        lambda images, kernel: cpu.to_nhwc(cpu.conv(cpu.from_nhwc(images), kernel, 1, padding)),
        lambda images, kernel: standard.conv(images, kernel, 1, padding),
        [images, kernel],
        "float32",
    )
