import jax.numpy as jnp
import pytest
from model_helpers import TOLERANCES, assert_matches_reference, sample_normal

from ssl_da.models import cpu, standard

pytestmark = pytest.mark.usefixtures("xla_optimizations")


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, 1), (2, 2, 0), (3, 2, 0)])
def test_max_pool_matches_lax_with_ties_and_negative_values(size, stride, padding, dtype):
    assert_matches_reference(
        lambda images: cpu.to_nhwc(cpu.max_pool(cpu.from_nhwc(images), size, stride, padding)),
        lambda images: standard.max_pool(images, size, stride, padding),
        [jnp.round(sample_normal(3, 9, 8, 4)) - 2],
        dtype,
    )
