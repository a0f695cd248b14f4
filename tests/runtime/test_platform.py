"""Selection of the accelerator code path on a CPU."""

import re
from pathlib import Path

import jax
import numpy as np
from helpers import TINY_OVERRIDES, make_images

import ssl_da
from ssl_da.runtime import parallel
from ssl_da.runtime.platform import is_cpu, override_platform


def test_override_is_part_of_the_tracing_cache_key():
    get_flag = jax.jit(lambda: is_cpu())
    assert get_flag()
    with override_platform("gpu"):
        assert not get_flag()
    assert get_flag()


def test_only_the_accelerator_path_donates():
    increment = parallel.pmap(lambda x: x + 1, donate_argnums=(0,))
    values = parallel.replicate(np.zeros(3, np.float32))
    increment(values)
    assert not values.is_deleted()
    with override_platform("gpu"):
        increment(values)
    assert values.is_deleted()


def test_accelerator_path_trains_the_same_model_as_the_cpu_path():
    def fit_and_predict():
        data = make_images(0), make_images(1)
        model = ssl_da.fit(*data, config="default:rotation", overrides=TINY_OVERRIDES)
        return model.predict_proba(make_images(2)[0])

    expected = fit_and_predict()
    with override_platform("gpu"):
        np.testing.assert_allclose(fit_and_predict(), expected, atol=1e-4)


def test_no_other_module_queries_the_backend():
    sources = Path(ssl_da.__file__).parent.rglob("*.py")
    names = [path.name for path in sources if re.search(r"default_backend\(", path.read_text())]
    assert names == ["platform.py"]
