"""Runs one train step of every built-in config, on its benchmark's layout and a small backbone."""

import functools

import jax
import layouts
import numpy as np
import pytest

from ssl_da import load_config
from ssl_da.config.loading import list_configs
from ssl_da.data.benchmarks import get_benchmark
from ssl_da.data.store import open_stores
from ssl_da.runtime import parallel
from ssl_da.training.data import TrainingData
from ssl_da.training.plan import create_plan
from ssl_da.training.run import create_input_pipeline
from ssl_da.training.train_state import create_initial_state, create_zero_state
from ssl_da.training.train_step import compile_train_step

SMALL_MODEL_OVERRIDES = {
    "model.backbone": "digits",
    "model.pretrained": "none",
    "data.image_size": 16,
    "train.batch_size": 4,
    "train.dtype": "float32",
}


@pytest.fixture(scope="module")
def benchmark_root_factory(tmp_path_factory):
    """A function that writes a miniature copy of a benchmark once and returns its root."""

    @functools.cache
    def write_benchmark(benchmark_name):
        root = tmp_path_factory.mktemp(benchmark_name)
        layouts.WRITERS[benchmark_name](root)
        return root

    return write_benchmark


@pytest.mark.parametrize("config_name", list(dict(list_configs())))
def test_train_step_updates_every_parameter(config_name, benchmark_root_factory, domain_root):
    config = load_config(config_name, SMALL_MODEL_OVERRIDES)
    if config.data.benchmark:
        root = benchmark_root_factory(config.data.benchmark)
        task = get_benchmark(config.data.benchmark).list_tasks()[0]
        config.data.update(root=str(root), sources=task.sources, target=task.target)
    else:
        config.data.update(
            sources=(str(domain_root / "source"),), target=str(domain_root / "target")
        )
    plan = create_plan(config, inputs=None, previous=None)
    zero_state = create_zero_state(plan.method, plan.optimizer, plan.hyperparameters)
    state = create_initial_state(zero_state, plan.method, plan.hyperparameters, plan.pretrained)
    stores = open_stores(
        plan.task.nonempty_pools, plan.metadata.stored_size, budget_bytes=1e9, decoded_domains={}
    )
    pipeline = create_input_pipeline(plan, TrainingData(stores=stores))
    batches = next(pipeline.iterate_batches(first_step=0, end_step=1))

    train_step = compile_train_step(plan.method, plan.optimizer)
    next_state, loss = parallel.unreplicate(
        train_step(parallel.replicate(state), batches, parallel.replicate(plan.hyperparameters))
    )
    assert np.isfinite(loss)
    assert loss > 0
    updates = jax.tree.map(np.subtract, next_state.variables["params"], state.variables["params"])
    for path, update in jax.tree.leaves_with_path(updates):
        assert np.isfinite(update).all(), path
        assert update.any(), path
