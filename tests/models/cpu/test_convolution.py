import jax.numpy as jnp
import pytest
from model_helpers import TOLERANCES, assert_matches_reference, sample_normal

from ssl_da.models import cpu, standard

pytestmark = pytest.mark.usefixtures("xla_optimizations")


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding"),
    [
        ((3, 7, 6, 4), 3, 1, 1),
        ((1, 1, 1, 4), 3, 1, 1),
        ((2, 6, 9, 2), 5, 1, 2),
        ((2, 7, 8, 4), 3, 2, 1),
        ((2, 1, 1, 4), 3, 2, 1),
        ((2, 14, 11, 3), 7, 2, 3),
        ((3, 5, 4, 6), 1, 1, 0),
        ((3, 5, 4, 6), 1, 2, 0),
        ((2, 9, 8, 3), 5, 1, 0),
        # These rows are long enough to select the row-wise loop.
        ((40, 5, 6, 4), 3, 1, 1),
        ((40, 1, 7, 2), 5, 1, 2),
        ((40, 4, 6, 4), 1, 1, 0),
        ((40, 5, 11, 4), 1, 2, 0),
        ((40, 8, 11, 3), 7, 2, 3),
        ((40, 7, 10, 3), 5, 1, 0),
    ],
)
def test_conv_matches_lax(shape, size, stride, padding, dtype):
    assert_matches_reference(
        lambda images, kernel: cpu.to_nhwc(
            cpu.conv(cpu.from_nhwc(images), kernel, stride, padding)
        ),
        lambda images, kernel: standard.conv(images, kernel, stride, padding),
        [sample_normal(*shape), sample_normal(size, size, shape[-1], 5, seed=1)],
        dtype,
    )


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_matmul_matches_jnp(dtype):
    inputs = [sample_normal(9, 12), sample_normal(12, 10, seed=1)]
    assert_matches_reference(cpu.matmul, jnp.matmul, inputs, dtype)
